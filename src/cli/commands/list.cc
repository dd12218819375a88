#include "cli/commands.h"
#include "cli/invocation.h"
#include "cli/likely_slips.h"
#include "cli/options.h"
#include "cli/volume_listing.h"

namespace csi_shim::cli {
namespace {

Result<int> RunList(Invocation& invocation) {
  WarnOfMissingRoot(invocation);
  const auto volumes = CSI_TRY(GatherVolumes(invocation));
  const PodNamer pods = {invocation.engine().layout(), invocation.engine().kubelet().ReadNames()};
  return invocation.wants_json() ? invocation.Print(ListDocument(volumes, pods), "")
                                 : invocation.Print("", ListTable(volumes, pods));
}

}  // namespace

Command ListCommand() {
  return {"list",
          kLookingGroup,
          "Show the volumes on this node and their targets",
          {},
          {"list", "list --root /var/lib/kubelet --json"},
          RunList};
}

}  // namespace csi_shim::cli
