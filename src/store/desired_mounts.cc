#include "store/desired_mounts.h"

#include <set>
#include <tuple>

#include "base/encoding.h"
#include "base/text.h"
#include "os/atomic_file.h"
#include "store/format_1.h"
#include "store/record_file.h"

namespace csi_shim {
namespace {

std::string DesiredName(const AbsolutePath& target) { return Sha256Hex(target.str()); }

std::string DisplacedName(const DesiredMount& mount) {
  return Sha256Hex(mount.request.target.str() + '\0' + UniqueName(mount.request.volume));
}

AbsolutePath WantedFile(const StateRoot& root, const std::string& name,
                        std::string_view suffix = "") {
  return root.layout().Wanted() / (name + std::string(suffix));
}

// A file of format 1 reads as a record with no cells.
RecordOf<DesiredMount> ReadDesiredFile(const StateRoot& root, const AbsolutePath& file) {
  RecordOf<DesiredMount> record = ReadRecord<DesiredMount>(root, file);
  record.released |= file.Name().ends_with(kFormat1Withdrawn);
  return record;
}

RecordOf<DesiredMount> ReadEntryAt(const StateRoot& root, const AbsolutePath& target) {
  RecordOf<DesiredMount> entry = ReadDesiredFile(root, WantedFile(root, DesiredName(target)));
  return entry.Exists()
             ? entry
             : ReadDesiredFile(root, WantedFile(root, DesiredName(target), kFormat1Desired));
}

struct NewDesiredFile {
  std::string name;
  const DesiredMount* mount;
  bool is_withdrawn;
};

// They share their syncs, and appear in order. The caller syncs the directory.
Result<void> WriteDesiredFiles(StateRoot& root, const std::vector<NewDesiredFile>& files) {
  if (files.empty()) return {};
  Disk& disk = root.disk();
  std::vector<AbsolutePath> temporaries;
  const auto write = [&]() -> Result<void> {
    CSI_TRY(MakeDirectories(disk, root.layout().Wanted(), 0700));
    CSI_TRY(root.RaiseFormat(TemporaryBeside(WantedFile(root, "format"))));
    for (const NewDesiredFile& file : files) {
      Record record;
      record.released = file.is_withdrawn;
      record.file.body = EncodeJson(*file.mount);
      const std::string bytes = CSI_TRY(EncodeRecord(record, root.boot_id()));
      temporaries.push_back(TemporaryBeside(WantedFile(root, file.name)));
      CSI_TRY(disk.Write(temporaries.back(), bytes, {.is_for_overwriting = true}));
    }
    CSI_TRY(disk.SyncAll(temporaries));
    for (std::size_t i = 0; i < files.size(); ++i)
      CSI_TRY(disk.Rename(temporaries[i], WantedFile(root, files[i].name)));
    return {};
  };
  Result<void> written = write();
  for (std::size_t i = 0; !written && i < temporaries.size(); ++i)
    std::ignore = disk.Unlink(temporaries[i]);
  return written;
}

// Format 1's goes first, or it would count again.
Result<void> RemoveEntryAt(StateRoot& root, const AbsolutePath& target) {
  CSI_TRY(root.disk().Unlink(WantedFile(root, DesiredName(target), kFormat1Desired)));
  return root.disk().Unlink(WantedFile(root, DesiredName(target)));
}

// The caller syncs the file, and unless this gives true, for one overwritten in place, its
// directory.
Result<bool> MarkWithdrawn(StateRoot& root, const DesiredMount& mount) {
  const std::string name = DesiredName(mount.request.target);
  RecordOf<DesiredMount> record = ReadEntryAt(root, mount.request.target);
  record.released = true;
  const auto is_marked =
      record.body == mount ? OverwriteProgress(root, root.layout().Wanted(), record, false) : false;
  if (is_marked && *is_marked) return true;
  const Result<void> written = WriteDesiredFiles(root, {{name, &mount, /*is_withdrawn=*/true}});
  if (!written && !IsFullDisk(written.error())) return written.error();
  if (written) CSI_TRY(root.disk().Unlink(WantedFile(root, name, kFormat1Desired)));
  if (!written && record.Exists()) CSI_TRY(MarkInMode(root.disk(), root.layout().Wanted(), record));
  return false;
}

Result<void> RemoveDisplaced(StateRoot& root, const DesiredMount& mount) {
  CSI_TRY(root.disk().Unlink(WantedFile(root, DisplacedName(mount), kFormat1Withdrawn)));
  return root.disk().Unlink(WantedFile(root, DisplacedName(mount)));
}

Result<void> CommitDesired(StateRoot& root, const DesiredFileChanges& changes) {
  std::vector<NewDesiredFile> files;
  files.reserve(changes.displaced.size() + changes.desired.size());
  for (const DesiredMount& mount : changes.displaced)
    files.push_back({DisplacedName(mount), &mount, true});
  std::set<AbsolutePath> replaced;
  for (const DesiredMount& mount : changes.desired) {
    files.push_back({DesiredName(mount.request.target), &mount, false});
    replaced.insert(mount.request.target);
  }
  CSI_TRY(WriteDesiredFiles(root, files));
  for (const AbsolutePath& target : replaced) {
    CSI_TRY(root.disk().Unlink(WantedFile(root, DesiredName(target), kFormat1Desired)));
  }
  bool are_all_in_place = files.empty() && changes.abandoned.empty();
  std::vector<AbsolutePath> marked;
  for (const DesiredMount& mount : changes.withdrawn) {
    if (replaced.contains(mount.request.target)) continue;
    are_all_in_place &= CSI_TRY(MarkWithdrawn(root, mount));
    marked.push_back(WantedFile(root, DesiredName(mount.request.target)));
  }
  for (const AbsolutePath& target : changes.abandoned) {
    if (!replaced.contains(target)) CSI_TRY(RemoveEntryAt(root, target));
  }
  for (const DesiredMount& mount : changes.reprieved) CSI_TRY(RemoveDisplaced(root, mount));
  // One that had no room has no file of that name.
  if (!root.disk().SyncAll(marked)) CSI_TRY(SyncIfPresent(root.disk(), marked));
  return are_all_in_place ? Result<void>() : SyncIfPresent(root.disk(), {root.layout().Wanted()});
}

}  // namespace

Result<void> SaveDesired(StateRoot& root, const DesiredFileChanges& changes) {
  if (changes.desired.empty() && changes.withdrawn.empty() && changes.abandoned.empty()) return {};
  const Result<void> saved = CommitDesired(root, changes);
  return saved ? saved : CannotRecord(saved.error());
}

bool IsSavedAsDesired(const StateRoot& root, const DesiredMount& mount) {
  return ReadDesiredAt(root, mount.request.target) == mount;
}

Result<void> RemoveWithdrawn(StateRoot& root, const DesiredMount& mount) {
  CSI_TRY(RemoveDisplaced(root, mount));
  const auto entry = ReadEntryAt(root, mount.request.target);
  const bool is_it =
      entry.released && (!entry.body || entry.body->request.volume == mount.request.volume);
  return is_it ? RemoveEntryAt(root, mount.request.target) : Result<void>();
}

bool HasWithdrawnFile(const StateRoot& root, const DesiredMount& mount) {
  return ReadDesiredFile(root, WantedFile(root, DisplacedName(mount))).Exists() ||
         ReadDesiredFile(root, WantedFile(root, DisplacedName(mount), kFormat1Withdrawn)).Exists();
}

Result<std::vector<StoredDesired>> ReadDesired(const StateRoot& root, std::string_view text) {
  std::vector<StoredDesired> entries;
  const auto names = CSI_TRY(root.disk().List(root.layout().Wanted()));
  for (const std::string& name : names) {
    const std::string hash = name.substr(0, name.find('.'));
    const bool is_format_1 = name.ends_with(kFormat1Desired) || name.ends_with(kFormat1Withdrawn);
    if (is_format_1 ? std::ranges::binary_search(names, hash) : name != hash) continue;
    const AbsolutePath file = WantedFile(root, name);
    if (!MayHaveString(root.disk(), file, text)) continue;
    RecordOf<DesiredMount> record = ReadDesiredFile(root, file);
    StoredDesired entry = {{std::move(record.body), std::move(record.damage)}, record.released};
    if (const auto& mount = entry.body) {
      entry.withdrawn |= hash == DisplacedName(*mount);
      if ((hash != DesiredName(mount->request.target) && hash != DisplacedName(*mount)) ||
          !VolumeKey::Of(mount->request.volume)) {
        entry = {{.damage = fmt::format("{}: it does not fit its name", file)}, entry.withdrawn};
      }
    }
    if (entry.Exists()) entries.push_back(std::move(entry));
  }
  return entries;
}

Result<void> FinishInterruptedWrites(StateRoot& root) {
  const Layout& layout = root.layout();
  Disk& disk = root.disk();
  // A predecessor may have died short of its syncs, and a repeated request would change nothing.
  std::vector<AbsolutePath> withdrawals = {layout.Own(), layout.Wanted()};
  for (const std::string& name : CSI_TRY(disk.List(layout.Wanted()))) {
    if (name.ends_with(".tmp")) {
      CSI_TRY(disk.Unlink(WantedFile(root, name)));
    } else if (ReadDesiredFile(root, WantedFile(root, name)).released) {
      withdrawals.push_back(WantedFile(root, name));
    }
  }
  // If the mount that one was made for is damaged too, no unmount will ever come for it.
  for (const std::string& group : CSI_TRY(disk.List(layout.TargetLinks()))) {
    std::ignore = disk.RemoveEmptyDirectory(layout.TargetLinks() / group);
  }
  return SyncIfPresent(disk, withdrawals);
}

std::optional<DesiredMount> ReadDesiredAt(const StateRoot& root, const AbsolutePath& target) {
  auto entry = ReadEntryAt(root, target);
  return entry.released ? std::nullopt : std::move(entry.body);
}

bool IsWithdrawn(const StateRoot& root, const AbsolutePath& target) {
  const auto entry = ReadEntryAt(root, target);
  return !entry.Exists() || entry.released;
}

}  // namespace csi_shim
