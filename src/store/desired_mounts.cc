#include "store/desired_mounts.h"

#include <tuple>

#include "base/encoding.h"
#include "base/text.h"
#include "os/atomic_file.h"
#include "store/record_codec.h"

namespace csi_shim {
namespace {

// Of one length, so that a rename needs no more room in the directory than it frees.
constexpr std::string_view kDesiredSuffix = ".want.json";
constexpr std::string_view kWithdrawnSuffix = ".drop.json";

AbsolutePath DesiredFile(const StateRoot& root, const AbsolutePath& target) {
  return root.layout().Wanted() / fmt::format("{}{}", Sha256Hex(target.str()), kDesiredSuffix);
}

AbsolutePath WithdrawnFile(const StateRoot& root, const DesiredMount& mount) {
  const MountRequest& request = mount.request;
  const std::string hash = Sha256Hex(request.target.str() + '\0' + UniqueName(request.volume));
  return root.layout().Wanted() / fmt::format("{}{}", hash, kWithdrawnSuffix);
}

using NewFiles = std::vector<std::pair<AbsolutePath, const DesiredMount*>>;

Result<void> WriteTemporaries(StateRoot& root, const NewFiles& files) {
  if (files.empty()) return {};
  CSI_TRY(root.MakeLastingDirectory(root.layout().Wanted()));
  std::vector<AbsolutePath> temporaries;
  for (const auto& [file, mount] : files) {
    temporaries.push_back(TemporaryBeside(file));
    CSI_TRY(root.disk().Write(temporaries.back(), EncodeRecord(*mount), 0600));
  }
  return root.disk().SyncAll(temporaries);
}

Result<void> Withdraw(StateRoot& root, const DesiredMount& mount) {
  const AbsolutePath file = WithdrawnFile(root, mount);
  auto renamed = root.disk().Rename(DesiredFile(root, mount.request.target), file);
  if (renamed || renamed.error().os_error != ENOENT) return renamed;
  // Someone deleted the file while we ran.
  CSI_TRY(root.MakeLastingDirectory(file.Parent()));
  return WriteDurably(root.disk(), file, TemporaryBeside(file), EncodeRecord(mount), 0600);
}

Result<void> CommitDesired(StateRoot& root, const DesiredFileChanges& changes,
                           const NewFiles& files) {
  Disk& disk = root.disk();
  CSI_TRY(WriteTemporaries(root, files));
  for (const DesiredMount& mount : changes.withdrawn) CSI_TRY(Withdraw(root, mount));
  for (const DesiredMount& mount : changes.disowned) {
    CSI_TRY(disk.Unlink(DesiredFile(root, mount.request.target)));
  }
  for (const AbsolutePath& target : changes.abandoned)
    CSI_TRY(disk.Unlink(DesiredFile(root, target)));
  for (const auto& [file, mount] : files) CSI_TRY(disk.Rename(TemporaryBeside(file), file));
  for (const DesiredMount& mount : changes.reprieved) CSI_TRY(RemoveWithdrawn(root, mount));
  return disk.Sync(root.layout().Wanted());
}

}  // namespace

Result<void> SaveDesired(StateRoot& root, const DesiredFileChanges& changes) {
  NewFiles files;
  for (const DesiredMount& mount : changes.disowned)
    files.emplace_back(WithdrawnFile(root, mount), &mount);
  for (const DesiredMount& mount : changes.desired) {
    files.emplace_back(DesiredFile(root, mount.request.target), &mount);
  }
  if (files.empty() && changes.withdrawn.empty() && changes.abandoned.empty()) return {};
  const auto saved = CommitDesired(root, changes, files);
  if (saved) return {};
  for (const auto& [file, mount] : files) std::ignore = root.disk().Unlink(TemporaryBeside(file));
  return CannotRecord(saved.error());
}

bool IsSavedAsDesired(const StateRoot& root, const DesiredMount& mount) {
  return ReadDesiredAt(root, mount.request.target) == mount;
}

Result<void> RemoveWithdrawn(StateRoot& root, const DesiredMount& mount) {
  return root.disk().Unlink(WithdrawnFile(root, mount));
}

bool HasWithdrawnFile(const StateRoot& root, const DesiredMount& mount) {
  const auto kind = root.disk().KindOf(WithdrawnFile(root, mount));
  return kind && *kind == FileKind::kFile;
}

Result<std::vector<StoredDesired>> ReadDesired(const StateRoot& root) {
  std::vector<StoredDesired> entries;
  const auto names = CSI_TRY(root.disk().List(root.layout().Wanted()));
  for (const std::string& name : names) {
    const bool withdrawn = name.ends_with(kWithdrawnSuffix);
    if (!withdrawn && !name.ends_with(kDesiredSuffix)) continue;
    const AbsolutePath file = root.layout().Wanted() / name;
    StoredDesired entry = {ReadRecord<DesiredMount>(root.disk(), file), withdrawn};
    if (const auto& mount = entry.record) {
      const AbsolutePath expected =
          withdrawn ? WithdrawnFile(root, *mount) : DesiredFile(root, mount->request.target);
      if (file != expected || !VolumeKey::Of(mount->request.volume)) {
        entry = {{.damage = fmt::format("{}: it does not fit its name", file)}, withdrawn};
      }
    }
    if (entry.Exists()) entries.push_back(std::move(entry));
  }
  return entries;
}

Result<void> RemoveUnfinishedWrites(StateRoot& root) {
  const auto names = CSI_TRY(root.disk().List(root.layout().Wanted()));
  for (const std::string& name : names) {
    if (name.ends_with(".json.tmp")) CSI_TRY(root.disk().Unlink(root.layout().Wanted() / name));
  }
  // If the mount that one was made for is damaged too, no unmount will ever come for it.
  const AbsolutePath claims = root.layout().TargetLinksInside(AbsolutePath()).Parent();
  const auto groups = CSI_TRY(root.disk().List(claims));
  for (const std::string& group : groups) {
    std::ignore = root.disk().RemoveEmptyDirectory(claims / group);
  }
  return {};
}

std::optional<DesiredMount> ReadDesiredAt(const StateRoot& root, const AbsolutePath& target) {
  return ReadRecord<DesiredMount>(root.disk(), DesiredFile(root, target)).record;
}

Result<bool> IsWithdrawn(const StateRoot& root, const AbsolutePath& target) {
  return CSI_TRY(root.disk().KindOf(DesiredFile(root, target))) == FileKind::kMissing;
}

Result<void> CheckNotDesiredByAnother(const StateRoot& root, const AbsolutePath& target,
                                      std::string_view owner) {
  const auto mount = ReadDesiredAt(root, target);
  if (!mount || mount->owner == owner) return {};
  return Refused("{} belongs to owner {}", target, Quoted(mount->owner))
      .WithHint("choose another path");
}

}  // namespace csi_shim
