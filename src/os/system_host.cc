#include "os/system_host.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/openat2.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <set>

#include "base/text.h"
#include "os/descriptor_io.h"
#include "os/group_walk.h"
#include "os/open_files.h"
#include "os/processes.h"
#include "os/system_disk.h"

namespace csi_shim {
namespace {

constexpr std::size_t kSysfsLimit = 4096;

std::string SysfsDirectoryOf(dev_t number) {
  return fmt::format("/sys/dev/block/{}:{}", major(number), minor(number));
}

bool HasSysfs() { return access("/sys/dev/block", F_OK) == 0; }

// Empty if it cannot be read.
std::string AttributeOf(dev_t number, std::string_view name) {
  const auto text = ReadFile(fmt::format("{}/{}", SysfsDirectoryOf(number), name), kSysfsLimit);
  return text ? std::string(Trim(*text)) : "";
}

// A loop or nbd device that was disconnected stays, with no size.
bool HasDisk(dev_t number) {
  const std::string size = AttributeOf(number, "size");
  return !size.empty() && size != "0";
}

std::uint64_t SequenceOf(dev_t number) {
  if (!HasDisk(number)) return 0;
  // A partition shares its disk's.
  for (const char* name : {"diskseq", "../diskseq"}) {
    if (const auto sequence = ParseInteger<std::uint64_t>(AttributeOf(number, name)))
      return *sequence;
  }
  return 1;  // Before Linux 5.15 all disks look alike.
}

std::optional<std::string> DeviceFileOf(dev_t number) {
  const auto facts = ReadFile(SysfsDirectoryOf(number) + "/uevent", kSysfsLimit);
  if (!facts) return std::nullopt;
  constexpr std::string_view kName = "DEVNAME=";
  for (const std::string_view line : Split(*facts, '\n')) {
    if (!line.starts_with(kName)) continue;
    std::string path = fmt::format("/dev/{}", line.substr(kName.size()));
    if (BlockDeviceAt(path) == number) return path;
  }
  return std::nullopt;
}

// The built-in driver runs in our process, and a FlexVolume driver in a child.
std::optional<pid_t> ProcessOf(std::string_view endpoint) {
  constexpr std::string_view kScheme = "unix://";
  if (!endpoint.starts_with(kScheme)) return getpid();
  const auto socket = AbsolutePath::Parse(endpoint.substr(kScheme.size()));
  return socket ? ListenerOf(*socket) : std::nullopt;
}

}  // namespace

std::optional<dev_t> BlockDeviceAt(const std::string& path) {
  struct statx status = {};
  if (statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC, STATX_TYPE, &status) != 0 ||
      !S_ISBLK(status.stx_mode)) {
    return std::nullopt;
  }
  return makedev(status.stx_rdev_major, status.stx_rdev_minor);
}

std::string KernelNameOf(dev_t number) {
  const auto link = SystemDisk().ReadLink(AbsolutePath() / SysfsDirectoryOf(number).substr(1));
  return link && *link ? (*link)->substr((*link)->rfind('/') + 1) : "";
}

Result<std::string> SystemHost::BootId() const {
  const std::string text = CSI_TRY(ReadFile("/proc/sys/kernel/random/boot_id", kSysfsLimit));
  return std::string(Trim(text));
}

std::optional<BlockDevice> SystemHost::DeviceOf(const MountEntry& mount) const {
  std::optional<dev_t> number = mount.device;
  // btrfs shows a made-up device number, and the real device as its source.
  if (major(mount.device) == 0) {
    number = mount.source.starts_with("/dev/") ? BlockDeviceAt(mount.source) : std::nullopt;
  }
  if (!number) return std::nullopt;
  return BlockDevice{*number, SequenceOf(*number)};
}

