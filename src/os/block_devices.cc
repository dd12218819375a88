#include "os/block_devices.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "base/unique_fd.h"
#include "os/descriptor_io.h"
#include "os/reachable.h"
#include "os/system_disk.h"

namespace csi_shim {
namespace {

AbsolutePath Sysfs(std::string_view relative) { return AbsolutePath() / "sys" / relative; }

AbsolutePath SysfsOf(dev_t number) {
  return Sysfs(fmt::format("dev/block/{}:{}", major(number), minor(number)));
}

// The last two are an entry's that is being removed.
bool IsAbsent(int os_error) {
  return os_error == ENOENT || os_error == ENOTDIR || os_error == ENODEV || os_error == ENXIO;
}

// Nothing if there is no such file. In sysfs no later entry gets the same number.
Result<std::optional<ino_t>> InodeOf(const AbsolutePath& path) {
  struct stat status = {};
  if (lstat(path.c_str(), &status) == 0) return status.st_ino;
  if (IsAbsent(errno)) return std::nullopt;
  return OsError("looking at", path.str());
}

Result<bool> HasSysfs() { return CSI_TRY(InodeOf(Sysfs("dev/block"))).has_value(); }

// Empty if there is no such attribute.
Result<std::string> Attribute(const AbsolutePath& file) {
  const auto text = ReadFile(file.str(), 4096);
  if (text) return std::string(Trim(*text));
  if (IsAbsent(text.error().os_error)) return std::string();
  return text.error();
}

// From MAJOR:MINOR.
std::optional<dev_t> ParseDeviceNumber(std::string_view text) {
  const auto numbers = Split(text, ':');
  const auto high = ParseInteger<unsigned>(numbers.front());
  const auto low = ParseInteger<unsigned>(numbers.back());
  return high && low ? std::optional(makedev(*high, *low)) : std::nullopt;
}

// Of a device's directory. Nothing if it is gone.
Result<std::optional<dev_t>> NumberOf(const AbsolutePath& directory) {
  return ParseDeviceNumber(CSI_TRY(Attribute(directory / "dev")));
}

Result<std::vector<dev_t>> DevicesListedIn(const AbsolutePath& directory) {
  std::vector<dev_t> numbers;
  for (const std::string& name : CSI_TRY(SystemDisk().List(directory))) {
    if (const auto number = CSI_TRY(NumberOf(directory / name))) numbers.push_back(*number);
  }
  return numbers;
}

// The whole disk of a partition, whose path the kernel resolves through the link.
AbsolutePath Above(dev_t number) { return SysfsOf(number) / ".."; }

// Zero with no disk. A loop or nbd device that was disconnected stays, with no size.
Result<std::uint64_t> SequenceOf(dev_t number) {
  const std::string size = CSI_TRY(Attribute(SysfsOf(number) / "size"));
  if (size.empty() || size == "0") return 0;
  // A partition shares its disk's.
  for (const AbsolutePath& directory : {SysfsOf(number), Above(number)}) {
    if (const auto sequence =
            ParseInteger<std::uint64_t>(CSI_TRY(Attribute(directory / "diskseq"))))
      return *sequence;
  }
  return 1;  // Before Linux 5.15 all disks look alike.
}

Result<std::string> NameOfDevice(dev_t number) {
  const std::string link = CSI_TRY(SystemDisk().ReadLink(SysfsOf(number))).value_or("");
  return link.substr(link.rfind('/') + 1);
}

Result<std::string> DeviceFileOf(dev_t number) {
  const std::string facts = CSI_TRY(Attribute(SysfsOf(number) / "uevent"));
  constexpr std::string_view kName = "DEVNAME=";
  for (const std::string_view line : Split(facts, '\n')) {
    if (!line.starts_with(kName)) continue;
    const AbsolutePath path = AbsolutePath() / "dev" / line.substr(kName.size());
    if (CSI_TRY(BlockDeviceAt(path)) == number) return path.str();
  }
  return Retry("/sys and /dev do not show block device {}:{}", major(number), minor(number));
}

// btrfs shows a made-up number, and one of its devices as its source.
Result<std::optional<dev_t>> SourceDeviceOf(const MountEntry& mount) {
  if (major(mount.device) != 0) return mount.device;
  const auto source = AbsolutePath::Parse(mount.source);
  if (!source || (mount.fs_type != "btrfs" && !mount.source.starts_with("/dev/")))
    return std::nullopt;
  return BlockDeviceAt(*source);
}

// Its directory in sysfs, which is named after its UUID.
Result<std::optional<AbsolutePath>> BtrfsOf(const MountEntry& mount) {
  const auto source = mount.fs_type == "btrfs" ? CSI_TRY(SourceDeviceOf(mount)) : std::nullopt;
  if (!source) return std::nullopt;
  const std::string name = CSI_TRY(NameOfDevice(*source));
  for (const std::string& uuid : CSI_TRY(SystemDisk().List(Sysfs("fs/btrfs")))) {
    AbsolutePath directory = Sysfs("fs/btrfs") / uuid;
    if (!name.empty() && CSI_TRY(InodeOf(directory / "devices" / name))) return directory;
  }
  return std::nullopt;
}

// FUSE and NFS have an entry here for as long as the filesystem lives.
AbsolutePath BackingDeviceInfoOf(dev_t filesystem) {
  return Sysfs(fmt::format("class/bdi/{}:{}", major(filesystem), minor(filesystem)));
}

}  // namespace

Result<std::optional<dev_t>> BlockDeviceAt(const AbsolutePath& path) {
  CSI_TRY(CheckReachable(path));
  struct statx status = {};
  // An empty mask keeps FUSE from refusing the question to other users.
  if (statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, 0, &status) == 0) {
    return S_ISBLK(status.stx_mode)
               ? std::optional(makedev(status.stx_rdev_major, status.stx_rdev_minor))
               : std::nullopt;
  }
  const int problem = errno;
  if (IsAbsent(problem) || problem == ELOOP) return std::nullopt;
  return OsError("looking at", path.str());
}

