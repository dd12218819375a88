#include "flex/adapter.h"

#include "base/log.h"
#include "flex/filesystem.h"
#include "flex/options.h"
#include "os/bind_release.h"
#include "os/system_disk.h"

namespace csi_shim::flex {
namespace {

constexpr const char* kDeviceKey = "device";
constexpr mode_t kMountPointMode = 0750;

std::string AttachedDevice(const VolumeRequest& request) {
  const auto found = request.publish_context.find(kDeviceKey);
  return found == request.publish_context.end() ? "" : found->second;
}

}  // namespace

std::string Adapter::endpoint() const { return executable_->installation().Executable().str(); }

DriverTraits Adapter::traits() const {
  const Capabilities& capabilities = executable_->capabilities();
  // The driver is told the group even when it leaves the files to us, so Publish does the walk.
  return {.stages = capabilities.attach,
          .reports_stats = capabilities.supports_metrics,
          .expands = capabilities.requires_fs_resize,
          .applies_group = true};
}

Result<void> Adapter::CheckSupports(const VolumeId& volume, const VolumeOptions& options) const {
  return CheckSupported(volume, options);
}

// Drivers count on never being asked to mount over a mount, here and in Mount.
Result<void> Adapter::Stage(const VolumeRequest& request, const AbsolutePath& staging,
                            const Call& call) {
  if (CSI_TRY(machine_.mounts.Find(staging))) return {};
  const std::string options = OptionsJson(request);
  std::string device = AttachedDevice(request);
  if (const auto reply = CSI_TRY(executable_->Run({"waitforattach", device, options}, call))) {
    device = reply->device;
  }
  CSI_TRY(SystemDisk().MakeDirectory(staging, kMountPointMode));
  const auto reply =
      CSI_TRY(executable_->Run({"mountdevice", staging.str(), device, options}, call));
  if (reply || device.empty()) return {};
  return MountDevice(device, staging, request.fs_type, IsReadOnly(request), call);
}

Result<void> Adapter::Unstage(const VolumeId& /*volume*/, const AbsolutePath& staging,
                              const Call& call) {
  if (CSI_TRY(machine_.mounts.AtOrUnder(staging)).empty()) return {};
  return Unmount("unmountdevice", staging, call);
}

Result<void> Adapter::Publish(const VolumeRequest& request, const VolumePaths& target,
                              const Call& call) {
  CSI_TRY(Mount(request, target, call));
  if (!request.mount_group || !executable_->capabilities().fs_group || IsReadOnly(request)) {
    return {};
  }
  const auto mount = CSI_TRY(machine_.mounts.Find(target.path));
  if (!mount || mount->read_only) return {};
  const std::string refusals =
      CSI_TRY(machine_.host.GiveToGroup(target.path, *request.mount_group, call));
  if (!refusals.empty()) Log(LogLevel::kWarning, "{}", refusals);
  return {};
}

Result<void> Adapter::Mount(const VolumeRequest& request, const VolumePaths& target,
                            const Call& call) {
  if (CSI_TRY(machine_.mounts.Find(target.path))) return {};
  CSI_TRY(SystemDisk().MakeDirectory(target.path, kMountPointMode));
  if (CSI_TRY(executable_->Run({"mount", target.path.str(), MountOptionsJson(request)}, call))) {
    return {};
  }
  // A bind of the bare staging directory would send the workload's writes to the host's own disk.
  if (!target.staging || !CSI_TRY(machine_.mounts.Find(*target.staging))) {
    return Failed(
        "the driver does not support mount, and has no device mounted that we could bind");
  }
  return BindDirectory(*target.staging, target.path, IsReadOnly(request), call);
}

Result<void> Adapter::Unpublish(const VolumeId& /*volume*/, const AbsolutePath& target,
                                const Call& call) {
  // A broken mount cannot be looked at, and must still reach the driver.
  const auto kind = SystemDisk().KindOf(target);
  if (kind && *kind == FileKind::kMissing) return {};
  return Unmount("unmount", target, call);
}

Result<void> Adapter::Unmount(const std::string& command, const AbsolutePath& path,
                              const Call& call) {
  if (CSI_TRY(executable_->Run({command, path.str()}, call))) return {};
  return CSI_TRY(machine_.mounts.Find(path)) ? UnmountInChild(path, call) : Result<void>();
}

Result<VolumeStats> Adapter::Stats(const VolumeId& /*volume*/, const VolumePaths& where,
                                   const Call& call) {
  return MeasureFilesystem(where.path, call);
}

Result<NodeInfo> Adapter::ThisNode(const Call& /*call*/) {
  return NodeInfo{.id = machine_.node_name};
}

Result<StringMap> Adapter::Attach(const VolumeRequest& request, const std::string& node_id,
                                  const Call& call) {
  const std::string options = OptionsJson(request);
  // Kubelet ignores the name, but drivers use this call to reject options.
  CSI_TRY(executable_->Run({"getvolumename", options}, call));
  const auto reply = CSI_TRY(executable_->Run({"attach", options, node_id}, call));
  if (!reply || reply->device.empty()) return StringMap();
  return StringMap{{kDeviceKey, reply->device}};
}

Result<void> Adapter::Detach(const VolumeId& volume, const std::string& node_id,
                             const Secrets& /*secrets*/, const Call& call) {
  CSI_TRY(executable_->Run({"detach", volume.handle, node_id}, call));
  return {};
}

Result<std::map<std::string, bool>> Adapter::AreAttached(const std::vector<VolumeRequest>& volumes,
                                                         const std::string& node_id,
                                                         const Call& call) {
  const Call each = AtMost(call, std::chrono::seconds(30));
  std::map<std::string, bool> verdicts;
  std::optional<Error> failure;
  for (const VolumeRequest& request : volumes) {
    if (call.stop.stop_requested() || DeadlineOf(call) <= std::chrono::steady_clock::now()) break;
    const auto reply = executable_->Run({"isattached", OptionsJson(request), node_id}, each);
    if (reply && *reply) verdicts[request.volume.handle] = (*reply)->attached;
    if (!reply && !failure) failure = reply.error();
  }
  if (verdicts.empty() && failure) return *failure;
  return verdicts;
}

Result<NewVolume> Adapter::Create(const VolumeRequest& /*request*/,
                                  const StorageRequest& /*storage*/, const Call& /*call*/) {
  return Usage("FlexVolume drivers do not create volumes").WithHint("mount it without creating it");
}

Result<void> Adapter::Delete(const VolumeId& /*volume*/, const Secrets& /*secrets*/,
                             const Call& /*call*/) {
  return Usage("FlexVolume drivers do not delete volumes");
}

Result<std::optional<Growth>> Adapter::ExpandStorage(const VolumeRequest& request,
                                                     std::int64_t bytes, const Call& call) {
  const AbsolutePath staging = machine_.layout.StagingPath(CSI_TRY(VolumeKey::Of(request.volume)));
  const std::int64_t old_bytes = CSI_TRY(SizeAt(staging, call));
  const auto reply = CSI_TRY(executable_->Run({"expandvolume", OptionsJson(request), staging.str(),
                                               std::to_string(bytes), std::to_string(old_bytes)},
                                              call));
  if (!reply) return std::nullopt;
  return Growth{bytes, executable_->capabilities().requires_fs_resize};
}

Result<void> Adapter::ExpandFilesystem(const VolumeRequest& request, const VolumePaths& where,
                                       std::int64_t bytes, const Call& call) {
  const auto staged = where.staging ? CSI_TRY(machine_.mounts.Find(*where.staging)) : std::nullopt;
  const AbsolutePath& path = staged ? staged->mount_point : where.path;
  const auto mount = CSI_TRY(machine_.mounts.Find(path));
  if (!mount) return Failed("nothing is mounted at {}", path);
  const std::string device = staged ? staged->source : AttachedDevice(request);
  const std::int64_t old_bytes = CSI_TRY(SizeAt(path, call));
  const auto reply = CSI_TRY(executable_->Run({"expandfs", OptionsJson(request), device, path.str(),
                                               std::to_string(bytes), std::to_string(old_bytes)},
                                              call));
  if (reply) return {};
  // A bind of a subdirectory shows a filesystem that is not the volume's own.
  if (!mount->root.IsRoot()) return Failed("the driver does not support expandfs");
  return GrowToFillDevice(*mount, bytes, call);
}

Result<std::int64_t> Adapter::SizeAt(const AbsolutePath& path, const Call& call) const {
  if (!CSI_TRY(machine_.mounts.Find(path))) return 0;
  return CSI_TRY(MeasureFilesystem(path, call)).bytes.value().total;
}

}  // namespace csi_shim::flex
