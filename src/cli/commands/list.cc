#include "cli/commands.h"
#include "cli/invocation.h"
#include "cli/likely_slips.h"
#include "cli/options.h"
#include "cli/volume_listing.h"

namespace csi_shim::cli {
namespace {

constexpr Option kAlsoCreated = {"--all", "", "Also the volumes that are only created, and sizes"};

Result<int> RunList(Invocation& invocation) {
  WarnOfMissingRoot(invocation);
  const bool all = invocation.arguments().Has(kAlsoCreated);
  const auto volumes = CSI_TRY(GatherVolumes(invocation, all));
  const PodNamer pods = CSI_TRY(PodNamer::Read(invocation.engine()));
  return invocation.wants_json() ? invocation.Print(ListDocument(volumes, pods), "")
                                 : invocation.Print("", ListTable(volumes, pods, all));
}

}  // namespace

Command ListCommand() {
  return {"list",
          kLookingGroup,
          "Show the volumes on this node and their targets",
          {kAlsoCreated},
          {"list", "list --all", "list --root /var/lib/kubelet --json"},
          RunList};
}

}  // namespace csi_shim::cli
