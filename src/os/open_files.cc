#include "os/open_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <set>

#include "base/text.h"
#include "os/descriptor_io.h"
#include "os/processes.h"
#include "os/system_disk.h"
#include "os/system_host.h"

namespace csi_shim {
namespace {

std::vector<std::string> NamesIn(const AbsolutePath& directory) {
  auto names = SystemDisk().List(directory);
  return names ? std::move(*names) : std::vector<std::string>();
}

std::string TextOrNothing(const AbsolutePath& file) {
  constexpr std::size_t kLimit = 64 << 20;
  auto text = ReadFile(file.str(), kLimit);
  return text ? std::move(*text) : "";
}

// One entry of map_files for each file that the process has mapped.
std::vector<std::string> MappedRanges(const AbsolutePath& process) {
  std::vector<std::string> ranges;
  std::set<std::pair<std::string_view, std::string_view>> seen;
  const std::string maps = TextOrNothing(process / "maps");
  for (const std::string_view line : Split(maps, '\n')) {
    const auto fields = Split(line, ' ');  // Range, permissions, offset, device and inode.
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

void AddFilesOf(pid_t pid, std::vector<OpenFile>& files) {
  const AbsolutePath process = AbsolutePath() / fmt::format("proc/{}", pid);
  const std::string holder = fmt::format("process {} ({})", pid, CommandOf(pid));
  const auto add = [&](const AbsolutePath& link, std::string_view how) {
    // With an empty mask and no sync, the answer comes from the kernel's memory.
    struct statx status = {};
    if (statx(AT_FDCWD, link.c_str(), AT_STATX_DONT_SYNC, 0, &status) != 0) return;
    OpenFile& file = files.emplace_back(pid, holder, how);
    file.filesystem = makedev(status.stx_dev_major, status.stx_dev_minor);
    file.mount_id = static_cast<int>(status.stx_mnt_id);
    if (!S_ISBLK(status.stx_mode)) return;
    file.block_device = makedev(status.stx_rdev_major, status.stx_rdev_minor);
    file.how = "has the device open";
  };
  add(process / "cwd", "has its working directory there");
  add(process / "root", "has its root directory there");
  add(process / "exe", "runs a program from there");
  for (const std::string& fd : NamesIn(process / "fd")) {
    add(process / "fd" / fd, "has a file or directory open there");
  }
  for (const std::string& range : MappedRanges(process)) {
    add(process / "map_files" / range, "has a file from there mapped into memory");
  }
}

// Asking a loop device for its file's inode would enter that file's filesystem.
void AddKernelsFile(std::string holder, std::string_view how, std::string_view name,
                    std::vector<OpenFile>& files) {
  const auto path = AbsolutePath::Parse(name);
  if (!path) return;
  files.push_back({.holder = std::move(holder), .how = how, .path = *path});
  if (name.starts_with("/dev/")) files.back().block_device = BlockDeviceAt(path->str());
}

}  // namespace

std::vector<OpenFile> ListOpenFiles() {
  std::vector<OpenFile> files;
  if (const auto pids = OtherProcesses()) {
    for (const pid_t pid : *pids) AddFilesOf(pid, files);
  }
  const AbsolutePath disks = AbsolutePath() / "sys/block";
  for (const std::string& disk : NamesIn(disks)) {
    const std::string holder = "/dev/" + disk;
    if (disk.starts_with("loop")) {
      AddKernelsFile(holder, "is a loop device on a file there",
                     Trim(TextOrNothing(disks / disk / "loop/backing_file")), files);
      continue;
    }
    for (const std::string& lower : NamesIn(disks / disk / "slaves")) {
      AddKernelsFile(holder, "is stacked on the device", "/dev/" + lower, files);
    }
  }
  const std::string swaps = TextOrNothing(AbsolutePath() / "proc/swaps");
  for (const std::string_view line : Split(swaps, '\n')) {
    const std::string_view name = line.substr(0, line.find_first_of(" \t"));
    AddKernelsFile(fmt::format("the swap area {}", name), "is in use", name, files);
  }
  return files;
}

}  // namespace csi_shim
