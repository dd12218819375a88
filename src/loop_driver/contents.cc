#include "loop_driver/contents.h"

#include "base/log.h"
#include "base/units.h"
#include "loop_driver/filesystem.h"
#include "os/device_content.h"
#include "os/mount_operations.h"

namespace csi_shim::loop {
namespace {

// The type of the filesystem on `device`, which is made if the volume is certainly new.
Result<std::string> FindOrMakeFilesystem(const Volume& volume, const Description& description,
                                         const LoopDevice& device, const std::string& wanted) {
  // The mkfs of a driver that was killed can still be at work.
  if (!description.has_data && IsClaimed(device)) {
    return Retry("another program is using {}", device.path);
  }
  const DeviceContent content = CSI_TRY(ProbeDeviceContent(device.path.str()));
  if (content.kind != DeviceContent::Kind::kBlank) {
    if (wanted.empty() ? IsSupportedFilesystem(content.type) : content.type == wanted) {
      return content.type;
    }
    return Refused("volume {} holds {}, not {}", volume.name(), content.type,
                   wanted.empty() ? "ext4 or xfs" : wanted);
  }
  if (description.has_data) {
    return Refused("volume {} has been used and shows no filesystem, so it is not formatted",
                   volume.name())
        .WithHint("use it as a raw block device, repair it, or delete it");
  }
  std::string type = wanted.empty() ? description.fs_type : wanted;
  if (type.empty()) type = kDefaultFilesystem;
  if (description.bytes < SmallestSizeFor(type)) {
    return Refused("volume {} is too small for {}", volume.name(), type)
        .WithHint(fmt::format("expand it to {}", FormatSize(SmallestSizeFor(type))));
  }
  CSI_TRY(MakeFilesystem(type, device.path));
  return type;
}

Result<void> MarkGrown(const Volume& volume) {
  Description description = CSI_TRY(volume.ReadDescription());
  description.must_grow = false;
  return volume.Write(description);
}

// A filesystem that stays small is no reason to keep people from their data.
void NoteGrowth(const Volume& volume, Result<void> grown) {
  if (grown) grown = MarkGrown(volume);
  if (!grown) {
    Log(LogLevel::kWarning, "growing volume {}: {}", volume.name(), Describe(grown.error()));
  }
}

}  // namespace

Result<void> HandOutRaw(const Volume& volume) {
  Description description = CSI_TRY(volume.ReadDescription());
  if (description.has_data) return {};
  description.has_data = true;
  return volume.Write(description);
}

Result<void> MountContents(const Presence& presence, const AbsolutePath& staging,
                           const Access& access) {
  const Volume& volume = presence.volume();
  const LoopDevice device = CSI_TRY(presence.Device());
  Description description = CSI_TRY(volume.ReadDescription());
  const std::string type =
      CSI_TRY(FindOrMakeFilesystem(volume, description, device, access.fs_type));
  if (!description.has_data || description.fs_type != type) {
    description.has_data = true;
    description.fs_type = type;
    CSI_TRY(volume.Write(description));
  }

  const bool grows = description.must_grow && !access.mounts_read_only;
  const bool grows_first = grows && GrowsUnmounted(type) && !IsClaimed(device);
  if (grows_first) NoteGrowth(volume, GrowUnmounted(device.path));
  CSI_TRY(MountFilesystem(device.path.str(), staging, type, access.mount_flags));
  if (grows && !grows_first) NoteGrowth(volume, GrowMounted(type, device.path, staging));
  return {};
}

Result<void> GrowContents(const Presence& presence, const MountEntry& mount) {
  const Volume& volume = presence.volume();
  if (!CSI_TRY(volume.ReadDescription()).must_grow) return {};
  const LoopDevice device = CSI_TRY(presence.Device());
  if (auto grown = GrowMounted(mount.fs_type, device.path, mount.mount_point); !grown) {
    return Refused(
        "the {} of volume {} cannot grow while it is mounted, so it grows at the next "
        "stage ({})",
        mount.fs_type, volume.name(), grown.error().message);
  }
  return MarkGrown(volume);
}

}  // namespace csi_shim::loop
