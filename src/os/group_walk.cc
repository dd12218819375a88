#include "os/group_walk.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <string_view>

#include "base/units.h"
#include "os/forked_task.h"

namespace csi_shim {
namespace {

constexpr mode_t kFileBits = 0660;
constexpr mode_t kDirectoryBits = 0770 | S_ISGID;

struct WalkReport {
  std::uint64_t files = 0;
  int os_error = 0;
  int ended = 0;
  std::uint64_t refusals = 0;
  int first_refusal = 0;                  // Its errno,
  std::array<char, 512> first_refuser{};  // and the start of its path below the root.
};

// Asking again would give the same, as with a NAS's .snapshot, a squashed root or an immutable
// file.
bool IsRefusal(int os_error) {
  return os_error == EPERM || os_error == EACCES || os_error == EROFS || os_error == ENOTSUP ||
         os_error == ENOSYS || os_error == EINVAL || os_error == ELOOP;
}

// Runs in a forked child, so it does not allocate. It works through descriptors, so a name that a
// workload swaps for a symlink meanwhile leads nowhere. Its functions give an errno, or 0.
class GroupWalk {
 public:
  GroupWalk(gid_t group, int report_fd) : group_(group), report_fd_(report_fd) {}

  void Run(const char* root) {
    rlimit descriptors{};  // One is open for each level.
    getrlimit(RLIMIT_NOFILE, &descriptors);
    descriptors.rlim_cur = descriptors.rlim_max;
    setrlimit(RLIMIT_NOFILE, &descriptors);
    report_.os_error = PassOverRefusal(Visit(AT_FDCWD, root, 0));
    report_.ended = 1;
    Report();
  }

 private:
  static constexpr int kDeepest = 2000;
  static constexpr std::uint64_t kFilesPerReport = 256;

  int PassOverRefusal(int os_error) {
    if (!IsRefusal(os_error)) return os_error;
    if (report_.refusals++ == 0) {
      report_.first_refusal = os_error;
      std::copy_n(path_.begin(), path_size_, report_.first_refuser.begin());
    }
    return 0;
  }

  int Visit(int directory, const char* name, int depth) {
    if (depth > kDeepest) return ELOOP;
    const UniqueFd fd(openat(directory, name, O_PATH | O_NOFOLLOW));
    struct statx status = {};
    if (!fd || statx(fd.get(), "", AT_EMPTY_PATH, STATX_BASIC_STATS, &status) != 0) {
      return errno == ENOENT && depth > 0 ? 0 : errno;
    }
    if (depth > 0 && (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0) return 0;

    const mode_t mode = status.stx_mode;
    const mode_t bits = S_ISDIR(mode) ? kDirectoryBits : S_ISLNK(mode) ? 0 : kFileBits;
    const bool matches = status.stx_gid == group_ && (mode & bits) == bits;
    if (depth == 0 && matches) return 0;
    if (S_ISDIR(mode)) {
      if (const int problem = PassOverRefusal(VisitEntries(fd.get(), depth))) return problem;
    }
    if (++report_.files % kFilesPerReport == 0) Report();
    if (matches) return 0;
    // Or a power cut could keep the root's change and lose those before it.
    if (depth == 0) syncfs(UniqueFd(openat(fd.get(), ".", O_RDONLY)).get());
    if (fchownat(fd.get(), "", static_cast<uid_t>(-1), group_, AT_EMPTY_PATH) != 0) return errno;
    return S_ISLNK(mode) ? 0 : ChangeMode(fd.get(), (mode & ALLPERMS) | bits);
  }

  int VisitEntries(int path_fd, int depth) {
    const UniqueFd fd(openat(path_fd, ".", O_RDONLY | O_DIRECTORY));
    if (!fd) return errno == ENOENT ? 0 : errno;
    alignas(dirent64) std::array<char, 1024> buffer;
    while (true) {
      const ssize_t size = getdents64(fd.get(), buffer.data(), buffer.size());
      if (size <= 0) return size == 0 || errno == ENOENT ? 0 : errno;
      for (ssize_t offset = 0; offset < size;) {
        const auto* entry = reinterpret_cast<const dirent64*>(buffer.data() + offset);
        offset += entry->d_reclen;
        const std::string_view name = entry->d_name;
        if (name == "." || name == "..") continue;
        const std::size_t parent_size = path_size_;
        for (const std::string_view part : {std::string_view("/"), name}) {
          path_size_ += part.copy(&path_.at(path_size_), path_.size() - 1 - path_size_);
        }
        if (const int problem = PassOverRefusal(Visit(fd.get(), entry->d_name, depth + 1)))
          return problem;
        path_size_ = parent_size;
      }
    }
  }

  // fchmod does not take an O_PATH descriptor.
  static int ChangeMode(int fd, mode_t mode) {
    constexpr std::string_view kPrefix = "/proc/self/fd/";
    std::array<char, 32> path{};
    std::to_chars(path.data() + kPrefix.copy(path.data(), kPrefix.size()), &path.back(), fd);
    return chmod(path.data(), mode) == 0 ? 0 : errno;
  }

  void Report() const {
    const WalkReport report = report_;  // g++ 12 takes the member for its first field.
    if (write(report_fd_, &report, sizeof report) < 0) _exit(1);
  }

  gid_t group_;
  int report_fd_;
  WalkReport report_;
  decltype(WalkReport::first_refuser) path_{};  // Of the entry at hand.
  std::size_t path_size_ = 0;
};

}  // namespace

Result<std::string> GiveTreeToGroup(const AbsolutePath& mount_point, gid_t group,
                                    const Call& call) {
  const std::string action = fmt::format("giving the files of {} to group {}", mount_point, group);
  const auto task = Fork([&](int fd) { GroupWalk(group, fd).Run(mount_point.c_str()); });
  if (!task) return task.error().While(action);

  WalkReport report;
  while (report.ended == 0) {
    ReportProgress(call, fmt::format("files to pass to group {} ({} done)", group, report.files));
    const int reports = task->reports.get();
    if (WaitUntilReadable({reports}, DeadlineOf(call), call.stop).empty()) {
      if (call.stop.stop_requested()) return Retry("{}: cancelled", action);
      return Retry("{}: no progress in {}", action, FormatDuration(call.timeout));
    }
    if (read(reports, &report, sizeof report) != sizeof report) {
      return Retry("{}: the walk was killed", action);
    }
    if (report.os_error != 0) {
      return OsError(action, fmt::format("after {} files", report.files), report.os_error);
    }
  }
  if (report.refusals == 0) return "";
  const std::string others =
      report.refusals > 1 ? fmt::format(" and {} more", report.refusals - 1) : "";
  return OsError(fmt::format("group {} could not be given", group),
                 fmt::format("{}{}{}", mount_point, report.first_refuser.data(), others),
                 report.first_refusal)
      .message;
}

}  // namespace csi_shim
