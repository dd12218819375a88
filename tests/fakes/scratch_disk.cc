#include "fakes/scratch_disk.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <filesystem>
#include <tuple>

#include "loop_driver/loop_device.h"
#include "os/kernel_mounts.h"
#include "support/command.h"

namespace csi_shim::test {

ScratchDisk::ScratchDisk(const Sandbox& sandbox, AbsolutePath path, const std::string& type,
                         std::int64_t mebibytes)
    : image_(sandbox / fmt::format("{}.image", path.Name())), path_(std::move(path)) {
  WriteText(image_, "");
  std::filesystem::resize_file(image_.str(), mebibytes << 20U);
  MustRun(Words{"mkfs." + type, "-q"} +
          (type == "ext4" ? Words{"-m", "0", "-b", "4096"} : Words()) + Words{image_.str()});
  MakeDirectory(path_);
  Mount();
}

void ScratchDisk::Mount() const {
  const auto device = Must(loop::AttachLoopDevice(KernelMounts(), image_, loop::LoopMode::kThin));
  MustRun({"mount", device.path.str(), path_.str()});
}

void ScratchDisk::Fill(std::int64_t bytes_left) const {
  const UniqueFd file(open((path_ / "ballast").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  off_t size = lseek(file.get(), 0, SEEK_END);
  // Blocks that were freed a moment ago come back only with the next commit.
  for (int pass = 0; pass < 2; ++pass) {
    for (off_t piece = 1 << 28; piece >= 4096; piece /= 2) {
      while (fallocate(file.get(), 0, size, piece) == 0) size += piece;
    }
    syncfs(file.get());
  }
  if (bytes_left > 0) std::ignore = ftruncate(file.get(), std::max<off_t>(size - bytes_left, 0));
  syncfs(file.get());
}

void ScratchDisk::MakeRoom() const {
  std::filesystem::remove((path_ / "ballast").str());
  MustRun({"sync", "--file-system", path_.str()});
}

void ScratchDisk::CutPower() const {
  constexpr unsigned long kShutDown = _IOR('X', 125, std::uint32_t);
  constexpr std::uint32_t kWithoutFlushing = 2;
  const UniqueFd top(open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  if (ioctl(top.get(), kShutDown, &kWithoutFlushing) != 0)
    throw std::runtime_error("cannot cut the power");
}

}  // namespace csi_shim::test
