#include "store/wanted_mounts.h"

#include <tuple>

#include "base/encoding.h"
#include "base/text.h"
#include "os/atomic_file.h"
#include "store/record_codec.h"

namespace csi_shim {
namespace {

// Of one length, so that a rename needs no more room in the directory than it frees.
constexpr std::string_view kWantedSuffix = ".want.json";
constexpr std::string_view kWithdrawnSuffix = ".drop.json";

AbsolutePath WantedFile(const StateRoot& root, const AbsolutePath& target) {
  return root.layout().Wanted() / fmt::format("{}{}", Sha256Hex(target.str()), kWantedSuffix);
}

AbsolutePath WithdrawnFile(const StateRoot& root, const WantedMount& mount) {
  const MountRequest& request = mount.request;
  const std::string hash = Sha256Hex(request.target.str() + '\0' + UniqueName(request.volume));
  return root.layout().Wanted() / fmt::format("{}{}", hash, kWithdrawnSuffix);
}

using NewFiles = std::vector<std::pair<AbsolutePath, const WantedMount*>>;

Result<void> WriteTemporaries(StateRoot& root, const NewFiles& files) {
  if (files.empty()) return {};
  CSI_TRY(root.MakeDirectory(root.layout().Wanted()));
  std::vector<AbsolutePath> temporaries;
  for (const auto& [file, mount] : files) {
    temporaries.push_back(TemporaryBeside(file));
    CSI_TRY(root.disk().Write(temporaries.back(), EncodeRecord(*mount), 0600));
  }
  return root.disk().SyncAll(temporaries);
}

Result<void> Withdraw(StateRoot& root, const WantedMount& mount) {
  const AbsolutePath file = WithdrawnFile(root, mount);
  auto renamed = root.disk().Rename(WantedFile(root, mount.request.target), file);
  if (renamed || renamed.error().os_error != ENOENT) return renamed;
  // Someone deleted the file while we ran.
  CSI_TRY(root.MakeDirectory(file.Parent()));
  return WriteDurably(root.disk(), file, TemporaryBeside(file), EncodeRecord(mount), 0600);
}

Result<void> CommitWishes(StateRoot& root, const WishChanges& changes, const NewFiles& files) {
  Disk& disk = root.disk();
  CSI_TRY(WriteTemporaries(root, files));
  for (const WantedMount& mount : changes.withdrawn) CSI_TRY(Withdraw(root, mount));
  for (const WantedMount& mount : changes.disowned) {
    CSI_TRY(disk.Unlink(WantedFile(root, mount.request.target)));
  }
  for (const AbsolutePath& target : changes.abandoned)
    CSI_TRY(disk.Unlink(WantedFile(root, target)));
  for (const auto& [file, mount] : files) CSI_TRY(disk.Rename(TemporaryBeside(file), file));
  for (const WantedMount& mount : changes.reprieved) CSI_TRY(RemoveWithdrawn(root, mount));
  return disk.Sync(root.layout().Wanted());
}

}  // namespace

Result<void> SaveWishes(StateRoot& root, const WishChanges& changes) {
  NewFiles files;
  for (const WantedMount& mount : changes.disowned)
    files.emplace_back(WithdrawnFile(root, mount), &mount);
  for (const WantedMount& mount : changes.wanted) {
    files.emplace_back(WantedFile(root, mount.request.target), &mount);
  }
  if (files.empty() && changes.withdrawn.empty() && changes.abandoned.empty()) return {};
  const auto saved = CommitWishes(root, changes, files);
  if (saved) return {};
  for (const auto& [file, mount] : files) std::ignore = root.disk().Unlink(TemporaryBeside(file));
  return CannotRecord(saved.error());
}

Result<void> RemoveWithdrawn(StateRoot& root, const WantedMount& mount) {
  return root.disk().Unlink(WithdrawnFile(root, mount));
}

Result<std::vector<StoredWish>> ReadWishes(const StateRoot& root) {
  std::vector<StoredWish> wishes;
  const auto names = CSI_TRY(root.disk().List(root.layout().Wanted()));
  for (const std::string& name : names) {
    const bool withdrawn = name.ends_with(kWithdrawnSuffix);
    if (!withdrawn && !name.ends_with(kWantedSuffix)) continue;
    const AbsolutePath file = root.layout().Wanted() / name;
    StoredWish wish = {ReadRecord<WantedMount>(root.disk(), file), withdrawn};
    if (const auto& mount = wish.record) {
      const AbsolutePath expected =
          withdrawn ? WithdrawnFile(root, *mount) : WantedFile(root, mount->request.target);
      if (file != expected || !VolumeKey::Of(mount->request.volume)) {
        wish = {{.damage = fmt::format("{}: it does not fit its name", file)}, withdrawn};
      }
    }
    if (wish.Exists()) wishes.push_back(std::move(wish));
  }
  return wishes;
}

Result<void> RemoveUnfinishedWishes(StateRoot& root) {
  const auto names = CSI_TRY(root.disk().List(root.layout().Wanted()));
  for (const std::string& name : names) {
    if (name.ends_with(".json.tmp")) CSI_TRY(root.disk().Unlink(root.layout().Wanted() / name));
  }
  return {};
}

Result<bool> IsWithdrawn(const StateRoot& root, const AbsolutePath& target) {
  return CSI_TRY(root.disk().KindOf(WantedFile(root, target))) == FileKind::kMissing;
}

Result<void> CheckNotWantedByAnother(const StateRoot& root, const AbsolutePath& target,
                                     std::string_view owner) {
  const auto wish = ReadRecord<WantedMount>(root.disk(), WantedFile(root, target));
  if (!wish.record || wish.record->owner == owner) return {};
  return Refused("{} belongs to owner {}", target, Quoted(wish.record->owner))
      .WithHint("choose another path");
}

}  // namespace csi_shim
