#include "support/sandbox.h"

#include <fcntl.h>
#include <linux/loop.h>
#include <mntent.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/unique_fd.h"
#include "os/descriptor_io.h"
#include "os/resolve_path.h"
#include "os/system_disk.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

constexpr const char* kBootIdFile = "/proc/sys/kernel/random/boot_id";

void CheckSystemCall(int result, std::string_view action, const AbsolutePath& path) {
  if (result != 0) throw std::runtime_error(OsError(action, path.str()).message);
}

}  // namespace

Sandbox::Sandbox() {
  std::string name = std::filesystem::temp_directory_path() / "csi-shim-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot create " + name);
  path_ = Must(ResolvePath(name));
  MountTmpfs(path_, "mode=0755");
}

// NOLINTNEXTLINE(bugprone-exception-escape): a test that cannot clean up should stop loudly.
Sandbox::~Sandbox() {
  DetachLoopDevices();
  for (; reboots_ > 0; --reboots_) umount2(kBootIdFile, MNT_DETACH);
  while (umount2(path_.c_str(), MNT_DETACH) == 0) {
  }
  rmdir(path_.c_str());
}

std::vector<std::string> Sandbox::LoopDevices() const {
  std::vector<std::string> devices;
  for (const std::string& name : Must(SystemDisk().List(AbsolutePath() / "sys/block"))) {
    const auto file = ReadFile(fmt::format("/sys/block/{}/loop/backing_file", name), 8192);
    if (file && file->starts_with(path_.str() + "/")) devices.push_back("/dev/" + name);
  }
  return devices;
}

void Sandbox::DetachLoopDevices() const {
  // One that is still mounted goes with its last mount.
  for (const std::string& device : LoopDevices()) {
    const UniqueFd fd(open(device.c_str(), O_RDONLY | O_CLOEXEC));
    // Numbers are reused at once, so look again now that holding it open keeps it the same device.
    const auto still_ours = LoopDevices();
    if (std::ranges::count(still_ours, device) > 0) ioctl(fd.get(), LOOP_CLR_FD);
  }
}

void Sandbox::Reboot() {
  DetachLoopDevices();  // While those on an inner filesystem still show their files' paths.
  for (auto mounts = MountsUnder(path_); mounts.size() > 1; mounts = MountsUnder(path_)) {
    Unmount(Must(AbsolutePath::Parse(mounts.back())));
  }
  if (!Eventually([&] { return LoopDevices().empty(); })) {
    throw std::runtime_error("a loop device outlived the reboot");
  }
  const AbsolutePath boot_id = path_ / fmt::format("boot-id-{}", ++reboots_);
  WriteText(boot_id, fmt::format("00000000-0000-4000-8000-{:012}\n", reboots_));
  BindMount(boot_id, Must(AbsolutePath::Parse(kBootIdFile)));
}

void Sandbox::AwaitTurnAtLoopNumbers() const {
  static UniqueFd turn;
  if (turn) return;
  // Another test's look at a device puts its end off.
  if (!Eventually([&] { return LoopDevices().empty(); })) {
    throw std::runtime_error("take the turn at loop numbers before the first loop device");
  }
  const AbsolutePath control = AbsolutePath() / "dev/loop-control";
  turn = UniqueFd(open(control.c_str(), O_RDONLY | O_CLOEXEC));
  CheckSystemCall(flock(turn.get(), LOCK_EX), "locking", control);
}

void MakeDirectory(const AbsolutePath& path) { std::filesystem::create_directories(path.str()); }

void WriteText(const AbsolutePath& path, std::string_view content) {
  MakeDirectory(path.Parent());
  const UniqueFd fd(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644));
  CheckSystemCall(fd ? 0 : -1, "creating", path);
  Must(WriteAll(fd.get(), content, path.str()));
}

std::string ReadText(const AbsolutePath& path) { return Must(ReadFile(path.str(), SIZE_MAX)); }

bool Exists(const AbsolutePath& path) {
  const auto kind = SystemDisk().KindOf(path);
  return !kind || *kind != FileKind::kMissing;
}

std::vector<std::string> FilesUnder(const AbsolutePath& directory) {
  std::vector<std::string> files;
  for (const std::string& name : Must(SystemDisk().List(directory))) {
    if (Must(SystemDisk().KindOf(directory / name)) != FileKind::kDirectory) {
      files.push_back(name);
      continue;
    }
    for (const std::string& inner : FilesUnder(directory / name)) {
      files.push_back(fmt::format("{}/{}", name, inner));
    }
  }
  return files;
}

void BindMount(const AbsolutePath& source, const AbsolutePath& target, bool read_only) {
  if (!Exists(target)) {
    std::filesystem::is_directory(source.str()) ? MakeDirectory(target) : WriteText(target, "");
  }
  CheckSystemCall(mount(source.c_str(), target.c_str(), nullptr, MS_BIND, nullptr), "binding",
                  target);
  if (!read_only) return;
  CheckSystemCall(
      mount(nullptr, target.c_str(), nullptr, MS_BIND | MS_REMOUNT | MS_RDONLY, nullptr),
      "remounting", target);
}

void MountTmpfs(const AbsolutePath& target, const std::string& options) {
  if (!Exists(target)) MakeDirectory(target);
  CheckSystemCall(mount("tmpfs", target.c_str(), "tmpfs", 0, options.c_str()), "mounting", target);
}

void Unmount(const AbsolutePath& target) {
  CheckSystemCall(umount2(target.c_str(), MNT_DETACH), "unmounting", target);
}

std::vector<std::string> MountsUnder(const AbsolutePath& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> table(setmntent("/proc/self/mounts", "re"),
                                                    endmntent);
  std::vector<std::string> found;
  std::array<char, 32768> buffer;
  for (mntent entry{}; getmntent_r(table.get(), &entry, buffer.data(), buffer.size());) {
    const auto mount_point = AbsolutePath::Parse(entry.mnt_dir);
    if (mount_point && mount_point->IsAtOrUnder(path)) found.push_back(mount_point->str());
  }
  return found;
}

std::size_t LayersAt(const AbsolutePath& path) {
  return std::ranges::count(MountsUnder(path), path.str());
}

}  // namespace csi_shim::test
