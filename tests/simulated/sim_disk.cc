#include "simulated/sim_disk.h"

#include <algorithm>

#include "os/atomic_file.h"

namespace csi_shim::test {
namespace {

class SimLock final : public FileLock {
 public:
  SimLock(std::set<std::string>& held, std::string name) : held_(held), name_(std::move(name)) {}
  ~SimLock() override { held_.erase(name_); }

 private:
  std::set<std::string>& held_;
  std::string name_;
};

}  // namespace

void SimDisk::Apply(const Entries& change, Entries& entries) {
  for (const auto& [name, inode] : change) {
    entries.erase(name);
    if (inode) entries[name] = inode;
  }
}

void SimDisk::LoseUnsynced(Inode& inode, Dice& dice) {
  if (!std::exchange(inode.content_is_synced, true)) {
    inode.content.resize(dice.Below(inode.content.size() + 1));
  }
  if (const auto versions = std::exchange(inode.overwritten, {}); !versions.empty()) {
    const std::size_t sector = dice.OneIn(4) ? 128 : 512;
    for (std::size_t at = 0; at < inode.content.size(); at += sector) {
      const std::size_t version = dice.Below(versions.size() + 1);
      if (version < versions.size())
        inode.content.replace(at, sector, versions[version], at, sector);
    }
  }
  if (inode.mode != inode.synced_mode && dice.OneIn(2)) inode.mode = inode.synced_mode;
  inode.synced_mode = inode.mode;
  inode.unsynced_changes.resize(dice.Below(inode.unsynced_changes.size() + 1));
  for (const Entries& change : inode.unsynced_changes) Apply(change, inode.synced_entries);
  inode.unsynced_changes.clear();
  inode.entries = inode.synced_entries;
  for (const auto& [name, child] : inode.entries) LoseUnsynced(*child, dice);
}

void SimDisk::CutPower(Dice& dice) { LoseUnsynced(*root_, dice); }

std::shared_ptr<SimDisk::Inode> SimDisk::Find(const AbsolutePath& path) const {
  const std::shared_ptr<Inode>* inode = &root_;
  for (std::string_view rest = std::string_view(path.str()).substr(1); !rest.empty();) {
    const std::string_view name = rest.substr(0, rest.find('/'));
    rest.remove_prefix(std::min(rest.size(), name.size() + 1));
    const auto entry = (*inode)->entries.find(name);
    if (entry == (*inode)->entries.end()) return nullptr;
    inode = &entry->second;
  }
  return *inode;
}

bool SimDisk::IsDurable(const AbsolutePath& path) const {
  if (path.IsRoot()) return true;
  const auto inode = Find(path);
  if (!inode) return false;
  const auto endangers_it = [&](const Entries& entries) {
    const auto entry = entries.find(path.Name());
    if (entry == entries.end()) return false;
    const auto& version = entry->second;
    return !version || !version->content_is_synced ||
           (inode->kind == FileKind::kDirectory && version != inode);
  };
  const Inode& parent = *Find(path.Parent());
  return parent.synced_entries.contains(path.Name()) && !endangers_it(parent.synced_entries) &&
         std::ranges::none_of(parent.unsynced_changes, endangers_it) && IsDurable(path.Parent());
}

std::vector<std::string> SimDisk::EntriesBelow(const AbsolutePath& directory, int depth) const {
  if (depth == 0) return {directory.str()};
  std::vector<std::string> found;
  for (const std::string& name : *List(directory)) {
    std::ranges::move(EntriesBelow(directory / name, depth - 1), std::back_inserter(found));
  }
  return found;
}

void SimDisk::Change(const AbsolutePath& directory, const Entries& change) {
  Inode& inode = *Find(directory);
  Apply(change, inode.entries);
  inode.unsynced_changes.push_back(change);
}

void SimDisk::ChangeDurably(const AbsolutePath& path, const std::shared_ptr<Inode>& inode) {
  const std::string name(path.Name());
  Inode& parent = *Find(path.Parent());
  Apply({{name, inode}}, parent.entries);
  Apply({{name, inode}}, parent.synced_entries);
  for (Entries& change : parent.unsynced_changes) change.erase(name);
}

void SimDisk::PutDirectory(const AbsolutePath& path) {
  if (Find(path)) return;
  PutDirectory(path.Parent());
  ChangeDurably(path, std::make_shared<Inode>());
}

void SimDisk::PutFile(const AbsolutePath& path, std::string_view content, FileKind kind) {
  const AbsolutePath directory = path.Parent();
  PutDirectory(directory);
  if (!directory.IsRoot()) ChangeDurably(directory, Find(directory));
  ChangeDurably(path, std::make_shared<Inode>(Inode{kind, std::string(content)}));
}

void SimDisk::Erase(const AbsolutePath& path) {
  if (const auto inode = Find(path); inode && inode->entries.empty() && !inode->is_sealed)
    ChangeDurably(path, nullptr);
}

Result<FileKind> SimDisk::KindOf(const AbsolutePath& path) const {
  const auto inode = Find(path);
  if (!inode) return FileKind::kMissing;
  return inode->kind == FileKind::kFile && inode->content.empty() ? FileKind::kEmptyFile
                                                                  : inode->kind;
}

std::optional<std::uint64_t> SimDisk::StampOf(const AbsolutePath& path) const {
  const auto inode = Find(path);
  if (!inode) return std::nullopt;
  std::string all = fmt::format("{} {} {}", mount_at(path), inode->mode, inode->content);
  for (const auto& [name, child] : inode->entries) all += name + child->content;
  return std::hash<std::string>()(all);
}

Result<void> SimDisk::SetMode(const AbsolutePath& path, mode_t mode) {
  before_change();
  const auto inode = Find(path);
  if (!inode) return OsError("marking", path.str(), ENOENT);
  inode->mode = mode;
  return {};
}

Result<std::optional<FileContent>> SimDisk::ReadWithMode(const AbsolutePath& path,
                                                         std::size_t limit) const {
  const auto inode = Find(path);
  if (!inode && missed_.contains(path)) return OsError("opening", path.str(), ENOENT);
  if (!inode) return std::nullopt;
  if (inode->kind != FileKind::kFile || inode->content.size() > limit) {
    return Failed("{} is no regular file, or is too large", path);
  }
  return FileContent{inode->content, inode->mode};
}

Result<std::optional<std::string>> SimDisk::ReadLink(const AbsolutePath& path) const {
  const auto inode = Find(path);
  if (!inode || inode->kind != FileKind::kLink) return std::nullopt;
  return inode->content;
}

Result<std::vector<std::string>> SimDisk::List(const AbsolutePath& directory) const {
  std::vector<std::string> names;
  if (const auto inode = Find(directory)) {
    for (const auto& [name, child] : inode->entries) names.push_back(name);
  }
  return names;
}

Result<void> SimDisk::Create(const AbsolutePath& path, Inode inode) {
  if (!Find(path.Parent())) return OsError("creating", path.str(), ENOENT);
  if (full) return OsError("creating", path.str(), ENOSPC);
  Change(path.Parent(), {{std::string(path.Name()), std::make_shared<Inode>(std::move(inode))}});
  return {};
}

Result<void> SimDisk::Write(const AbsolutePath& path, std::string_view content, NewFile file) {
  before_change();
  CSI_TRY(Create(path, {FileKind::kFile, std::string(content), /*content_is_synced=*/false}));
  return file.is_synced ? Sync(path) : Result<void>();
}

Result<void> SimDisk::Overwrite(const AbsolutePath& path, std::size_t offset,
                                std::string_view bytes, bool syncs) {
  before_change();
  const auto inode = Find(path);
  if (!inode) return OsError("opening", path.str(), ENOENT);
  if ((full && copies_on_write) || offset + bytes.size() > inode->content.size()) {
    return OsError("writing", path.str(), ENOSPC);
  }
  inode->overwritten.push_back(inode->content);
  inode->content.replace(offset, bytes.size(), bytes);
  if (!syncs) return {};
  before_change();
  if (ignores_sync) return {};
  for (std::string& version : inode->overwritten) version.replace(offset, bytes.size(), bytes);
  return {};
}

Result<void> SimDisk::MakeLink(const AbsolutePath& path, std::string_view content) {
  before_change();
  if (Find(path)) return OsError("creating", path.str(), EEXIST);
  return Create(path, {FileKind::kLink, std::string(content)});
}

Result<void> SimDisk::MakeDirectory(const AbsolutePath& path, mode_t /*mode*/) {
  before_change();
  return Find(path) ? Result<void>() : Create(path, {});
}

Result<void> SimDisk::Rename(const AbsolutePath& from, const AbsolutePath& to) {
  before_change();
  const auto inode = Find(from);
  if (!inode || !Find(to.Parent())) return OsError("renaming a file to", to.str(), ENOENT);
  if (full && !Find(to)) return OsError("renaming a file to", to.str(), ENOSPC);
  Entries removal = {{std::string(from.Name()), nullptr}};
  Entries arrival = {{std::string(to.Name()), inode}};
  if (from.Parent() == to.Parent()) {
    arrival.merge(removal);
  } else {
    Change(from.Parent(), removal);
  }
  Change(to.Parent(), arrival);
  return {};
}

Result<void> SimDisk::Unlink(const AbsolutePath& path) {
  before_change();
  const auto inode = Find(path);
  if (!inode) return {};
  if (inode->kind == FileKind::kDirectory) return OsError("removing", path.str(), EISDIR);
  if (path.Name() == indispensable_name) missed_.insert(path);
  Change(path.Parent(), {{std::string(path.Name()), nullptr}});
  return {};
}

Result<void> SimDisk::RemoveEmptyDirectory(const AbsolutePath& path) {
  before_change();
  const auto inode = Find(path);
  if (!inode) return {};
  if (inode->kind != FileKind::kDirectory) return OsError("removing", path.str(), ENOTDIR);
  if (mount_at(path) != 0) return OsError("removing", path.str(), EBUSY);
  if (inode->is_sealed) return OsError("removing", path.str(), EPERM);
  if (!inode->entries.empty()) return OsError("removing", path.str(), ENOTEMPTY);
  Change(path.Parent(), {{std::string(path.Name()), nullptr}});
  return {};
}

Result<void> SimDisk::Sync(const AbsolutePath& path) {
  before_change();
  const auto inode = Find(path);
  if (!inode) return OsError("syncing", path.str(), ENOENT);
  if (ignores_sync) return {};
  inode->content_is_synced = true;
  inode->overwritten.clear();
  inode->synced_mode = inode->mode;
  inode->synced_entries = inode->entries;
  inode->unsynced_changes.clear();
  return {};
}

Result<void> SimDisk::Seal(const MountPoint& mount_point) {
  const AbsolutePath& path = mount_point.path;
  if (!Find(path)) {
    CSI_TRY(MakeDirectories(*this, path, 0));
    Find(path)->is_placeholder = true;
  }
  before_change();
  Find(path)->is_sealed = Find(path)->entries.empty();
  return {};
}

Result<void> SimDisk::Unseal(const AbsolutePath& path) {
  before_change();
  if (const auto inode = Find(path)) inode->is_sealed = inode->is_placeholder = false;
  return {};
}

Result<SealState> SimDisk::SealAt(const AbsolutePath& path) const {
  const auto inode = Find(path);
  return inode ? SealState{inode->is_sealed, inode->is_placeholder, inode->is_placeholder}
               : SealState();
}

std::unique_ptr<FileLock> SimDisk::TryLock(const std::string& name) {
  return locks_.insert(name).second ? std::make_unique<SimLock>(locks_, name) : nullptr;
}

Result<std::unique_ptr<FileLock>> SimDisk::TryLockByte(const AbsolutePath& file,
                                                       std::int64_t offset, bool creates) {
  if (!Find(file) && creates) CSI_TRY(Write(file, "", {}));
  if (!Find(file)) return OsError("opening", file.str(), ENOENT);
  return TryLock(fmt::format("{} at {}", file, offset));
}

Result<std::unique_ptr<FileLock>> SimDisk::TryLockDirectory(const AbsolutePath& directory) {
  if (!Find(directory)) return OsError("opening", directory.str(), ENOENT);
  return TryLock(directory.str());
}

}  // namespace csi_shim::test
