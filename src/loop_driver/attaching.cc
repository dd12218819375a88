#include "loop_driver/attaching.h"

#include <sys/utsname.h>

#include <tuple>

#include "base/text.h"
#include "kernel_view/holders.h"
#include "loop_driver/contents.h"
#include "os/descriptor_io.h"

namespace csi_shim::loop {
namespace {

Result<std::string> ThisBootId() {
  const std::string text = CSI_TRY(ReadFile("/proc/sys/kernel/random/boot_id", 4096));
  return std::string(Trim(text));
}

// A stale note of a raw block target stays, so that its mount is still known to be ours.
Result<void> ForgetStaging(const Volume& volume) {
  const auto uses = CSI_TRY(volume.ReadUses());
  for (const Use& use : uses) {
    if (!use.is_target) CSI_TRY(volume.ForgetUse(use.path));
  }
  return {};
}

}  // namespace

std::string ThisNodeId() {
  utsname host = {};
  uname(&host);
  return Printable(host.nodename);
}

Result<std::optional<LoopDevice>> Attach(const Presence& presence) {
  const Volume& volume = presence.volume();
  std::string boot_id = CSI_TRY(ThisBootId());
  CSI_TRY(volume.Write(Attachment{std::move(boot_id), ThisNodeId()}));
  if (volume.backing() == Backing::kDirectory) return std::nullopt;
  if (!presence.Device()) CSI_TRY(ForgetStaging(volume));
  CSI_TRY(UndoUnfinishedGrowth(presence));
  const auto description = volume.ReadDescription();
  // Its condition tells of a reservation that is missing, and its data stays within reach.
  if (description) std::ignore = volume.GrowStorage(*description);
  const bool is_thin = description && description->is_thin;
  return CSI_TRY(AttachLoopDevice(presence.mounts(), volume.storage(),
                                  is_thin ? LoopMode::kThin : LoopMode::kReserved));
}

Result<void> Detach(const Presence& presence, const std::string& node_id) {
  const Volume& volume = presence.volume();
  // The host may have been renamed since the attach.
  const auto attachment = CSI_TRY(volume.ReadAttachment());
  const bool means_this_node =
      node_id.empty() || node_id == ThisNodeId() || (attachment && attachment->node_id == node_id);
  if (!means_this_node) return {};
  CSI_TRY(presence.CheckUnmounted());
  for (const LoopDevice& device : presence.devices()) {
    const HolderNames binds = CSI_TRY(BindsOf(presence.mounts(), device.path));
    if (!binds.empty()) return Refused("{} is still in use: {}", device.path, ListHolders(binds));
    CSI_TRY(DetachLoopDevice(device, volume.storage()));
  }
  CSI_TRY(ForgetStaging(volume));
  return volume.ForgetAttachment();
}

Result<std::optional<std::string>> AttachedNode(const Volume& volume, LoopTable& devices) {
  const auto attachment = CSI_TRY(volume.ReadAttachment());
  if (volume.backing() == Backing::kLoop) {
    if (CSI_TRY(devices.BackedBy(volume.storage())).empty()) return std::nullopt;
    return attachment ? attachment->node_id : ThisNodeId();
  }
  if (!attachment || attachment->boot_id != CSI_TRY(ThisBootId())) return std::nullopt;
  return attachment->node_id;
}

}  // namespace csi_shim::loop
