#include "conformance/residue.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/text.h"
#include "model/mount_index.h"
#include "os/block_devices.h"
#include "os/descriptor_io.h"
#include "os/mount_info.h"
#include "os/processes.h"
#include "os/system_disk.h"

namespace csi_shim::conformance {
namespace {

// These are for /proc and /sys, where what has just gone is simply not there.
template <typename T>
T OrEmpty(Result<T> result) {
  return result ? *std::move(result) : T();
}

std::string KernelText(const AbsolutePath& file) {
  return std::string(Trim(OrEmpty(ReadFile(file.str(), 1 << 16))));
}

AbsolutePath AllDisks() { return AbsolutePath() / "sys/block"; }

}  // namespace

bool Mentions(std::string_view text, const std::set<std::string>& names) {
  return std::ranges::any_of(names,
                             [&](const std::string& name) { return text.find(name) != text.npos; });
}

std::uint64_t NewestDiskSequence() {
  std::uint64_t newest = 0;
  for (const std::string& disk : OrEmpty(SystemDisk().List(AllDisks())))
    newest = std::max(
        newest, ParseInteger<std::uint64_t>(KernelText(AllDisks() / disk / "diskseq")).value_or(0));
  return newest;
}

Census::Census(const MountTable& mounts, pid_t server, std::uint64_t last_old_disk)
    : server_(server), last_old_disk_(last_old_disk) {
  MountList all = OrEmpty(ReadMountInfo(fmt::format("/proc/{}/mountinfo", server)));
  if (const auto ours = mounts.All()) all.insert(all.begin(), (*ours)->begin(), (*ours)->end());
  for (const MountEntry& mount : all) {
    things_.emplace_back(fmt::format("{} is still mounted at {}", mount.fs_type, mount.mount_point),
                         fmt::format("{} {} {}", mount.mount_point, mount.source, mount.root));
  }
  for (const std::string& disk : OrEmpty(SystemDisk().List(AllDisks()))) {
    const std::string source = KernelText(AllDisks() / disk / "loop/backing_file") +
                               KernelText(AllDisks() / disk / "dm/name");
    // LVM doubles the dashes of a name.
    if (!source.empty())
      things_.emplace_back(fmt::format("/dev/{} is still there, for {}", disk, source),
                           ReplaceAll(source, "--", "-"));
  }
  for (const pid_t pid : OrEmpty(OtherProcesses()))
    things_.emplace_back(fmt::format("process {} ({}) still runs", pid, CommandOf(pid)),
                         Join(ArgumentsOf(pid), " "));
}

std::optional<std::string> Census::FindMountDeviceOrProcess(const Footprint::Traces& traces) const {
  for (const auto& [description, text] : things_) {
    if (Mentions(text, traces.names)) return description;
  }
  // One that was there before the run is of a pool, from which the driver only lends.
  for (const BlockDevice& disk : traces.disks) {
    const auto has_vanished = sysfs::HasVanished(disk);
    if (disk.sequence > last_old_disk_ && has_vanished && !*has_vanished)
      return fmt::format("/dev/{} is still there", KernelNameOf(disk.number));
  }
  return std::nullopt;
}

std::optional<std::string> Census::FindFile(const Footprint::Traces& traces) const {
  for (const AbsolutePath& file : traces.drivers_files) {
    struct stat status = {};
    if (lstat(fmt::format("/proc/{}/root{}", server_, file).c_str(), &status) == 0)
      return fmt::format("{} is still there", file);
  }
  return std::nullopt;
}

std::optional<ProcessUsage> UsageOf(pid_t pid) {
  const AbsolutePath process = AbsolutePath() / fmt::format("proc/{}", pid);
  const std::vector<std::string> threads = OrEmpty(SystemDisk().List(process / "task"));
  ProcessUsage usage = {.descriptors = std::ssize(OrEmpty(SystemDisk().List(process / "fd"))),
                        .threads = std::ssize(threads)};
  if (usage.descriptors == 0) return std::nullopt;
  for (const std::string& thread : threads) {
    const std::string children = KernelText(process / "task" / thread / "children");
    if (!children.empty()) usage.children += std::ssize(Split(children, ' '));
  }
  const std::string memory = KernelText(process / "statm");
  if (const auto pages = Split(memory, ' '); pages.size() > 1)
    usage.resident_bytes = ParseInteger<std::int64_t>(pages[1]).value_or(0) * sysconf(_SC_PAGESIZE);
  return usage;
}

}  // namespace csi_shim::conformance
