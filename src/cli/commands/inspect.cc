#include "base/text.h"
#include "cli/commands.h"
#include "cli/invocation.h"
#include "cli/options.h"
#include "cli/volume_listing.h"
#include "store/volume_reader.h"

namespace csi_shim::cli {
namespace {

Result<int> RunInspect(Invocation& invocation) {
  const MounterParts& parts = invocation.engine().parts();
  const std::string handle = invocation.arguments().Get(kVolume);
  const Error unknown = Failed("no record names the volume {}", Quoted(handle))
                            .WithHint("csi-shim list shows the volumes on this root");
  std::vector<VolumeStatus> listed = CSI_TRY(GatherVolumes(invocation));
  std::erase_if(
      listed, [&](const VolumeStatus& one) { return !one.volume || one.volume->handle != handle; });
  const auto volume =
      listed.size() == 1 ? listed[0].volume : CSI_TRY(invocation.FindVolumeToUndo(handle));
  if (!volume) return unknown;
  const VolumeKey key = CSI_TRY(VolumeKey::Of(*volume));
  VolumeStatus status =
      listed.size() == 1 ? listed[0] : StatusOf(parts, CSI_TRY(ReadVolume(parts.root, key)));
  if (!status.IsPresent() && status.targets.empty() && !status.state.creation) return unknown;
  status.volume = volume;
  const MountList mounts = CSI_TRY(parts.mounts.AtOrUnder(status.state.staging_path));
  return invocation.Print(InspectDocument(status, mounts), InspectText(status, mounts));
}

}  // namespace

Command InspectCommand() {
  return {"inspect", kLookingGroup,    "Show all that is known about one volume",
          {kVolume}, {"inspect data"}, RunInspect};
}

}  // namespace csi_shim::cli
