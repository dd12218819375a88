#include "os/open_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <set>

#include "base/text.h"
#include "os/block_devices.h"
#include "os/descriptor_io.h"
#include "os/processes.h"
#include "os/reachable.h"
#include "os/system_disk.h"

namespace csi_shim {
namespace {

// With an empty mask and no sync, the answer comes from the kernel's memory.
Result<struct statx> Remembered(const std::string& path) {
  struct statx status = {};
  if (statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, 0, &status) == 0)
    return status;
  return OsError("looking at", path);
}

dev_t FilesystemOf(const struct statx& status) {
  return makedev(status.stx_dev_major, status.stx_dev_minor);
}

// One entry of map_files for each file that is mapped.
std::vector<std::string> MappedRanges(std::string_view maps) {
  std::vector<std::string> ranges;
  std::set<std::pair<std::string_view, std::string_view>> seen;
  for (const std::string_view line : Split(maps, '\n')) {
    // Range, permissions, offset, device and inode.
    constexpr std::size_t kBeforeName = 96;
    const auto fields = Split(line.substr(0, std::min(line.find("  "), kBeforeName)), ' ');
    if (fields.size() < 5 || fields[4] == "0" || !seen.emplace(fields[3], fields[4]).second)
      continue;
    // map_files has no leading zeros.
    const auto trimmed = [](std::string_view hex) {
      return hex.substr(std::min(hex.find_first_not_of('0'), hex.size() - 1));
    };
    const auto ends = Split(fields[0], '-');
    ranges.push_back(fmt::format("{}-{}", trimmed(ends.front()), trimmed(ends.back())));
  }
  return ranges;
}

class OpenFileCollector {
 public:
  OpenFiles Collect() && {
    for (const pid_t pid : OrGap(OtherProcesses())) AddFilesOf(pid, fmt::format("proc/{}", pid));
    AddFilesOf(getpid(), "proc/self");
    pid_ = 0;
    const AbsolutePath disks = AbsolutePath() / "sys/block";
    for (const std::string& disk : OrGap(SystemDisk().List(disks))) {
      if (disk.starts_with("loop")) {
        AddKernelsFile("/dev/" + disk, "is a loop device on a file there",
                       Trim(Text(disks / disk / "loop/backing_file")));
        continue;
      }
      for (const std::string& lower : OrGap(SystemDisk().List(disks / disk / "slaves"))) {
        AddKernelsFile("/dev/" + disk, "is stacked on the device", "/dev/" + lower);
      }
    }
    const std::string swaps = Text(AbsolutePath() / "proc/swaps");
    for (const std::string_view line : Split(swaps, '\n')) {
      const std::string_view name = line.substr(0, line.find_first_of(" \t"));
      AddKernelsFile(fmt::format("the swap area {}", name), "is in use", name);
    }
    return std::move(files_);
  }

 private:
  // ENODEV is a device's that is being removed.
  template <typename T>
  T OrGap(Result<T> result) {
    if (result) return *std::move(result);
    if (result.error().os_error != ENODEV && LeavesGap(result.error(), pid_))
      files_.gap = result.error().message;
    return T();
  }

  std::string Text(const AbsolutePath& file) {
    constexpr std::size_t kLimit = 256 << 20;
    return OrGap(ReadFile(file.str(), kLimit));
  }

  void AddFilesOf(pid_t pid, const std::string& directory) {
    pid_ = pid;
    const AbsolutePath process = AbsolutePath() / directory;
    // A kernel thread runs no program, and has no files.
    if (const auto program = Remembered((process / "exe").str());
        !program && program.error().os_error == ENOENT)
      return;
    std::string holder;
    const auto add = [&](const AbsolutePath& link, std::string_view how) {
      auto answer = Remembered(link.str());
      // A filesystem that has died fails every time, and takes no more writes.
      if (!answer && LeavesGap(answer.error(), pid)) {
        const int first = answer.error().os_error;
        answer = Remembered(link.str());
        if (!answer &&
            (first == EIO || first == ENOTCONN || first == ESTALE || first == ECONNABORTED))
          return;
      }
      if (!answer) {
        OrGap(answer);
        return;
      }
      if (S_ISSOCK(answer->stx_mode)) return;
      if (holder.empty()) holder = fmt::format("process {} ({})", pid, CommandOf(pid));
      OpenFile& file = files_.found.emplace_back(pid, holder, how, FilesystemOf(*answer),
                                                 static_cast<int>(answer->stx_mnt_id));
      file.inode = answer->stx_ino;
      file.link = link.str();
      file.files_id = IdOf(file);
      if (!S_ISBLK(answer->stx_mode)) return;
      file.block_device = makedev(answer->stx_rdev_major, answer->stx_rdev_minor);
      file.how = "has the device open";
    };
    add(process / "cwd", "has its working directory there");
    add(process / "root", "has its root directory there");
    add(process / "exe", "runs a program from there");
    for (const std::string& fd : OrGap(SystemDisk().List(process / "fd"))) {
      add(process / "fd" / fd, "has a file or directory open there");
    }
    for (const std::string& range : MappedRanges(Text(process / "maps"))) {
      add(process / "map_files" / range, "has a file from there mapped into memory");
    }
  }

  std::uint64_t IdOf(const OpenFile& file) {
    if (major(file.filesystem) != 0) return 0;
    if (const auto known = files_ids_.find(file.filesystem); known != files_ids_.end())
      return known->second;
    const auto id = FilesIdOf(file.link);
    if (id) files_ids_.emplace(file.filesystem, *id);
    return OrGap(id);
  }

  // Asking a loop device for its file's inode would enter that file's filesystem.
  void AddKernelsFile(std::string holder, std::string_view how, std::string_view name) {
    const auto path = AbsolutePath::Parse(name);
    if (!path) return;
    files_.found.push_back({.holder = std::move(holder), .how = how, .path = *path});
    if (name.starts_with("/dev/")) files_.found.back().block_device = OrGap(BlockDeviceAt(*path));
  }

  OpenFiles files_;
  std::map<dev_t, std::uint64_t> files_ids_;
  pid_t pid_ = 0;  // Whose files are being read, if a process's.
};

}  // namespace

OpenFiles ReadOpenFiles() { return OpenFileCollector().Collect(); }

Result<bool> OpenFileLiesIn(const OpenFile& file, const AbsolutePath& directory) {
  CSI_TRY(CheckReachable(directory / "*"));
  const struct statx top = CSI_TRY(Remembered(directory.str()));
  if (FilesystemOf(top) != file.filesystem && file.files_id == 0) {
    return Retry("another mount covers {}", directory);
  }
  const auto name = CSI_TRY(SystemDisk().ReadLink(AbsolutePath() / file.link.substr(1)));
  if (!name || !name->starts_with('/')) return false;
  // Its name begins at the top of whatever was unmounted, which may have been above the directory.
  for (std::size_t start = 0; start != std::string::npos; start = name->find('/', start + 1)) {
    const auto same = Remembered(directory.str() + name->substr(start));
    if (same && same->stx_ino == file.inode && FilesystemOf(*same) == file.filesystem) return true;
    if (!same && same.error().os_error != ENOENT && same.error().os_error != ENOTDIR &&
        same.error().os_error != ENAMETOOLONG)
      return same.error();
  }
  return top.stx_ino == file.inode && FilesystemOf(top) == file.filesystem;
}

}  // namespace csi_shim
