#include "loop_driver/mounting.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <tuple>

#include "base/encoding.h"
#include "base/log.h"
#include "base/text.h"
#include "kernel_view/health.h"
#include "loop_driver/contents.h"
#include "loop_driver/status.h"
#include "model/mount_index.h"
#include "os/group_walk.h"
#include "os/mount_operations.h"
#include "os/system_disk.h"
#include "os/system_host.h"

namespace csi_shim::loop {
namespace {

// The filesystem type is checked against the volume instead. The group is left out of a stage,
// since kubelet repeats a stage with each pod's own.
std::string SettingsOf(const Access& access, bool is_target) {
  const std::string group = is_target && access.group ? std::to_string(*access.group) : "";
  return Sha256Hex(fmt::format("{} {} {}", access.mode, group, Join(access.mount_flags, ",")));
}

Error Incompatible(const Presence& presence, const Use& use) {
  return Answer(grpc::ALREADY_EXISTS, "volume {} is already {} at {} with other settings",
                presence.volume().name(), use.is_target ? "published" : "staged", use.path);
}

// Whether `wanted` is already in place. An error if another use of the volume rules it out.
Result<bool> IsInPlace(const Presence& presence, const std::vector<Use>& live, const Use& wanted) {
  const auto same = std::ranges::find(live, wanted.path, &Use::path);
  if (same != live.end()) {
    if (*same != wanted) return Incompatible(presence, *same);
    const SystemHost host;
    const Kernel kernel = {presence.mounts(), host};
    const MountHealth health =
        VisibleHealth(kernel, CSI_TRY(OccupantOf(kernel, wanted.path)), nullptr);
    if (!wanted.block && health.state != MountState::kMounted) {
      return Refused("{}", Describe(wanted.path, health))
          .WithHint("unpublish and unstage it first");
    }
    return true;
  }
  for (const Use& other : live) {
    if (!wanted.is_target && !other.is_target) {
      return Refused("volume {} is already staged at {}", presence.volume().name(), other.path);
    }
    if (wanted.is_target && other.is_target && (wanted.exclusive || other.exclusive)) {
      return Refused("volume {} is published at {}, and its access mode allows one target only",
                     presence.volume().name(), other.path);
    }
  }
  return false;
}

Result<void> CheckNothingMounted(const Presence& presence, const AbsolutePath& path) {
  if (CSI_TRY(presence.mounts().Find(path))) {
    return Refused("something else is already mounted at {}", path);
  }
  return {};
}

// Whether the top mount at `path` is a device that we bound there, even one that has vanished
// since.
Result<bool> IsBoundDevice(const Presence& presence, const AbsolutePath& path) {
  const auto use = CSI_TRY(presence.volume().ReadUse(path));
  return use && use->block && use->is_target && CSI_TRY(presence.mounts().Find(path)) &&
         CSI_TRY(SystemDisk().KindOf(path)) == FileKind::kBlockDevice;
}

// Removes every layer of the volume from `path`, and nobody else's.
Result<void> UnmountVolume(const Presence& presence, const AbsolutePath& path) {
  while (CSI_TRY(presence.MountAt(path)) || CSI_TRY(IsBoundDevice(presence, path))) {
    CSI_TRY(UnmountTop(path));
  }
  const auto top = CSI_TRY(presence.mounts().Find(path));
  if (!top) return {};
  const auto table = CSI_TRY(presence.mounts().All());
  for (const MountEntry& mount : *table) {
    if (mount.mount_point == top->mount_point && presence.Shows(mount)) {
      return Refused("another mount covers volume {} at {}", presence.volume().name(), path)
          .WithHint("unmount that first");
    }
  }
  return {};
}

// Only a publish tells a reader from a writer, so a stage leaves the files alone.
Result<void> ApplyGroup(const Presence& presence, const AbsolutePath& staging, const Access& access,
                        const Call& call) {
  if (!access.group) return {};
  const auto mount = CSI_TRY(presence.MountAt(staging));
  if (!mount || mount->read_only) return {};
  const std::string refusals = CSI_TRY(GiveTreeToGroup(staging, *access.group, call));
  if (!refusals.empty()) Log(LogLevel::kWarning, "{}", refusals);
  return {};
}

Result<void> MountStaging(const Presence& presence, const AbsolutePath& staging,
                          const Access& access) {
  const Volume& volume = presence.volume();
  CSI_TRY(UndoUnfinishedGrowth(presence));
  if (access.block) return HandOutRaw(volume);
  if (volume.backing() == Backing::kDirectory) {
    CSI_TRY(MountBind(volume.storage(), staging, access.mount_flags));
  } else {
    const LoopDevice device = CSI_TRY(presence.Device());
    const UniqueFd pin = CSI_TRY(PinLoopDevice(device, volume.storage()));
    CSI_TRY(MountContents(presence, staging, access));
  }
  return {};
}

Result<void> MakeTarget(const AbsolutePath& target, bool block) {
  Disk& disk = SystemDisk();
  const FileKind kind = CSI_TRY(disk.KindOf(target));
  if (kind == FileKind::kMissing) {
    return block ? disk.Write(target, "", {}) : disk.MakeDirectory(target, 0750);
  }
  if (block ? kind == FileKind::kEmptyFile
            : kind == FileKind::kDirectory && CSI_TRY(disk.List(target)).empty()) {
    return {};
  }
  return Refused("the target {} exists and is not an empty {}", target,
                 block ? "file" : "directory");
}

// Whatever has content is not ours, and stays. So does a target that is sealed.
Result<void> RemoveTarget(const AbsolutePath& target) {
  Disk& disk = SystemDisk();
  const FileKind kind = CSI_TRY(disk.KindOf(target));
  const bool is_empty = kind == FileKind::kEmptyFile ||
                        (kind == FileKind::kDirectory && CSI_TRY(disk.List(target)).empty());
  if (!is_empty || CSI_TRY(disk.SealAt(target)).is_immutable) return {};
  return kind == FileKind::kEmptyFile ? disk.Unlink(target) : disk.RemoveEmptyDirectory(target);
}

// Through a descriptor, since a staging path that is unmounted meanwhile shows the host's disk.
Result<void> BindStaging(const Presence& presence, const Publication& publication,
                         const std::vector<std::string>& flags) {
  const AbsolutePath& staging = publication.staging;
  const UniqueFd place(open(staging.c_str(), O_PATH | O_CLOEXEC));
  struct statx status = {};
  if (!place ||
      statx(place.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_MNT_ID, &status) != 0) {
    return OsError("opening", staging.str());
  }
  const auto mount = CSI_TRY(presence.MountAt(staging));
  if (!mount || static_cast<std::uint64_t>(mount->id) != status.stx_mnt_id) {
    return Retry("{} was unmounted just now", staging);
  }
  return MountBind(AbsolutePath() / fmt::format("proc/self/fd/{}", place.get()), publication.target,
                   flags);
}

Result<void> BindTarget(const Presence& presence, const Publication& publication, bool read_only) {
  std::vector<std::string> flags = publication.access.mount_flags;
  if (read_only) flags.emplace_back("ro");
  if (!publication.access.block) return BindStaging(presence, publication, flags);
  // A read-only bind of a device node stays writable, so readers get a device of their own.
  const AbsolutePath storage = presence.volume().storage();
  const LoopDevice device =
      CSI_TRY(read_only ? AttachLoopDevice(presence.mounts(), storage, LoopMode::kReadOnly)
                        : presence.Device());
  const UniqueFd pin = CSI_TRY(PinLoopDevice(device, storage));
  return MountBind(device.path, publication.target, flags);
}

Result<void> DetachUnusedReadOnlyDevice(const Presence& earlier) {
  if (earlier.volume().backing() != Backing::kLoop) return {};
  const auto presence = CSI_TRY(Presence::Of(earlier.volume(), earlier.mounts()));
  const auto device = std::ranges::find(presence.devices(), true, &LoopDevice::read_only);
  if (device == presence.devices().end()) return {};
  const auto live = CSI_TRY(presence.LiveUses());
  if (std::ranges::any_of(live, [](const Use& use) { return use.is_target && use.read_only; }) ||
      !CSI_TRY(BindsOf(presence.mounts(), device->path)).empty()) {
    return {};
  }
  return DetachLoopDevice(*device, presence.volume().storage());
}

}  // namespace

Result<void> Stage(const Presence& presence, const AbsolutePath& staging, const Access& access) {
  const Volume& volume = presence.volume();
  const Use wanted{.path = staging,
                   .block = access.block,
                   .read_only = access.mounts_read_only,
                   .settings = SettingsOf(access, /*is_target=*/false)};
  const auto live = CSI_TRY(presence.LiveUses());
  if (CSI_TRY(IsInPlace(presence, live, wanted))) {
    if (access.block) return HandOutRaw(volume);
    const auto mount = CSI_TRY(presence.MountAt(staging));
    if (volume.backing() == Backing::kLoop && mount && !access.fs_type.empty() &&
        access.fs_type != mount->fs_type) {
      return Incompatible(presence, wanted);
    }
    return {};
  }

  CSI_TRY(CheckSupported(access, volume.backing()));
  if (volume.backing() == Backing::kLoop) CSI_TRY(presence.Device());
  if (CSI_TRY(SystemDisk().KindOf(staging)) != FileKind::kDirectory) {
    return Refused("the staging path {} is not a directory", staging);
  }
  CSI_TRY(CheckNothingMounted(presence, staging));
  CSI_TRY(volume.Write(wanted));
  auto staged = MountStaging(presence, staging, access);
  if (!staged) std::ignore = Unstage(presence, staging);
  return staged;
}

Result<void> Unstage(const Presence& presence, const AbsolutePath& staging) {
  const auto use = CSI_TRY(presence.volume().ReadUse(staging));
  if (use && use->is_target) return {};
  CSI_TRY(UnmountVolume(presence, staging));
  return presence.volume().ForgetUse(staging);
}

Result<void> Publish(const Presence& presence, const Publication& publication, const Call& call) {
  const Volume& volume = presence.volume();
  const Access& access = publication.access;
  const Use wanted{
      .path = publication.target,
      .is_target = true,
      .block = access.block,
      .read_only = publication.read_only || access.reader_only || access.mounts_read_only,
      .exclusive = access.exclusive,
      .settings = SettingsOf(access, /*is_target=*/true)};
  const auto live = CSI_TRY(presence.LiveUses());
  if (CSI_TRY(IsInPlace(presence, live, wanted))) return {};

  CSI_TRY(CheckSupported(access, volume.backing()));
  const auto staged = std::ranges::find(live, publication.staging, &Use::path);
  if (staged == live.end() || staged->is_target || staged->block != access.block) {
    return Refused("volume {} is not staged as {} at {}", volume.name(),
                   access.block ? "a raw block device" : "a filesystem", publication.staging);
  }
  if (access.block) CSI_TRY(HandOutRaw(volume));
  if (CSI_TRY(IsBoundDevice(presence, wanted.path))) CSI_TRY(UnmountVolume(presence, wanted.path));
  CSI_TRY(CheckNothingMounted(presence, wanted.path));
  CSI_TRY(MakeTarget(wanted.path, access.block));
  const auto publish = [&]() -> Result<void> {
    if (!wanted.read_only) CSI_TRY(ApplyGroup(presence, publication.staging, access, call));
    CSI_TRY(volume.Write(wanted));
    return BindTarget(presence, publication, wanted.read_only);
  };
  auto published = publish();
  if (!published) std::ignore = Unpublish(presence, wanted.path);
  return published;
}

Result<void> Unpublish(const Presence& presence, const AbsolutePath& target) {
  const auto use = CSI_TRY(presence.volume().ReadUse(target));
  if (use && !use->is_target) return {};
  CSI_TRY(UnmountVolume(presence, target));
  if (!CSI_TRY(presence.mounts().Find(target))) CSI_TRY(RemoveTarget(target));
  CSI_TRY(presence.volume().ForgetUse(target));
  return DetachUnusedReadOnlyDevice(presence);
}

}  // namespace csi_shim::loop
