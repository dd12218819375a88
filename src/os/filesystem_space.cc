#include "os/filesystem_space.h"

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
    if (struct statfs status = {}; statfs(path.c_str(), &status) == 0) {
      const auto block = static_cast<std::uint64_t>(status.f_frsize);
      answer = {status.f_blocks * block, status.f_bavail * block, status.f_files, status.f_ffree};
    }
    if (write(report_fd, &answer, sizeof answer) < 0) return;
  }
}

}  // namespace

std::vector<SpaceAnswer> MeasureSpace(const std::vector<AbsolutePath>& paths, const Call& call) {
  const TimePoint give_up = DeadlineOf(call);
  const Call each = AtMost(call, Duration(100));
  std::vector<SpaceAnswer> answers(paths.size());
  // Each round ends at a filesystem that stalls, which the next child passes over.
  for (std::size_t next = 0; next < paths.size() && std::chrono::steady_clock::now() < give_up;
       ++next) {
    const auto task = Fork([&](int fd) { ReportSpaceOf(std::span(paths).subspan(next), fd); });
    if (!task) break;
    const int reports = task->reports.get();
    while (next < paths.size() &&
           !WaitUntilReadable({reports}, DeadlineOf(each), call.stop).empty() &&
           read(reports, &answers[next], sizeof(SpaceAnswer)) > 0) {
      ++next;
    }
  }
  return answers;
}

}  // namespace csi_shim
