#include "os/frozen_filesystems.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <cstdlib>

#include "base/text.h"
#include "base/unique_fd.h"
#include "os/descriptor_io.h"
#include "os/processes.h"
#include "os/system_disk.h"

namespace csi_shim {
namespace {

std::string TextOfThread(const AbsolutePath& thread, std::string_view file) {
  const auto text = ReadFile((thread / file).str(), 4096);
  return text ? *text : "";
}

// Of the descriptor that is the first argument of its system call.
std::optional<int> MountInCallOf(const AbsolutePath& thread) {
  const std::string call = TextOfThread(thread, "syscall");
  const std::size_t argument = call.find(' ');
  if (argument == std::string::npos) return std::nullopt;
  const AbsolutePath link =
      thread / fmt::format("fd/{}", std::strtoull(call.c_str() + argument, nullptr, 16));
  struct statx status = {};
  if (statx(AT_FDCWD, link.c_str(), AT_STATX_DONT_SYNC, 0, &status) != 0) return std::nullopt;
  return static_cast<int>(status.stx_mnt_id);
}

}  // namespace

std::vector<StalledWriter> FindStalledWriters() {
  std::vector<StalledWriter> writers;
  const auto pids = OtherProcesses();
  if (!pids) return writers;
  for (const pid_t pid : *pids) {
    const AbsolutePath threads = AbsolutePath() / fmt::format("proc/{}/task", pid);
    const auto names = SystemDisk().List(threads);
    if (!names) continue;
    for (const std::string& name : *names) {
      if (TextOfThread(threads / name, "wchan") == "percpu_rwsem_wait")
        writers.push_back({pid, MountInCallOf(threads / name)});
    }
  }
  return writers;
}

Result<void> ThawFilesystem(const AbsolutePath& path) {
  const UniqueFd handle(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!handle) return OsError("opening", path.str());
  if (ioctl(handle.get(), FITHAW, 0) != 0 && errno != EINVAL) return OsError("thawing", path.str());
  return {};
}

}  // namespace csi_shim
