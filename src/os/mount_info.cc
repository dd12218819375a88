#include "os/mount_info.h"

#include <fcntl.h>
#include <libmount.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <cstring>
#include <future>
#include <set>

#include "base/text.h"
#include "kernel_view/mount_relations.h"
#include "os/descriptor_io.h"
#include "os/mount_syscalls.h"
#include "os/processes.h"
#include "os/system_disk.h"

namespace csi_shim {
namespace {

std::string_view OrEmpty(const char* text) { return text == nullptr ? "" : text; }

MountEntry ToEntry(libmnt_fs* mount) {
  // Since Linux 6.15 an ext4 that gave up after errors says emergency_ro and stays "rw".
  const bool read_only = mnt_fs_get_option(mount, "ro", nullptr, nullptr) == 0 ||
                         mnt_fs_get_option(mount, "emergency_ro", nullptr, nullptr) == 0;
  const auto group = [&](std::string_view tag) {
    for (const std::string_view field : Split(OrEmpty(mnt_fs_get_optional_fields(mount)), ' ')) {
      if (field.starts_with(tag)) return ParseInteger<int>(field.substr(tag.size())).value_or(0);
    }
    return 0;
  };
  MountEntry entry = {
      .id = mnt_fs_get_id(mount),
      .parent_id = mnt_fs_get_parent_id(mount),
      .device = mnt_fs_get_devno(mount),
      .mount_point = KernelPath(OrEmpty(mnt_fs_get_target(mount))),
      .fs_type = std::string(OrEmpty(mnt_fs_get_fstype(mount))),
      .source = std::string(OrEmpty(mnt_fs_get_source(mount))),
      .options = std::string(OrEmpty(mnt_fs_get_options(mount))),
      .read_only = read_only,
      .has_gone_read_only = read_only && OrEmpty(mnt_fs_get_vfs_options(mount)).starts_with("rw"),
      .peer_group = group("shared:"),
      .master = group("master:")};
  SetRoot(entry, OrEmpty(mnt_fs_get_root(mount)));
  return entry;
}

// Read whole before it is parsed, since libmount takes a failed read for the end of the table.
Result<std::string> ReadTableText(int directory, const std::string& file) {
  constexpr std::size_t kLargestTable = std::size_t{1} << 30U;
  const UniqueFd fd(openat(directory, file.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd) return OsError("opening", file);
  return ReadToEnd(fd.get(), kLargestTable, file);
}

Result<MountList> ParseTable(std::string text) {
  MountList mounts;
  if (text.empty()) return mounts;
  const std::unique_ptr<FILE, int (*)(FILE*)> stream(fmemopen(text.data(), text.size(), "r"),
                                                     fclose);
  const std::unique_ptr<libmnt_table, void (*)(libmnt_table*)> table(mnt_new_table(),
                                                                     mnt_unref_table);
  const std::unique_ptr<libmnt_iter, void (*)(libmnt_iter*)> cursor(mnt_new_iter(MNT_ITER_FORWARD),
                                                                    mnt_free_iter);
  if (const int problem = mnt_table_parse_stream(table.get(), stream.get(), "mountinfo");
      problem != 0) {
    return OsError("reading", "a mount table", -problem).As(ErrorCode::kRetry);
  }
  for (libmnt_fs* mount = nullptr; mnt_table_next_fs(table.get(), cursor.get(), &mount) == 0;) {
    mounts.push_back(ToEntry(mount));
  }
  return mounts;
}

Result<MountList> ReadTable(int directory, const std::string& file) {
  return ParseTable(CSI_TRY(ReadTableText(directory, file)));
}

// As much of a path as the table spells in the same way.
std::string_view UnescapedStart(const AbsolutePath& path) {
  return std::string_view(path.str()).substr(0, path.str().find_first_of(" \t\n\\"));
}

// From a thread that joins the namespace, and so sees all of it.
Result<MountList> ReadTableFromInside(const std::string& namespace_file) {
  return std::async(
             std::launch::async,
             [&]() -> Result<MountList> {
               const UniqueFd proc(open("/proc", O_PATH | O_CLOEXEC));
               const UniqueFd inside(proc ? open(namespace_file.c_str(), O_RDONLY | O_CLOEXEC)
                                          : -1);
               if (!inside || unshare(CLONE_FS) != 0 || setns(inside.get(), CLONE_NEWNS) != 0) {
                 return OsError("entering", namespace_file);
               }
               return ReadTable(proc.get(), "thread-self/mountinfo");
             })
      .get();
}

// A process's table has only what lies under its root, so that of a chroot leaves mounts out.
Result<MountList> ReadTableOf(pid_t pid) {
  MountList mounts = CSI_TRY(ReadTable(AT_FDCWD, fmt::format("/proc/{}/mountinfo", pid)));
  const auto root =
      CSI_TRY(SystemDisk().ReadLink(AbsolutePath() / fmt::format("proc/{}/root", pid)));
  if (root.value_or("/") == "/") return mounts;
  return ReadTableFromInside(fmt::format("/proc/{}/ns/mnt", pid));
}

Result<NamespaceId> ReadNamespaceId(const std::string& file) {
  struct stat status = {};
  if (stat(file.c_str(), &status) != 0) return OsError("looking at", file);
  return status.st_ino;
}

}  // namespace

Result<MountList> ReadMountInfo(const std::string& file) {
  return CSI_TRY(MountInfo::Read(file)).All();
}

Result<MountInfo> MountInfo::Read(const std::string& file) {
  const auto text = ReadTableText(AT_FDCWD, file);
  if (!text) return text.error().As(ErrorCode::kRetry);
  // We can always see the mount of /proc itself, so an empty table is a failed read.
  if (text->empty()) return Retry("reading {}: it is empty", file);
  return MountInfo(*text);
}

Result<MountList> MountInfo::All() const { return ParseTable(text_); }

Result<MountList> MountInfo::LinesWith(std::string_view needle) const {
  std::string lines;
  for (std::size_t end = 0; end < text_.size();) {
    const void* found = memmem(&text_[end], text_.size() - end, needle.data(), needle.size());
    if (found == nullptr) break;
    const std::size_t start = text_.rfind('\n', static_cast<const char*>(found) - text_.data()) + 1;
    end = text_.find('\n', start);
    lines.append(text_, start, end - start).push_back('\n');
  }
  return ParseTable(std::move(lines));
}

Result<MountList> MountInfo::WithId(int id) const { return LinesWith(fmt::format("\n{} ", id)); }

Result<MountList> MountInfo::AtOrUnder(const AbsolutePath& path) const {
  return LinesWith(fmt::format(" {}", UnescapedStart(path)));
}

Result<MountList> MountInfo::Around(const MountEntry& mount) const {
  // The table gives every directory of an export the root "/".
  MountList found =
      CSI_TRY(LinesWith(fmt::format(" {}:{} {}", major(mount.device), minor(mount.device),
                                    IsNfs(mount) ? "" : UnescapedStart(mount.root))));
  constexpr std::size_t kMostSearched = 64;
  std::set<int> ids;
  for (const MountEntry& entry : found) ids.insert(entry.id);
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (i == kMostSearched) return All();
    if (!ids.insert(found[i].parent_id).second) continue;
    std::ranges::move(CSI_TRY(WithId(found[i].parent_id)), std::back_inserter(found));
  }
  return found;
}

Result<MountNamespaces> ReadOtherNamespaces(const MountList& ours,
                                            std::optional<NamespaceId> only) {
  MountNamespaces others;
  std::set<NamespaceId> seen = {CSI_TRY(ReadNamespaceId("/proc/self/ns/mnt"))};
  const auto add = [&](const std::string& file, pid_t pid) -> Result<void> {
    const NamespaceId id = CSI_TRY(ReadNamespaceId(file));
    if (seen.contains(id) || id != only.value_or(id)) return {};
    MountList mounts = CSI_TRY(pid == 0 ? ReadTableFromInside(file) : ReadTableOf(pid));
    seen.insert(id);
    others.found.push_back({id, pid, pid == 0 ? file : CommandOf(pid), std::move(mounts)});
    return {};
  };
  const auto add_or_note = [&](const std::string& file, pid_t pid) {
    const Result<void> added = add(file, pid);
    if (!added && LeavesGap(added.error(), pid)) others.gap = added.error().message;
  };
  for (const pid_t pid : CSI_TRY(OtherProcesses())) {
    add_or_note(fmt::format("/proc/{}/ns/mnt", pid), pid);
    if (only && !others.found.empty()) return MountNamespaces{std::move(others.found)};
  }
  for (const MountEntry& mount : ours) {
    if (mount.fs_type == "nsfs" && mount.root.Name().starts_with("mnt:"))
      add_or_note(mount.mount_point.str(), 0);
  }
  return others;
}

}  // namespace csi_shim
