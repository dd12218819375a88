#include "conformance/volume_io.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <array>
#include <system_error>
#include <type_traits>

#include "os/forked_task.h"

namespace csi_shim::conformance {
namespace {

constexpr std::string_view kVolumeAccess = "access to the volume";

using Sector = std::array<char, 512>;

struct Reading {
  int os_error = 0;
  Sector sector{};
};

// `work` may make system calls only.
template <typename Work, typename Answer = std::invoke_result_t<Work>>
Result<Answer> InChild(Trial& trial, const Work& work) {
  static_assert(std::is_trivially_copyable_v<Answer>);
  const auto call = trial.CallFor(kVolumeAccess);
  if (!call) return Retry("{}", trial.mishap().seen());
  ForkedTask task = CSI_TRY(Fork([&](int report_fd) {
    const Answer answer = work();
    if (write(report_fd, &answer, sizeof answer) < 0) _exit(1);
  }));
  if (!task.child.Wait(DeadlineOf(*call), call->stop)) {
    if (call->stop.stop_requested()) return Retry("interrupted");
    trial.NoteHang(kVolumeAccess, call->timeout);
    return Retry("{} hung", kVolumeAccess);
  }
  Answer answer{};
  if (read(task.reports.get(), &answer, sizeof answer) != sizeof answer) {
    return Failed("the process for {} died", kVolumeAccess);
  }
  return answer;
}

AbsolutePath ScratchOf(Trial& trial, const Subject& subject) {
  return subject.target / trial.session().scratch_name();
}

AbsolutePath MarkerPathOf(Trial& trial, const Subject& subject) {
  return subject.request.block ? subject.target : ScratchOf(trial, subject) / trial.check();
}

Sector SectorFor(Trial& trial, std::string_view marker) {
  Sector sector{};
  fmt::format_to_n(sector.data(), sector.size(), "{} {} {}\n", trial.session().scratch_name(),
                   trial.check(), marker);
  return sector;
}

Result<Reading> ReadMarker(Trial& trial, const Subject& subject) {
  const AbsolutePath path = MarkerPathOf(trial, subject);
  return InChild(trial, [&] {
    Reading reading;
    const UniqueFd fd(open(path.c_str(), O_RDONLY));
    if (!fd || read(fd.get(), reading.sector.data(), reading.sector.size()) < 0) {
      reading.os_error = errno;
    }
    return reading;
  });
}

std::string ReasonFor(int os_error) { return std::generic_category().message(os_error); }

Measurement MeasureDevice(const char* path) {
  const UniqueFd fd(open(path, O_RDONLY));
  const off_t size = fd ? lseek(fd.get(), 0, SEEK_END) : -1;
  return {.os_error = size < 0 ? errno : 0, .bytes = {.total = size}};
}

Measurement MeasureFilesystem(const char* path, const char* marker_path) {
  struct statvfs space = {};
  if (statvfs(path, &space) != 0) return {.os_error = errno};
  struct stat marker = {};
  stat(marker_path, &marker);
  const auto amounts = [](std::uint64_t unit, std::uint64_t all, std::uint64_t free,
                          std::uint64_t available) {
    return Amounts{static_cast<std::int64_t>(all * unit),
                   static_cast<std::int64_t>((all - free) * unit),
                   static_cast<std::int64_t>(available * unit)};
  };
  return {.bytes = amounts(space.f_frsize, space.f_blocks, space.f_bfree, space.f_bavail),
          .inodes = amounts(1, space.f_files, space.f_ffree, space.f_ffree),
          .mount_flags = space.f_flag,
          .marker_group = marker.st_gid,
          .marker_mode = marker.st_mode};
}

}  // namespace

Result<int> TryToWriteMarker(Trial& trial, const Subject& subject, std::string_view marker) {
  const bool block = subject.request.block;
  const AbsolutePath scratch = ScratchOf(trial, subject);
  const AbsolutePath path = MarkerPathOf(trial, subject);
  const Sector sector = SectorFor(trial, marker);
  if (trial.options().volume && !block) trial.session().scratch_files.insert(trial.check());
  const int os_error = CSI_TRY(InChild(trial, [&] {
    umask(0);  // So that the volume alone decides the permissions.
    if (!block && mkdir(scratch.c_str(), 0775) != 0 && errno != EEXIST) return errno;
    const UniqueFd fd(open(path.c_str(), O_WRONLY | (block ? 0 : O_CREAT | O_NOFOLLOW), 0664));
    if (!fd || write(fd.get(), sector.data(), sector.size()) < 0) return errno;
    return fsync(fd.get()) != 0 && errno != EINVAL ? errno : 0;
  }));
  trial.Note(fmt::format("(write to {}: {})", path, os_error == 0 ? "done" : ReasonFor(os_error)));
  return os_error;
}

Verdict WriteMarker(Trial& trial, const Subject& subject, std::string_view marker) {
  const int os_error = CSI_TRY(TryToWriteMarker(trial, subject, marker));
  if (os_error == 0) return {};
  return Verdict::Fail("a target that can be written to", "a write gave: " + ReasonFor(os_error))
      .PreventedBy("publish.writable");
}

Verdict ExpectNoWrite(Trial& trial, const Subject& subject) {
  if (CSI_TRY(TryToWriteMarker(trial, subject, "forbidden")) != 0) return {};
  return Verdict::Fail("a target that rejects writes", "a write succeeded");
}

Verdict ExpectNoMarker(Trial& trial, const Subject& subject, std::string_view whose) {
  const Reading found = CSI_TRY(ReadMarker(trial, subject));
  const std::string_view text(found.sector.data(), found.sector.size());
  if (!text.starts_with(trial.session().scratch_name())) return {};
  return Verdict::Fail(fmt::format("none of {} data", whose),
                       fmt::format("{} holds it", MarkerPathOf(trial, subject)));
}

Verdict AbortFilesystem(Trial& trial, const Subject& subject) {
  const int os_error = CSI_TRY(InChild(trial, [&] {
    std::uint32_t flush_the_log = 1;
    const UniqueFd fd(open(subject.target.c_str(), O_RDONLY | O_DIRECTORY));
    return fd && ioctl(fd.get(), _IOR('X', 125, std::uint32_t), &flush_the_log) == 0 ? 0 : errno;
  }));
  if (os_error != 0)
    return Verdict::Skip("its filesystem cannot be shut down: " + ReasonFor(os_error));
  trial.Note("(shut the filesystem down)");
  return {};
}

Verdict ExpectMarker(Trial& trial, const Subject& subject, std::string_view marker) {
  const AbsolutePath path = MarkerPathOf(trial, subject);
  const Reading found = CSI_TRY(ReadMarker(trial, subject));
  if (found.os_error == 0 && found.sector == SectorFor(trial, marker)) return {};
  return Verdict::Fail("the data that was written",
                       found.os_error == 0
                           ? fmt::format("{} holds something else", path)
                           : fmt::format("reading {} gave: {}", path, ReasonFor(found.os_error)));
}

Result<void> RemoveScratchDirectory(Trial& trial, const Subject& subject) {
  const AbsolutePath scratch = ScratchOf(trial, subject);
  std::vector<AbsolutePath> files;
  for (const std::string& name : trial.session().scratch_files) files.push_back(scratch / name);
  const int os_error = CSI_TRY(InChild(trial, [&] {
    if (access(scratch.c_str(), F_OK) != 0 && errno == ENOENT) return 0;
    for (const AbsolutePath& file : files) unlink(file.c_str());
    return rmdir(scratch.c_str()) == 0 ? 0 : errno;
  }));
  if (os_error != 0) return OsError("removing", scratch.str(), os_error);
  return {};
}

Verdict Measure(Trial& trial, const Subject& subject, Measurement& measurement) {
  const AbsolutePath marker = MarkerPathOf(trial, subject);
  measurement = CSI_TRY(InChild(trial, [&] {
    return subject.request.block ? MeasureDevice(subject.target.c_str())
                                 : MeasureFilesystem(subject.target.c_str(), marker.c_str());
  }));
  if (measurement.os_error == 0) return {};
  return Verdict::Fail("a target that works", fmt::format("measuring {} gave: {}", subject.target,
                                                          ReasonFor(measurement.os_error)))
      .PreventedBy("publish.writable");
}

}  // namespace csi_shim::conformance