std::optional<dev_t> KnownBlockDeviceAt(const AbsolutePath& path) {
  const auto number = BlockDeviceAt(path);
  return number ? *number : std::nullopt;
}

Result<std::uint64_t> FilesIdOf(const std::string& path) {
  // A file handle comes from memory, so its shape tells these two from a filesystem that could
  // hang.
  constexpr int kBtrfsHandle = 0x4d;
  constexpr std::pair<int, unsigned> kTmpfsHandle = {1, 12};
  alignas(file_handle) std::array<char, sizeof(file_handle) + MAX_HANDLE_SZ> buffer = {};
  auto* handle = new (buffer.data()) file_handle{.handle_bytes = MAX_HANDLE_SZ};
  int mount_id = 0;
  if (name_to_handle_at(AT_FDCWD, path.c_str(), handle, &mount_id, AT_SYMLINK_FOLLOW) != 0) {
    if (errno != EOPNOTSUPP && errno != EOVERFLOW && errno != ENOSYS && errno != EPERM)
      return OsError("looking at", path);
    return 0;
  }
  const bool is_btrfs = handle->handle_type == kBtrfsHandle;
  if (!is_btrfs && std::pair(handle->handle_type, handle->handle_bytes) != kTmpfsHandle) return 0;
  struct statvfs space = {};
  if (statvfs(path.c_str(), &space) != 0) return OsError("looking at", path);
  // The upper half has the subvolume's number in it. The top bit keeps an id apart from any device.
  const std::uint64_t id = is_btrfs ? static_cast<std::uint32_t>(space.f_fsid) : space.f_fsid;
  return id == 0 ? 0 : id | (std::uint64_t{1} << 63U);
}

std::string KernelNameOf(dev_t number) {
  const auto name = NameOfDevice(number);
  return name ? *name : "";
}