DeviceUse SystemHost::UseOf(const BlockDevice& device) const {
  if (!HasSysfs()) return DeviceUse::kUnknown;
  const auto has_vanished = [&] {
    return access(SysfsDirectoryOf(device.number).c_str(), F_OK) != 0 || HasVanished(device);
  };
  if (has_vanished()) return DeviceUse::kFree;
  const auto file = DeviceFileOf(device.number);
  if (!file) return DeviceUse::kUnknown;
  const UniqueFd fd(open(file->c_str(), O_RDONLY | O_EXCL | O_NONBLOCK | O_CLOEXEC));
  const int problem = errno;
  if (fd || problem == ENXIO || has_vanished()) return DeviceUse::kFree;
  return problem == EBUSY ? DeviceUse::kBusy : DeviceUse::kUnknown;
}

Result<std::optional<RawDevice>> SystemHost::DeviceAt(const AbsolutePath& path) const {
  const auto number = BlockDeviceAt(path.str());
  if (!number) return std::nullopt;
  const BlockDevice device = {*number, SequenceOf(*number)};
  // sysfs has BLKROGET's answer, and needs no open of a device that may not respond.
  if (HasSysfs()) return RawDevice{device, AttributeOf(*number, "ro") == "1"};
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  int read_only = 0;
  if (!fd || ioctl(fd.get(), BLKROGET, &read_only) != 0) return OsError("asking", path.str());
  return RawDevice{device, read_only != 0};
}

bool SystemHost::HasVanished(const BlockDevice& device) const {
  return device.sequence != 0 && SequenceOf(device.number) != device.sequence && HasSysfs();
}

std::string SystemHost::FaultOf(dev_t number) const {
  const std::string name = KernelNameOf(number);
  if (name.empty() || !HasDisk(number)) return HasSysfs() ? "its disk is gone" : "";
  const std::string state = AttributeOf(number, "device/state");  // SCSI's and NVMe's.
  if (state.ends_with("offline") || state == "dead") return "its disk is " + state;
  const auto errors = ReadFile(fmt::format("/sys/fs/ext4/{}/errors_count", name), kSysfsLimit);
  return errors && Trim(*errors) != "0" ? "its filesystem has met errors, and needs an fsck" : "";
}

std::vector<OpenFile> SystemHost::OpenFiles() const { return ListOpenFiles(); }

std::vector<NamespaceId> SystemHost::OuterNamespaces() const {
  std::set<NamespaceId> outer;
  for (const pid_t pid : Ancestors()) outer.insert(MountNamespaceOf(pid));
  outer.erase(0);
  outer.erase(MountNamespaceOf(getpid()));
  return {outer.begin(), outer.end()};
}

bool SystemHost::SharesOurNamespace(std::string_view endpoint) const {
  const auto pid = ProcessOf(endpoint);
  return pid && MountNamespaceOf(*pid) == MountNamespaceOf(getpid());
}

bool SystemHost::SeesAnother(std::string_view endpoint, const AbsolutePath& path) const {
  const auto pid = ProcessOf(endpoint);
  const UniqueFd root(pid ? open(fmt::format("/proc/{}/root", *pid).c_str(), O_PATH | O_CLOEXEC)
                          : -1);
  struct stat ours = {};
  if (!root || stat(path.c_str(), &ours) != 0) return false;
  open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT};
  const UniqueFd found(
      static_cast<int>(syscall(SYS_openat2, root.get(), path.c_str(), &how, sizeof how)));
  if (!found) return errno == ENOENT;
  struct stat theirs = {};
  return fstat(found.get(), &theirs) == 0 &&
         (theirs.st_dev != ours.st_dev || theirs.st_ino != ours.st_ino);
}

Result<std::vector<ProbeAnswer>> SystemHost::Probe(const std::vector<AbsolutePath>& mount_points,
                                                   const Call& call) const {
  return prober_.Probe(mount_points, call);
}

Result<std::string> SystemHost::GiveToGroup(const AbsolutePath& mount_point, gid_t group,
                                            const Call& call) {
  return GiveTreeToGroup(mount_point, group, call);
}

}  // namespace csi_shim
