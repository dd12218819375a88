#include "conformance/volume_io.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <array>
#include <charconv>
#include <system_error>
#include <tuple>
#include <type_traits>

#include "conformance/compare.h"
#include "os/forked_task.h"
#include "os/process.h"

namespace csi_shim::conformance {
namespace {

constexpr std::string_view kVolumeAccess = "access to the volume";

using Sector = std::array<char, 512>;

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

Sector SectorFor(Trial& trial, int write) {
  Sector sector{};
  fmt::format_to_n(sector.data(), sector.size(), "{} {}\n", trial.session().scratch_name(), write);
  return sector;
}

// These run in the child, so they allocate nothing.

int WriteIn(int fd, off_t offset, std::string_view run) {
  Sector sector{};
  if (pread(fd, sector.data(), sector.size(), offset) < 0 ||
      !std::string_view(sector.data(), sector.size()).starts_with(run))
    return 0;
  int write = 0;
  std::from_chars(sector.data() + run.size() + 1, sector.data() + sector.size(), write);
  return write;
}

// Far enough to take in the superblock of any filesystem.
std::size_t DigestOfStart(int fd) {
  std::array<char, std::size_t{128} << 10U> start{};
  std::ignore = pread(fd, start.data(), start.size(), 0);
  return std::hash<std::string_view>()({start.data(), start.size()});
}

// A mount group may change the group's bits.
FileAttributes AttributesOf(int fd) {
  struct stat status = {};
  fstat(fd, &status);
  return {status.st_mtime, status.st_mode & (S_IRWXU | S_IRWXO), status.st_uid};
}

struct Written {
  int os_error = 0;
  Content content;
};

bool Flush(int fd, Durability durability) {
  return durability == Durability::kCached || fsync(fd) == 0 || errno == EINVAL;
}

Written WriteToDevice(const char* path, const Sector& sector, Durability durability) {
  const UniqueFd fd(open(path, O_RDWR));
  if (!fd) return {errno};
  constexpr off_t kSector = std::tuple_size_v<Sector>;
  const off_t far = (lseek(fd.get(), 0, SEEK_END) / kSector - 1) * kSector;
  if (pwrite(fd.get(), sector.data(), kSector, 0) < 0 ||
      pwrite(fd.get(), sector.data(), kSector, far) < 0 || !Flush(fd.get(), durability))
    return {errno};
  return {.content = {.far_offset = far, .digest = DigestOfStart(fd.get())}};
}

Written WriteToFile(const char* directory, const char* path, const Sector& sector,
                    Durability durability) {
  umask(0);  // So that the volume alone decides the permissions.
  if (mkdir(directory, 0775) != 0 && errno != EEXIST) return {errno};
  const UniqueFd fd(open(path, O_WRONLY | O_CREAT | O_NOFOLLOW, 0664));
  if (!fd || write(fd.get(), sector.data(), sector.size()) < 0) return {errno};
  // No copy comes by these by chance. A filesystem may refuse them.
  constexpr uid_t kSomeUser = 4243;
  constexpr std::array<timespec, 2> kLongAgo = {
      {{.tv_sec = 1'000'000'000}, {.tv_sec = 1'000'000'000}}};
  std::ignore = fchown(fd.get(), kSomeUser, static_cast<gid_t>(-1));
  futimens(fd.get(), kLongAgo.data());
  if (!Flush(fd.get(), durability)) return {errno};
  const FileAttributes attributes = AttributesOf(fd.get());
  return {.content = {.attributes = attributes.modified == kLongAgo[1].tv_sec
                                        ? std::optional(attributes)
                                        : std::nullopt}};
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

// Gives the errno of the attempt, or 0.
Result<int> TryToWrite(Trial& trial, const Subject& subject, Durability durability) {
  const bool block = subject.request.block;
  const AbsolutePath scratch = ScratchOf(trial, subject);
  const AbsolutePath path = MarkerPathOf(trial, subject);
  const int number = ++trial.session().writes;
  const Sector sector = SectorFor(trial, number);
  if (trial.options().volume && !block) trial.session().scratch_files.insert(trial.check());
  auto [os_error, content] = CSI_TRY(InChild(trial, [&] {
    return block ? WriteToDevice(path.c_str(), sector, durability)
                 : WriteToFile(scratch.c_str(), path.c_str(), sector, durability);
  }));
  trial.Note(fmt::format("(write {} to {}: {})", number, path,
                         os_error == 0 ? "done" : ReasonFor(os_error)));
  if (os_error != 0) return os_error;
  content.write = number;
  Model::Volume& volume = trial.model().volume(subject.id());
  volume.content = content;
  volume.copy_check = {};
  return 0;
}

}  // namespace

Verdict WriteMarker(Trial& trial, const Subject& subject, Durability durability) {
  const int os_error = CSI_TRY(TryToWrite(trial, subject, durability));
  if (os_error == 0) return CompareWithModel(trial);
  return Verdict::Fail("a target that can be written to", "a write gave: " + ReasonFor(os_error))
      .PreventedBy("publish.writable");
}

Verdict ExpectNoWrite(Trial& trial, const Subject& subject) {
  if (CSI_TRY(TryToWrite(trial, subject, Durability::kSynced)) != 0) return {};
  return Verdict::Fail("a target that rejects writes", "a write succeeded");
}

Result<Sighting> LookInto(Trial& trial, const Subject& subject, const Content& expected) {
  const AbsolutePath path = MarkerPathOf(trial, subject);
  const std::string run = trial.session().scratch_name();
  return InChild(trial, [&] {
    const char* target = subject.target.c_str();
    const Measurement size =
        subject.request.block ? MeasureDevice(target) : MeasureFilesystem(target, target);
    Sighting seen = {.bytes = size.bytes.total};
    const UniqueFd fd(open(path.c_str(), O_RDONLY));
    if (char first = 0; !fd || read(fd.get(), &first, 1) < 0) {
      seen.os_error = errno;
      return seen;
    }
    seen.write = WriteIn(fd.get(), 0, run);
    seen.attributes = AttributesOf(fd.get());
    if (expected.far_offset != 0) {
      seen.far_write = WriteIn(fd.get(), expected.far_offset, run);
      seen.digest = DigestOfStart(fd.get());
    }
    return seen;
  });
}

Verdict MakeOwnFilesystem(Trial& trial, const Subject& subject) {
  const auto call = trial.CallFor(kVolumeAccess);
  if (!call) return trial.mishap();
  const auto made =
      RunProgram({{"mkfs.ext4", "-q", "-F", "-E", "nodiscard", subject.target.str(), "4M"}}, *call);
  if (!made || made->exit_code != 0)
    return Verdict::Skip("it needs mkfs.ext4: " + (made ? made->err : made.error().message));
  trial.Note(fmt::format("(make a small ext4 on {})", subject.target));
  return WriteMarker(trial, subject);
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
  trial.model().Mark(subject.id(), Model::State::kUnknown);
  return {};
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
