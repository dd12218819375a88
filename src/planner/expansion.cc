#include "planner/expansion.h"

namespace csi_shim {

Result<ExpansionStep> NextExpansionStep(const ExpansionFacts& facts) {
  if (facts.has_tried_filesystem) return ExpansionStep::kDone;
  if (facts.has_controller && !facts.has_grown_storage) {
    if (!facts.is_offline_only || !facts.is_on_node) return ExpansionStep::kGrowStorage;
    return Refused(
               "the driver grows a volume only while it is offline, and it is attached or in use")
        .WithHint("give it back first; see who has it",
                  {.operation = "inspect", .volume = facts.volume});
  }
  if (facts.has_grown_storage == true) {
    // With no node service here, the controller's word decides.
    const bool needs_node = facts.is_pending && (!facts.node_expands || *facts.node_expands);
    return needs_node ? ExpansionStep::kGrowFilesystem : ExpansionStep::kDone;
  }
  if (!CSI_TRY(facts.node_expands)) return Failed("the driver does not expand volumes");
  if (!facts.is_on_node && !facts.is_created_here) {
    return Refused("the driver grows only a volume that is on this node")
        .WithHint("mount it first");
  }
  return ExpansionStep::kGrowFilesystem;
}

}  // namespace csi_shim
