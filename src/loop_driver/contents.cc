#include "loop_driver/contents.h"

#include <linux/capability.h>
#include <sys/syscall.h>

#include <array>

#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "loop_driver/filesystem.h"
#include "loop_driver/image.h"
#include "os/block_devices.h"
#include "os/device_content.h"
#include "os/mount_operations.h"
#include "os/system_disk.h"

namespace csi_shim::loop {
namespace {

// The type of the filesystem on `device`, which is made if the volume is certainly new.
Result<std::string> FindOrMakeFilesystem(const Volume& volume, Description description,
                                         const LoopDevice& device, const std::string& wanted) {
  // The mkfs of a driver that was killed can still be at work.
  if (!description.has_data && CSI_TRY(IsOpenExclusively(device))) {
    return Retry("another program is using {}", device.path);
  }
  const DeviceContent content = description.is_half_formatted && !description.has_data
                                    ? DeviceContent{DeviceContent::Kind::kBlank}
                                    : CSI_TRY(ProbeDeviceContent(device.path.str()));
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
  description.is_half_formatted = true;
  CSI_TRY(volume.Write(description));
  CSI_TRY(MakeFilesystem(type, device.path));
  return type;
}

// A writer would spread the damage. One that is mounted elsewhere cannot be repaired.
Result<void> CheckFitToMount(const Volume& volume, const LoopDevice& device, bool is_for_writing) {
  Result<void> sound;
  if (!CSI_TRY(IsOpenExclusively(device))) {
    sound = RepairIfMarked(device.path);
  } else if (const std::string fault = CSI_TRY(sysfs::FaultOf(device.number)); !fault.empty()) {
    sound = Failed("{}, and is still mounted elsewhere", fault);
  }
  if (sound || !is_for_writing) return {};
  return Refused("volume {} failed its check, so it is not mounted for writing: {}", volume.name(),
                 sound.error().message)
      .WithHint("read it with the mount flag ro; or, while it is detached, run: e2fsck -f " +
                ShellQuoted(volume.storage().str()));
}

Result<void> MarkGrown(const Volume& volume) {
  Description description = CSI_TRY(volume.ReadDescription());
  description.must_grow = false;
  return volume.Write(description);
}

// A failed write of the new metadata would shut a mounted filesystem down.
Result<void> CheckRoomToGrow(const Volume& volume) {
  constexpr std::int64_t kBytesPerByteOfMetadata = 256;
  constexpr std::int64_t kLeastMetadata = 16 << 20;
  const std::int64_t unreserved = CSI_TRY(UnreservedBytes(volume.storage()));
  return CheckRoom(volume.storage(),
                   std::min(unreserved, kLeastMetadata + unreserved / kBytesPerByteOfMetadata));
}

// resize2fs keeps no journal, so the backup is one.
Result<void> GrowWithBackup(const Presence& presence, const LoopDevice& device) {
  const Volume& volume = presence.volume();
  CSI_TRY(CheckRoomToGrow(volume));
  CSI_TRY(SystemDisk().Sync(device.path));
  CSI_TRY(BackUpImage(volume.storage(), volume.backup()));
  CSI_TRY(GrowUnmounted(device.path));
  CSI_TRY(SystemDisk().Unlink(volume.backup()));
  return MarkGrown(volume);
}

// A filesystem that stays small is no reason to keep people from their data. The engine's next
// NodeExpandVolume tells them.
void NoteGrowth(const Volume& volume, const Result<void>& grown) {
  if (grown) return;
  Log(LogLevel::kWarning, "growing volume {}: {}", volume.name(), Describe(grown.error()));
}

Result<void> GrowWhileMounted(const Presence& presence, const std::string& type,
                              const AbsolutePath& mount_point) {
  CSI_TRY(CheckRoomToGrow(presence.volume()));
  CSI_TRY(GrowMounted(type, CSI_TRY(presence.Device()).path, mount_point));
  return MarkGrown(presence.volume());
}

bool CanGrowMounted(std::string_view type) {
  __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> held = {};
  return type == "xfs" || (syscall(SYS_capget, &header, held.data()) == 0 &&
                           (held.front().effective & CAP_TO_MASK(CAP_SYS_RESOURCE)) != 0);
}

}  // namespace

Result<void> HandOutRaw(const Volume& volume) {
  Description description = CSI_TRY(volume.ReadDescription());
  if (description.has_data) return {};
  description.has_data = true;
  return volume.Write(description);
}

Result<void> UndoUnfinishedGrowth(const Presence& presence) {
  const Volume& volume = presence.volume();
  if (CSI_TRY(SystemDisk().KindOf(volume.backup())) == FileKind::kMissing) return {};
  const auto device = presence.Device();
  if (device && CSI_TRY(IsOpenExclusively(*device)))
    return Retry("another program is using {}", device->path);
  // What the device has yet to write would land on top of the backup.
  if (device) CSI_TRY(DropCache(*device));
  CSI_TRY(RestoreImage(volume.storage(), volume.backup()));
  if (device) CSI_TRY(DropCache(*device));
  CSI_TRY(SystemDisk().Unlink(volume.backup()));
  return SystemDisk().Sync(volume.directory());
}

Result<void> MountContents(const Presence& presence, const AbsolutePath& staging,
                           const Access& access) {
  const Volume& volume = presence.volume();
  const LoopDevice device = CSI_TRY(presence.Device());
  Description description = CSI_TRY(volume.ReadDescription());
  const std::string type =
      CSI_TRY(FindOrMakeFilesystem(volume, description, device, access.fs_type));
  if (description.has_data && type == "ext4") {
    CSI_TRY(CheckFitToMount(volume, device, !access.mounts_read_only));
  }
  if (!description.has_data || description.fs_type != type) {
    description.is_half_formatted = false;
    description.has_data = true;
    description.fs_type = type;
    CSI_TRY(volume.Write(description));
  }

  const bool grows = description.must_grow && !access.mounts_read_only;
  if (grows && !CanGrowMounted(type) && !CSI_TRY(IsOpenExclusively(device))) {
    NoteGrowth(volume, GrowWithBackup(presence, device));
    CSI_TRY(UndoUnfinishedGrowth(presence));
    // No power cut may bring the backup back, once there are newer writes.
    CSI_TRY(SystemDisk().Sync(volume.directory()));
  }
  std::vector<std::string> flags = access.mount_flags;
  if (description.is_thin) flags.insert(flags.begin(), "discard");
  // A copy has its source's UUID.
  if (type == "xfs") flags.emplace_back("nouuid");
  CSI_TRY(MountFilesystem(device.path.str(), staging, type, flags));
  if (grows && CanGrowMounted(type)) NoteGrowth(volume, GrowWhileMounted(presence, type, staging));
  return {};
}

Result<void> GrowContents(const Presence& presence, const MountEntry& mount) {
  const Volume& volume = presence.volume();
  if (!CSI_TRY(volume.ReadDescription()).must_grow) return {};
  const Result<void> grown = GrowWhileMounted(presence, mount.fs_type, mount.mount_point);
  if (grown) return {};
  return Refused(
      "the {} of volume {} cannot grow while it is mounted, so it grows at the next stage ({})",
      mount.fs_type, volume.name(), grown.error().message);
}

}  // namespace csi_shim::loop
