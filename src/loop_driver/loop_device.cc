#include "loop_driver/loop_device.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <climits>
#include <mutex>
#include <optional>
#include <thread>
#include <tuple>

#include "base/log.h"
#include "base/text.h"
#include "base/time.h"
#include "base/unique_fd.h"
#include "kernel_view/holders.h"
#include "loop_driver/spare_devices.h"
#include "os/descriptor_io.h"
#include "os/system_disk.h"

namespace csi_shim::loop {
namespace {

constexpr const char* kLoopControl = "/dev/loop-control";

int IndexOf(const AbsolutePath& device) {
  return ParseInteger<int>(device.Name().substr(std::string_view("loop").size())).value_or(0);
}

AbsolutePath SysfsOf(const AbsolutePath& device) {
  return AbsolutePath() / "sys/block" / device.Name();
}

// A container's /dev has only the devices that there were at its start.
Result<void> MakeDeviceFileIfMissing(const AbsolutePath& device) {
  if (access(device.c_str(), F_OK) == 0) return {};
  const std::string text = CSI_TRY(ReadFile((SysfsOf(device) / "dev").str(), 4096));
  const auto numbers = Split(Trim(text), ':');
  const dev_t number = makedev(ParseInteger<unsigned>(numbers.front()).value_or(0),
                               ParseInteger<unsigned>(numbers.back()).value_or(0));
  if (mknod(device.c_str(), S_IFBLK | 0600, number) == 0 || errno == EEXIST) return {};
  return OsError("creating", device.str());
}

void RefuseDiscards(const LoopDevice& device) {
  if (IndexOf(device.path) < kFirstReservedIndex) return;
  const AbsolutePath limit = SysfsOf(device.path) / "queue/discard_max_bytes";
  if (const auto now = ReadFile(limit.str(), 4096); now && Trim(*now) == "0") return;
  const UniqueFd file(open(limit.c_str(), O_WRONLY | O_CLOEXEC));
  const Result<void> written =
      file ? WriteAll(file.get(), "0", limit.str()) : OsError("opening", limit.str());
  if (!written) {
    Log(LogLevel::kWarning, "a trim of {} gives its room away: {}", device.path,
        written.error().message);
  }
}

// While it is open, the device cannot be given to another file.
struct HeldDevice {
  UniqueFd fd;
  loop_info64 status = {};
  dev_t number = 0;
};

// Nothing unless `device` is backed by `file` right now.
Result<std::optional<HeldDevice>> Hold(const AbsolutePath& device, const AbsolutePath& file) {
  struct stat backing = {};
  if (stat(file.c_str(), &backing) != 0) return OsError("looking at", file.str());
  std::ignore = MakeDeviceFileIfMissing(device);
  HeldDevice held{.fd = UniqueFd(open(device.c_str(), O_RDONLY | O_CLOEXEC))};
  struct stat node = {};
  if (!held.fd || ioctl(held.fd.get(), LOOP_GET_STATUS64, &held.status) != 0 ||
      fstat(held.fd.get(), &node) != 0) {
    if (errno == ENXIO || (errno == ENOENT && access(SysfsOf(device).c_str(), F_OK) != 0))
      return std::nullopt;
    return OsError("asking about", device.str());
  }
  if (held.status.lo_device != backing.st_dev || held.status.lo_inode != backing.st_ino) {
    return std::nullopt;
  }
  held.number = node.st_rdev;
  return held;
}

// The kernel puts off detaching a device that is open. Whether the device is still there.
Result<bool> CancelPendingDetach(const LoopDevice& device, const AbsolutePath& file) {
  auto held = CSI_TRY(Hold(device.path, file));
  if (!held) return false;
  if ((held->status.lo_flags & LO_FLAGS_AUTOCLEAR) == 0) return true;
  held->status.lo_flags &= ~LO_FLAGS_AUTOCLEAR;
  if (ioctl(held->fd.get(), LOOP_SET_STATUS64, &held->status) != 0) {
    return OsError("keeping", device.path.str());
  }
  return true;
}

// The first number that has no file, and no bind of its device file.
Result<AbsolutePath> FindFreeDevice(const MountTable& mounts, const UniqueFd& control,
                                    LoopMode mode) {
  int first =
      mode == LoopMode::kReserved ? kFirstReservedIndex : ioctl(control.get(), LOOP_CTL_GET_FREE);
  if (first < 0) return OsError("finding", "a free loop device");
  if (mode != LoopMode::kReserved && first >= kFirstReservedIndex) first = 0;
  for (int index = first;; ++index) {
    AbsolutePath path = AbsolutePath() / fmt::format("dev/loop{}", index);
    if (access((SysfsOf(path) / "loop").c_str(), F_OK) == 0 ||
        !CSI_TRY(BindsOf(mounts, path)).empty())
      continue;
    if (ioctl(control.get(), LOOP_CTL_ADD, index) < 0 && errno != EEXIST) {
      return OsError("adding", "a loop device");
    }
    // It fails for a device that is being removed.
    const auto made = MakeDeviceFileIfMissing(path);
    if (made) return path;
    if (made.error().os_error != ENOENT && made.error().os_error != ENODEV) return made.error();
  }
}

Result<LoopDevice> AttachFreeDevice(const MountTable& mounts, const AbsolutePath& file,
                                    LoopMode mode) {
  const bool read_only = mode == LoopMode::kReadOnly;
  const int access = (read_only ? O_RDONLY : O_RDWR) | O_CLOEXEC;
  const UniqueFd backing(open(file.c_str(), access | O_NOFOLLOW));
  if (!backing) return OsError("opening", file.str());
  const UniqueFd control(open(kLoopControl, O_RDWR | O_CLOEXEC));
  if (!control) return OsError("opening", kLoopControl);
  loop_config config = {.fd = static_cast<__u32>(backing.get())};
  if (read_only) config.info.lo_flags = LO_FLAGS_READ_ONLY;

  // Others race for the same free device, and each round has a winner.
  constexpr int kAttempts = 2000;
  static std::mutex own_turn;
  const std::lock_guard turn(own_turn);
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const AbsolutePath path = CSI_TRY(FindFreeDevice(mounts, control, mode));
    const UniqueFd device(open(path.c_str(), access));
    struct stat node = {};
    if (device && fstat(device.get(), &node) == 0 &&
        ioctl(device.get(), LOOP_CONFIGURE, &config) == 0) {
      return LoopDevice{path, node.st_rdev, read_only};
    }
    if (errno != EBUSY && errno != ENXIO && errno != ENOENT)
      return OsError("setting up", path.str());
    std::this_thread::sleep_for(Duration(1));
  }
  return Retry("every free loop device was taken by someone else first");
}

}  // namespace

