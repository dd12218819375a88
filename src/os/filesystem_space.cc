#include "os/filesystem_space.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <span>

#include "os/forked_task.h"

namespace csi_shim {
namespace {

using SpaceAnswer = std::optional<FilesystemSpace>;

void ReportSpaceOf(std::span<const AbsolutePath> paths, int report_fd) {
  for (const AbsolutePath& path : paths) {
    SpaceAnswer answer;
    if (struct stat file = {}; stat(path.c_str(), &file) == 0 && S_ISBLK(file.st_mode)) {
      const UniqueFd device(open(path.c_str(), O_RDONLY | O_NONBLOCK));
      if (const off_t size = lseek(device.get(), 0, SEEK_END); size >= 0)
        answer = {.bytes = static_cast<std::uint64_t>(size)};
    } else if (struct statfs status = {}; statfs(path.c_str(), &status) == 0) {
      const auto block = static_cast<std::uint64_t>(status.f_frsize);
      answer = {status.f_blocks * block, status.f_bavail * block, status.f_files, status.f_ffree,
                (status.f_blocks - status.f_bfree) * block};
    }
    if (write(report_fd, &answer, sizeof answer) < 0) return;
  }
}

}  // namespace

std::vector<SpaceAnswer> MeasureSpace(const std::vector<AbsolutePath>& paths, const Call& call) {
  const TimePoint give_up = DeadlineOf(call);
  const Call each = AtMost(call, Duration(10));
  std::vector<SpaceAnswer> answers(paths.size());
  const auto take = [&](const ForkedTask& task, TimePoint deadline, std::size_t position) {
    return !WaitUntilReadable({task.reports.get()}, deadline, call.stop).empty() &&
           read(task.reports.get(), &answers[position], sizeof(SpaceAnswer)) > 0;
  };
  // Each child ends at a filesystem that stalls, which the next passes over.
  std::vector<std::pair<std::size_t, ForkedTask>> stalled;
  for (std::size_t next = 0; next < paths.size() && std::chrono::steady_clock::now() < give_up;
       ++next) {
    auto task = Fork([&](int fd) { ReportSpaceOf(std::span(paths).subspan(next), fd); });
    if (!task) break;
    while (next < paths.size() && take(*task, DeadlineOf(each), next)) ++next;
    if (next < paths.size()) stalled.emplace_back(next, *std::move(task));
  }
  for (const auto& [position, task] : stalled) take(task, give_up, position);
  return answers;
}

}  // namespace csi_shim
