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

void MustSucceed(const Reply& reply) {
  if (reply.code != Code::kOk) throw std::runtime_error(reply.message);
}

std::vector<loop::LoopDevice> LoopDevicesOf(const AbsolutePath& image) {
  if (!Exists(image)) return {};
  return Must(loop::LoopTable().BackedBy(image));
}

}  // namespace

DiskDriver::DiskDriver(const Sandbox& sandbox, const std::string& name, bool stages)
    : sandbox_(sandbox),
      images_(sandbox / "images"),
      scripted_(sandbox / (name + ".sock"), images_,
                {.name = name, .mounts = false, .stages = stages}) {
  MakeDirectory(images_);
  for (const Rpc rpc :
       {Rpc::kAttach, Rpc::kDetach, Rpc::kStage, Rpc::kUnstage, Rpc::kPublish, Rpc::kUnpublish}) {
    scripted_.Always(rpc, Acting());
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): a test that cannot clean up should stop loudly.
DiskDriver::~DiskDriver() {
  scripted_.Stop();
  DetachAll();
}

Script DiskDriver::Acting() {
  return [this](const Turn& turn) {
    const Reply reply = Perform(turn.call);
    return reply.code == Code::kOk ? turn.act() : reply;
  };
}

void DiskDriver::Create(const std::string& volume, const Storage& storage) {
  storages_[volume] = storage;
  for (int disk = 0; disk < storage.disks; ++disk) {
    WriteText(ImageOf(volume, disk), storage.is_raw ? volume : "");
    std::filesystem::resize_file(ImageOf(volume, disk).str(),
                                 std::uintmax_t{1} * storage.mebibytes << 20U);
  }
  if (storage.is_raw) return sandbox_.AwaitTurnAtLoopNumbers();
  const AbsolutePath scratch = images_ / "scratch";
  MakeDirectory(scratch);
  MustSucceed(Attach(volume));
  MustSucceed(RunScript(volume, storage.format, scratch));
  Inspect(volume, scratch, [&] { WriteText(scratch / kCanary, volume); });
}

AbsolutePath DiskDriver::ImageOf(const std::string& volume, int disk) const {
  return images_ / fmt::format("{}.{}", volume, disk);
}

std::string DiskDriver::DeviceOf(const std::string& volume) const {
  const auto devices = LoopDevicesOf(ImageOf(volume));
  return devices.empty() ? "" : devices.front().path.str();
}

void DiskDriver::DetachDevice(const std::string& volume) const {
  for (int disk = 0; disk < storages_.at(volume).disks; ++disk) {
    for (const loop::LoopDevice& device : LoopDevicesOf(ImageOf(volume, disk))) {
      // The pin keeps the number from passing to another test's file meanwhile.
      if (const auto pin = loop::PinLoopDevice(device, ImageOf(volume, disk)))
        ioctl(pin->get(), LOOP_CLR_FD);
    }
  }
}

void DiskDriver::AttachAs(const std::string& volume, const std::string& device) const {
  const Words attach = {"losetup", "--partscan", device, ImageOf(volume).str()};
  // Another test's disk may have the number in between.
  if (!Eventually([&] { return RunToEnd(attach).exit_code == 0; }, std::chrono::minutes(5)))
    throw std::runtime_error(device + " stays taken");
}

void DiskDriver::DetachAll() const {
  for (const auto& entry : storages_) Detach(entry.first);
}

void DiskDriver::Inspect(const std::string& volume, const AbsolutePath& path,
                         const std::function<void()>& look) const {
  MustSucceed(Attach(volume));
  MustSucceed(RunScript(volume, storages_.at(volume).mount, path));
  look();
  MustSucceed(UnmountTop(path));
  Detach(volume);
  // Another test's look at its loop devices puts their end off.
  if (!Eventually([&] {
        return LoopDevicesOf(ImageOf(volume)).empty() && LoopDevicesOf(ImageOf(volume, 1)).empty();
      })) {
    throw std::runtime_error(volume + " stays attached");
  }
}

Reply DiskDriver::RunScript(const std::string& volume, const std::string& script,
                            const AbsolutePath& path) const {
  if (script == "true") return {};
  Words variables = {"HANDLE=" + volume, fmt::format("ID={}-{}", images_.Parent().Name(), volume),
                     "SHARE=" + images_.str(), "DM_DISABLE_UDEV=1"};
  std::vector<UniqueFd> pins;
  for (int disk = 0; disk < storages_.at(volume).disks; ++disk) {
    const auto devices = LoopDevicesOf(ImageOf(volume, disk));
    if (devices.empty()) return {Code::kFailedPrecondition, "it is not attached"};
    pins.push_back(Must(loop::PinLoopDevice(devices.front(), ImageOf(volume, disk))));
    variables.push_back(fmt::format("DISK{}={}", disk == 0 ? "" : "2", devices.front().path));
  }
  const ProgramResult result = RunToEnd({"sh", "-ec", script, "sh", path.str()}, variables);
  return result.exit_code == 0 ? Reply() : Reply{Code::kInternal, script + ": " + result.err};
}

Reply DiskDriver::Attach(const std::string& volume) const {
  for (int disk = 0; disk < storages_.at(volume).disks; ++disk) {
    const AbsolutePath image = ImageOf(volume, disk);
    if (LoopDevicesOf(image).empty()) MustRun({"losetup", "--find", "--partscan", image.str()});
  }
  return RunScript(volume, storages_.at(volume).connect);
}

void DiskDriver::Detach(const std::string& volume) const {
  RunScript(volume, storages_.at(volume).disconnect);
  DetachDevice(volume);
}

Reply DiskDriver::Mount(const DriverCall& call, const AbsolutePath& path) {
  if (LayersAt(path) > 0) return {};
  if (!Exists(path)) call.block ? WriteText(path, "") : MakeDirectory(path);
  if (call.rpc == Rpc::kPublish && !call.block && scripted_.setup().stages) {
    return ReplyTo(mount(call.staging_path.c_str(), path.c_str(), nullptr, MS_BIND, nullptr),
                   "binding", path);
  }
  Reply reply = RunScript(call.volume, storages_.at(call.volume).mount, path);
  if (reply.code == Code::kFailedPrecondition) scripted_.SetAttached(call.volume, false);
  return reply;
}

Reply DiskDriver::Perform(const DriverCall& call) {
  if (call.rpc == Rpc::kAttach) return Attach(call.volume);
  if (call.rpc == Rpc::kDetach) {
    Detach(call.volume);
    return {};
  }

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