bool CanUseLoopDevices() {
  // Only the first user namespace, which maps every id, may mount ext4 and xfs.
  const auto ids = ReadFile("/proc/self/uid_map", 4096);
  if (ids && !Trim(*ids).ends_with(" 4294967295")) return false;
  return static_cast<bool>(UniqueFd(open(kLoopControl, O_RDWR | O_CLOEXEC)));
}

Result<std::vector<LoopTable::Row>> LoopTable::Scan() {
  const AbsolutePath disks = AbsolutePath() / "sys/block";
  const auto names = CSI_TRY(SystemDisk().List(disks));
  if (names.empty()) return Failed("{} lists no devices", disks).WithHint("mount sysfs");
  std::vector<Row> rows;
  for (const std::string& name : names) {
    if (!name.starts_with("loop")) continue;
    const auto file = ReadFile((disks / name / "loop/backing_file").str(), PATH_MAX + 1);
    if (file) {
      rows.push_back({AbsolutePath() / "dev" / name, std::string(Trim(*file))});
    } else if (file.error().os_error != ENOENT && file.error().os_error != ENODEV) {
      return file.error();
    }
  }
  return rows;
}

Result<std::vector<LoopDevice>> LoopTable::BackedBy(const AbsolutePath& file) {
  if (!rows_) rows_ = CSI_TRY(Scan());
  // Each mount namespace may spell the start of the path differently, so the inode decides. The end
  // only spares opening other people's devices.
  const std::string ending = fmt::format("/{}/{}", file.Parent().Name(), file.Name());
  std::vector<LoopDevice> devices;
  for (const Row& row : *rows_) {
    if (!row.backing_file.ends_with(ending)) continue;
    if (const auto held = CSI_TRY(Hold(row.device, file))) {
      devices.push_back(
          {row.device, held->number, (held->status.lo_flags & LO_FLAGS_READ_ONLY) != 0});
    }
  }
  return devices;
}

