#include "loop_driver/copying.h"

#include <ctime>
#include <thread>

#include "base/log.h"
#include "base/units.h"
#include "loop_driver/contents.h"
#include "loop_driver/filesystem.h"
#include "loop_driver/freeze.h"
#include "loop_driver/image.h"
#include "loop_driver/remove_tree.h"
#include "os/system_disk.h"

namespace csi_shim::loop {
namespace {

// A time that lies before every ctime from now on. Those come from a clock that lags by a tick.
timespec AwaitNewChangeTimes() {
  timespec start = {};
  clock_gettime(CLOCK_REALTIME, &start);
  for (timespec coarse = {};; std::this_thread::sleep_for(Duration(1))) {
    clock_gettime(CLOCK_REALTIME_COARSE, &coarse);
    if (std::pair(coarse.tv_sec, coarse.tv_nsec) > std::pair(start.tv_sec, start.tv_nsec))
      return start;
  }
}

// Neither a directory nor a raw device can be frozen, so a copy counts if no write fell into it.
Result<void> CopyBetweenWrites(const Volume& source, const Volume& draft,
                               const std::function<Result<void>()>& copy) {
  constexpr int kAttempts = 3;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const timespec start = AwaitNewChangeTimes();
    Result<void> copied = copy();
    if (!CSI_TRY(HasChangedSince(source.storage(), start))) return copied;
    CSI_TRY(RemoveTree(draft.storage()));
  }
  return Refused("volume {} was written to during each of {} copies", source.name(), kAttempts)
      .WithHint("pause its writers: only a filesystem on a loop device can be frozen");
}

Result<void> WhileWritersWait(const Volume& volume, const MountEntry& mount,
                              const std::function<Result<void>()>& work) {
  const TimePoint start = std::chrono::steady_clock::now();
  CSI_TRY(WhileFrozen(volume, mount, work));
  Log(LogLevel::kInfo, "the writers of volume {} were held for {}", volume.name(),
      FormatDuration(std::chrono::ceil<Duration>(std::chrono::steady_clock::now() - start)));
  return {};
}

struct Copied {
  bool is_reflink = false;
  // The source's at that moment: on btrfs a reflink no longer tells reserved room from data.
  std::vector<Extent> extents;
};

Result<void> CopyLiveImage(const Presence& source, const Volume& draft, Copied& copied) {
  const Volume& volume = source.volume();
  const auto copy = [&]() -> Result<void> {
    copied.is_reflink = CSI_TRY(ReflinkImage(volume.storage(), draft.storage()));
    copied.extents = CSI_TRY(WrittenExtents(volume.storage()));
    return copied.is_reflink ? Result<void>()
                             : CopyImage(volume.storage(), draft.storage(), copied.extents);
  };
  const auto mount = CSI_TRY(source.AnyMount());
  if (!mount) return source.devices().empty() ? copy() : CopyBetweenWrites(volume, draft, copy);
  return WhileWritersWait(volume, *mount, copy);
}

// A block that two files share needs new room when either overwrites it, which would void the
// reservation. So a reflink only keeps the writers' wait short, and a real copy takes its place.
Result<void> Unshare(const Volume& draft, const std::vector<Extent>& extents) {
  const AbsolutePath shared = draft.directory() / "reflink";
  CSI_TRY(SystemDisk().Rename(draft.storage(), shared));
  CSI_TRY(CopyImage(shared, draft.storage(), extents));
  return SystemDisk().Unlink(shared);
}

}  // namespace

Result<void> CopyStorage(const Presence& source, const Volume& draft, bool may_share) {
  const Volume& volume = source.volume();
  if (volume.backing() == Backing::kDirectory) {
    return CopyBetweenWrites(volume, draft,
                             [&] { return CopyDirectory(volume.storage(), draft.storage()); });
  }
  CSI_TRY(UndoUnfinishedGrowth(source));
  const std::int64_t written = CSI_TRY(WrittenBytes(volume.storage()));
  if (!may_share) CSI_TRY(CheckRoom(draft.storage(), written));
  Copied copied;
  CSI_TRY(CopyLiveImage(source, draft, copied));
  if (copied.is_reflink && !may_share) CSI_TRY(Unshare(draft, copied.extents));
  return SystemDisk().Sync(draft.storage());
}

}  // namespace csi_shim::loop
