#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "model/disk.h"
#include "simulated/dice.h"

namespace csi_shim::test {

// A disk that keeps only what was synced, and by chance some of the rest. Each directory commits
// its changes in order, but apart from every other directory and from the files' content. Of an
// overwrite, each sector is kept or lost by itself.
class SimDisk final : public Disk {
 public:
  // Runs before each change that the program makes, and may throw to crash it there.
  std::function<void()> before_change = [] {};
  // The id of the top mount at a path, or 0.
  std::function<int(const AbsolutePath&)> mount_at = [](const auto&) { return 0; };
  bool full = false;  // Nothing new can be made, not even an entry of a directory.
  // While it is full, even overwriting fails.
  bool copies_on_write = false;

  // Two ways to break a promise on purpose.
  bool ignores_sync = false;
  std::string indispensable_name;  // Reading a file of this name fails once it has been removed.

  void CutPower(Dice& dice);

  // Whether any power cut would leave a whole version of `path`.
  bool IsDurable(const AbsolutePath& path) const;
  // Every path `depth` levels below `directory`.
  std::vector<std::string> EntriesBelow(const AbsolutePath& directory, int depth) const;

  // For others than the program. They are durable at once, and work when the disk is full.
  void PutDirectory(const AbsolutePath& path);
  void PutFile(const AbsolutePath& path, std::string_view content, FileKind kind = FileKind::kFile);
  // Leaves a directory that has entries, or is sealed.
  void Erase(const AbsolutePath& path);

  Result<FileKind> KindOf(const AbsolutePath& path) const override;
  std::optional<std::uint64_t> StampOf(const AbsolutePath& path) const override;
  Result<std::optional<FileContent>> ReadWithMode(const AbsolutePath& path,
                                                  std::size_t limit) const override;
  Result<void> SetMode(const AbsolutePath& path, mode_t mode) override;
  Result<std::uint64_t> CapacityAt(const AbsolutePath& /*path*/) const override {
    return 1U << 18U;
  }
  Result<std::optional<std::string>> ReadLink(const AbsolutePath& path) const override;
  Result<std::vector<std::string>> List(const AbsolutePath& directory) const override;
  Result<void> Write(const AbsolutePath& path, std::string_view content, NewFile file) override;
  Result<void> Overwrite(const AbsolutePath& path, std::size_t offset, std::string_view bytes,
                         bool syncs) override;
  Result<void> MakeLink(const AbsolutePath& path, std::string_view content) override;
  Result<void> MakeDirectory(const AbsolutePath& path, mode_t mode) override;
  Result<void> Rename(const AbsolutePath& from, const AbsolutePath& to) override;
  Result<void> Unlink(const AbsolutePath& path) override;
  Result<void> RemoveEmptyDirectory(const AbsolutePath& path) override;
  Result<void> Sync(const AbsolutePath& path) override;
  Result<void> Seal(const MountPoint& mount_point) override;
  Result<void> Unseal(const AbsolutePath& path) override;
  Result<std::vector<std::string>> ListBeneath(const AbsolutePath& directory) const override {
    return List(directory);
  }
  Result<SealState> SealAt(const AbsolutePath& path) const override;
  bool IsSealed(const AbsolutePath& path) const { return SealAt(path)->is_immutable; }
  Result<std::unique_ptr<FileLock>> TryLockByte(const AbsolutePath& file, std::int64_t offset,
                                                bool creates) override;
  Result<std::unique_ptr<FileLock>> TryLockDirectory(const AbsolutePath& directory) override;

 private:
  struct Inode;
  // By name. In a change, null removes the name.
  using Entries = std::map<std::string, std::shared_ptr<Inode>, std::less<>>;

  struct Inode {
    FileKind kind = FileKind::kDirectory;
    std::string content;
    bool content_is_synced = true;
    bool is_sealed = false;
    bool is_placeholder = false;
    Entries entries;
    Entries synced_entries;
    std::vector<Entries> unsynced_changes;
    mode_t mode = 0600;
    mode_t synced_mode = 0600;
    std::vector<std::string> overwritten;  // Its earlier contents since the last sync.
  };

  static void Apply(const Entries& change, Entries& entries);
  static void LoseUnsynced(Inode& inode, Dice& dice);

  std::shared_ptr<Inode> Find(const AbsolutePath& path) const;
  void Change(const AbsolutePath& directory, const Entries& change);
  void ChangeDurably(const AbsolutePath& path, const std::shared_ptr<Inode>& inode);
  Result<void> Create(const AbsolutePath& path, Inode inode);
  std::unique_ptr<FileLock> TryLock(const std::string& name);

  std::shared_ptr<Inode> root_ = std::make_shared<Inode>();
  std::set<std::string> locks_;
  std::set<AbsolutePath> missed_;  // The indispensable files that have been removed.
};

}  // namespace csi_shim::test