Result<LoopDevice> AttachLoopDevice(const MountTable& mounts, const AbsolutePath& file,
                                    LoopMode mode) {
  std::optional<LoopDevice> found;
  for (const LoopDevice& device : CSI_TRY(LoopTable().BackedBy(file))) {
    if (device.read_only == (mode == LoopMode::kReadOnly) &&
        CSI_TRY(CancelPendingDetach(device, file)))
      found = device;
  }
  if (!found) found = CSI_TRY(AttachFreeDevice(mounts, file, mode));
  if (mode == LoopMode::kReserved) RefuseDiscards(*found);
  return *found;
}

Result<UniqueFd> PinLoopDevice(const LoopDevice& device, const AbsolutePath& file) {
  auto held = CSI_TRY(Hold(device.path, file));
  if (!held) return Retry("{} was detached just now", device.path);
  return std::move(held->fd);
}

Result<std::vector<std::string>> BindsOf(const MountTable& mounts, const AbsolutePath& device) {
  // Some containers get every device file that way, under its own name.
  return FindMounts(mounts, [&, file = AbsolutePath() / device.Name()](const MountEntry& mount) {
    return mount.root == file && mount.mount_point != device;
  });
}

Result<void> DetachLoopDevice(const LoopDevice& device, const AbsolutePath& file) {
  if (const auto held = CSI_TRY(Hold(device.path, file))) {
    if (CSI_TRY(IsOpenExclusively(device))) {
      return Refused("{} is still mounted, here or in another mount namespace", device.path);
    }
    if (ioctl(held->fd.get(), LOOP_CLR_FD) != 0) return OsError("detaching", device.path.str());
  }
  // udev and other lookers keep a device open for a moment.
  constexpr Duration kLongestPause{1024};
  for (Duration pause{1}; pause <= kLongestPause; pause *= 2) {
    if (!CSI_TRY(Hold(device.path, file))) {
      if (IndexOf(device.path) >= kFirstReservedIndex) RemoveSpareDevicesSoon();
      return {};
    }
    std::this_thread::sleep_for(pause);
  }
  if (!CSI_TRY(CancelPendingDetach(device, file))) return {};
  return Refused("{} is still open in some process", device.path);
}

Result<void> DropCache(const LoopDevice& device) {
  const UniqueFd fd(open(device.path.c_str(), O_RDONLY | O_CLOEXEC));
  return fd && ioctl(fd.get(), BLKFLSBUF) == 0 ? Result<void>()
                                               : OsError("flushing", device.path.str());
}

Result<void> RefreshCapacity(const LoopDevice& device, const AbsolutePath& file) {
  const auto held = CSI_TRY(Hold(device.path, file));
  if (held && ioctl(held->fd.get(), LOOP_SET_CAPACITY) != 0) {
    return OsError("resizing", device.path.str());
  }
  return {};
}

Result<bool> IsOpenExclusively(const LoopDevice& device) {
  const UniqueFd fd(open(device.path.c_str(), O_RDONLY | O_EXCL | O_CLOEXEC));
  if (fd || errno == EBUSY) return !fd;
  return OsError("opening", device.path.str());
}

}  // namespace csi_shim::loop
