#include "fakes/disk_driver.h"

#include <fcntl.h>
#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/mount.h>

#include <array>
#include <filesystem>
#include <tuple>

#include "loop_driver/loop_device.h"
#include "os/descriptor_io.h"
#include "support/command.h"

namespace csi_shim::test {
namespace {

Reply ReplyTo(int system_call, std::string_view action, const AbsolutePath& path) {
  return system_call == 0 ? Reply() : Reply{Code::kInternal, OsError(action, path.str()).message};
}

Reply UnmountTop(const AbsolutePath& path) {
  return LayersAt(path) == 0 ? Reply() : ReplyTo(umount2(path.c_str(), 0), "unmounting", path);
}

}  // namespace

DiskDriver::DiskDriver(const Sandbox& sandbox, const std::string& name, bool stages)
    : images_(sandbox / "images"),
      scripted_(sandbox / (name + ".sock"), images_,
                {.name = name, .mounts = false, .stages = stages}) {
  MakeDirectory(images_);
  for (const Rpc rpc :
       {Rpc::kAttach, Rpc::kDetach, Rpc::kStage, Rpc::kUnstage, Rpc::kPublish, Rpc::kUnpublish}) {
    scripted_.Always(rpc, Acting());
  }
}

Script DiskDriver::Acting() {
  return [this](const Turn& turn) {
    const Reply reply = Perform(turn.call);
    return reply.code == Code::kOk ? turn.act() : reply;
  };
}

void DiskDriver::Create(const std::string& volume, bool is_raw) const {
  const AbsolutePath image = ImageOf(volume);
  WriteText(image, is_raw ? volume : "");
  std::filesystem::resize_file(image.str(), 16 << 20);
  if (is_raw) return AwaitTurnAtLoopNumbers();
  const AbsolutePath content = images_ / (volume + ".content");
  WriteText(content / kCanary, volume);
  MustRun({"mkfs.ext4", "-q", "-d", content.str(), image.str()});
}

std::string DiskDriver::DeviceOf(const std::string& volume) const {
  const auto devices = Must(loop::LoopTable().BackedBy(ImageOf(volume)));
  return devices.empty() ? "" : devices.front().path.str();
}

void DiskDriver::DetachDevice(const std::string& volume) const {
  for (const loop::LoopDevice& device : Must(loop::LoopTable().BackedBy(ImageOf(volume)))) {
    // The pin keeps the number from passing to another test's file meanwhile.
    if (const auto pin = loop::PinLoopDevice(device, ImageOf(volume)))
      ioctl(pin->get(), LOOP_CLR_FD);
  }
}

Reply DiskDriver::Mount(const DriverCall& call, const AbsolutePath& path) {
  if (LayersAt(path) > 0) return {};
  if (!Exists(path)) call.block ? WriteText(path, "") : MakeDirectory(path);
  if (call.rpc == Rpc::kPublish && !call.block && scripted_.setup().stages) {
    return ReplyTo(mount(call.staging_path.c_str(), path.c_str(), nullptr, MS_BIND, nullptr),
                   "binding", path);
  }
  for (const loop::LoopDevice& device : Must(loop::LoopTable().BackedBy(ImageOf(call.volume)))) {
    const UniqueFd pin = Must(loop::PinLoopDevice(device, ImageOf(call.volume)));
    return ReplyTo(
        mount(device.path.c_str(), path.c_str(), "ext4", call.block ? MS_BIND : 0, nullptr),
        "mounting", path);
  }
  scripted_.SetAttached(call.volume, false);
  return {Code::kFailedPrecondition, "it is not attached"};
}

Reply DiskDriver::Perform(const DriverCall& call) {
  if (call.rpc == Rpc::kAttach && DeviceOf(call.volume).empty()) {
    MustRun({"losetup", "--find", ImageOf(call.volume).str()});
  }
  if (call.rpc == Rpc::kDetach) DetachDevice(call.volume);
  if (call.rpc == Rpc::kAttach || call.rpc == Rpc::kDetach) return {};

  const AbsolutePath path =
      Must(AbsolutePath::Parse(call.target_path.empty() ? call.staging_path : call.target_path));
  if (call.rpc == Rpc::kStage && call.block) return {};
  if (call.rpc == Rpc::kStage || call.rpc == Rpc::kPublish) return Mount(call, path);
  Reply reply = UnmountTop(path);
  if (call.rpc == Rpc::kUnpublish) std::ignore = std::remove(path.c_str());
  return reply;
}

std::string LabelAt(const AbsolutePath& path) {
  if (const auto canary = ReadFile((path / kCanary).str(), DiskDriver::kLabelSize)) return *canary;
  std::array<char, DiskDriver::kLabelSize + 1> label = {};
  const UniqueFd disk(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return read(disk.get(), label.data(), DiskDriver::kLabelSize) > 0 ? label.data() : "";
}

}  // namespace csi_shim::test