namespace sysfs {

Result<std::vector<BlockDevice>> DisksOf(const MountEntry& mount) {
  std::vector<dev_t> numbers;
  if (const auto btrfs = CSI_TRY(BtrfsOf(mount))) {
    numbers = CSI_TRY(DevicesListedIn(*btrfs / "devices"));
  } else if (const auto source = CSI_TRY(SourceDeviceOf(mount))) {
    numbers = {*source};
  }
  std::vector<BlockDevice> disks;
  for (const dev_t number : numbers) {
    const std::uint64_t sequence = CSI_TRY(SequenceOf(number));
    disks.push_back({number, sequence});
  }
  return disks;
}

Result<FilesystemInstance> InstanceOf(const MountEntry& mount, const AbsolutePath& path) {
  if (major(mount.device) != 0) return FilesystemInstance();
  FilesystemInstance instance;
  if (mount.fs_type == "btrfs" || mount.fs_type == "tmpfs") {
    CSI_TRY(CheckReachable(path));
    const UniqueFd top(open(path.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
    struct statx status = {};
    if (!top || statx(top.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) != 0)
      return OsError("opening", path.str());
    // Otherwise another mount covers it.
    if (mount.fs_type == "btrfs" ||
        makedev(status.stx_dev_major, status.stx_dev_minor) == mount.device) {
      instance.files_id = CSI_TRY(FilesIdOf(fmt::format("/proc/self/fd/{}", top.get())));
    }
  }
  if (const auto btrfs = CSI_TRY(BtrfsOf(mount))) {
    instance.token = fmt::format("btrfs{}", CSI_TRY(InodeOf(*btrfs)).value_or(0));
  } else if (const auto inode = CSI_TRY(InodeOf(BackingDeviceInfoOf(mount.device)))) {
    instance.token = fmt::format("bdi{}", *inode);
  }
  return instance;
}

Result<Life> LifeOf(dev_t filesystem, std::string_view token) {
  const bool is_btrfs = token.starts_with("btrfs");
  if ((!is_btrfs && !token.starts_with("bdi")) || !CSI_TRY(HasSysfs())) return Life::kUnprovable;
  std::vector<AbsolutePath> entries = {BackingDeviceInfoOf(filesystem)};
  if (is_btrfs) {
    for (const std::string& uuid : CSI_TRY(SystemDisk().List(Sysfs("fs/btrfs"))))
      entries.push_back(Sysfs("fs/btrfs") / uuid);
  }
  for (const AbsolutePath& entry : entries) {
    if (fmt::format("{}{}", is_btrfs ? "btrfs" : "bdi", CSI_TRY(InodeOf(entry)).value_or(0)) ==
        token)
      return Life::kAlive;
  }
  return Life::kEnded;
}

Result<bool> HasVanished(const BlockDevice& device) {
  return device.sequence != 0 && CSI_TRY(SequenceOf(device.number)) != device.sequence &&
         CSI_TRY(HasSysfs());
}

Result<bool> IsOpenExclusively(const BlockDevice& device) {
  const auto is_gone = [&]() -> Result<bool> {
    return CSI_TRY(HasVanished(device)) ||
           (!CSI_TRY(InodeOf(SysfsOf(device.number))) && CSI_TRY(HasSysfs()));
  };
  if (CSI_TRY(is_gone())) return false;
  const auto file = DeviceFileOf(device.number);
  const UniqueFd fd(file ? open(file->c_str(), O_RDONLY | O_EXCL | O_NONBLOCK | O_CLOEXEC) : -1);
  const Error problem = file ? OsError("opening", *file) : file.error();
  if (fd || problem.os_error == ENXIO || CSI_TRY(is_gone())) return false;
  if (problem.os_error == EBUSY) return true;
  return problem;
}

Result<std::optional<RawDevice>> DeviceAt(const AbsolutePath& path) {
  const auto number = CSI_TRY(BlockDeviceAt(path));
  if (!number) return std::nullopt;
  const std::uint64_t sequence = CSI_TRY(SequenceOf(*number));
  // sysfs has BLKROGET's answer, and needs no open of a device that may not respond.
  if (CSI_TRY(HasSysfs())) {
    const bool read_only = CSI_TRY(Attribute(SysfsOf(*number) / "ro")) == "1";
    return RawDevice{{*number, sequence}, read_only, sequence == 0};
  }
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  int read_only = 0;
  if (!fd || ioctl(fd.get(), BLKROGET, &read_only) != 0) return OsError("asking", path.str());
  return RawDevice{{*number, sequence}, read_only != 0};
}

Result<std::vector<BlockDevice>> ListDisks() {
  std::vector<BlockDevice> disks;
  for (const std::string& name : CSI_TRY(SystemDisk().List(Sysfs("dev/block")))) {
    const dev_t number = ParseDeviceNumber(name).value_or(0);
    if (const std::uint64_t sequence = CSI_TRY(SequenceOf(number)))
      disks.push_back({number, sequence});
  }
  return disks;
}

Result<std::map<std::string, dev_t>> PartitionsOf(dev_t number) {
  std::map<std::string, dev_t> partitions;
  const std::string disk = CSI_TRY(NameOfDevice(number));
  for (const std::string& name : CSI_TRY(SystemDisk().List(SysfsOf(number)))) {
    if (!name.starts_with(disk)) continue;
    if (const auto partition = CSI_TRY(NumberOf(SysfsOf(number) / name)))
      partitions[name] = *partition;
  }
  return partitions;
}

Result<std::string> FaultOf(dev_t number) {
  if (CSI_TRY(SequenceOf(number)) == 0)
    return std::string(CSI_TRY(HasSysfs()) ? "its disk is gone" : "");
  const AbsolutePath directory = SysfsOf(number);
  const std::string state = CSI_TRY(Attribute(directory / "device/state"));  // SCSI's and NVMe's.
  if (state.ends_with("offline") || state == "dead") return "its disk is " + state;

  std::vector<dev_t> below = CSI_TRY(DevicesListedIn(directory / "slaves"));
  if (CSI_TRY(InodeOf(directory / "partition"))) {
    if (const auto disk = CSI_TRY(NumberOf(Above(number)))) below.push_back(*disk);
  }
  std::vector<std::string> faults;
  for (const dev_t lower : below) {
    if (std::string fault = CSI_TRY(FaultOf(lower)); !fault.empty())
      faults.push_back(std::move(fault));
  }
  // One path to a disk is enough.
  if (!faults.empty() && (faults.size() == below.size() ||
                          !CSI_TRY(Attribute(directory / "dm/uuid")).starts_with("mpath-"))) {
    return faults.front();
  }
  const std::string errors =
      CSI_TRY(Attribute(Sysfs("fs/ext4") / CSI_TRY(NameOfDevice(number)) / "errors_count"));
  return std::string(
      errors.empty() || errors == "0" ? "" : "its filesystem has met errors, and needs an fsck");
}

}  // namespace sysfs
}  // namespace csi_shim
