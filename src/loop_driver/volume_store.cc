#include "loop_driver/volume_store.h"

#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "base/text.h"
#include "loop_driver/remove_tree.h"
#include "loop_driver/status.h"
#include "os/atomic_file.h"
#include "os/lock_wait.h"
#include "os/system_clock.h"
#include "os/system_disk.h"

namespace csi_shim::loop {

Result<void> CheckVolumeName(std::string_view name) {
  constexpr std::size_t kLongest = 128;
  const auto is_plain = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '.' ||
           c == '_' || c == '-';
  };
  if (name.empty() || name.size() > kLongest || name == "." || name == ".." ||
      !std::ranges::all_of(name, is_plain)) {
    return Usage("{} is not a volume name", Quoted(name))
        .WithHint(fmt::format("use 1 to {} letters, digits, '.', '_' and '-'", kLongest));
  }
  return {};
}

VolumeStore VolumeStore::Snapshots() const {
  VolumeStore snapshots = *this;
  snapshots.holds_snapshots_ = true;
  return snapshots;
}

std::string VolumeStore::UniqueName(std::string_view name) const {
  return fmt::format("{}{}", holds_snapshots_ ? "snapshot@" : "", name);
}

Result<std::optional<Volume>> VolumeStore::Find(std::string_view name) const {
  if (!CheckVolumeName(name)) return std::nullopt;
  const AbsolutePath directory = volumes() / name;
  for (const Backing backing : {Backing::kLoop, Backing::kDirectory}) {
    Volume volume(directory, backing);
    if (CSI_TRY(SystemDisk().KindOf(volume.storage())) != FileKind::kMissing) return volume;
  }
  return std::nullopt;
}

Result<Volume> VolumeStore::Get(std::string_view name) const {
  if (auto volume = CSI_TRY(Find(name))) return *volume;
  CSI_TRY(Exists());
  return Answer(grpc::NOT_FOUND, "there is no {} {} in {}", noun(), Quoted(name), directory_);
}

Result<std::vector<std::string>> VolumeStore::Names() const { return SystemDisk().List(volumes()); }

Result<bool> VolumeStore::Exists() const {
  // With its disk away, a volume would pass for deleted, or be made anew on the host's disk.
  if (CSI_TRY(SystemDisk().KindOf(directory_)) == FileKind::kLink &&
      access(directory_.c_str(), F_OK) != 0) {
    return OsError("following the link", directory_.str())
        .As(ErrorCode::kRefused)
        .WithHint("mount the disk that holds the volumes");
  }
  return CSI_TRY(SystemDisk().KindOf(volumes())) != FileKind::kMissing;
}

Result<void> VolumeStore::Prepare() const {
  CSI_TRY(Exists());
  CSI_TRY(MakeDirectories(SystemDisk(), directory_, 0750));
  CSI_TRY(MakeDirectories(SystemDisk(), unfinished(), 0700));
  return MakeDirectories(SystemDisk(), volumes(), 0700);
}

Result<std::unique_ptr<FileLock>> VolumeStore::Lock(std::string_view name, const Call& call) const {
  // A short wait absorbs a duplicate call. After that the caller is better off with ABORTED.
  constexpr Duration kLongestWait = std::chrono::seconds(2);
  return WaitForLock(
      [&] {
        return SystemDisk().TryLockByte(directory_ / "lock", LockOffsetOf(UniqueName(name)),
                                        /*creates=*/true);
      },
      SystemClock(), AtMost(call, kLongestWait));
}

Result<void> VolumeStore::Create(std::string_view name, Backing backing,
                                 const Description& description, const Fill& fill) const {
  const Volume draft(unfinished() / UniqueName(name), backing);
  CSI_TRY(RemoveTree(draft.directory()));
  const auto build = [&]() -> Result<void> {
    CSI_TRY(SystemDisk().MakeDirectory(draft.directory(), 0700));
    CSI_TRY(fill ? fill(draft) : draft.GrowStorage(description));
    CSI_TRY(draft.Write(description));
    return SystemDisk().Rename(draft.directory(), volumes() / name);
  };
  if (auto built = build(); !built) {
    std::ignore = RemoveTree(draft.directory());
    return built;
  }
  return SystemDisk().Sync(volumes());
}

Result<void> VolumeStore::Delete(std::string_view name) const {
  CSI_TRY(Prepare());
  const AbsolutePath doomed = unfinished() / UniqueName(name);
  CSI_TRY(RemoveTree(doomed));
  if (CSI_TRY(SystemDisk().KindOf(volumes() / name)) == FileKind::kMissing) return {};
  CSI_TRY(SystemDisk().Rename(volumes() / name, doomed));
  CSI_TRY(SystemDisk().Sync(volumes()));
  return RemoveTree(doomed);
}

}  // namespace csi_shim::loop
