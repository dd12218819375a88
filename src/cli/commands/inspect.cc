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
  const auto volume = CSI_TRY(invocation.FindVolumeToUndo(handle));
  if (!volume) return unknown;
  const VolumeKey key = CSI_TRY(VolumeKey::Of(*volume));
  VolumeStatus status = StatusOf(parts, CSI_TRY(ReadVolume(parts.root, key)));
  if (!status.IsPresent() && !status.state.creation) return unknown;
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
