#include "volume/planner.h"

#include <array>

namespace csi_shim {
namespace {

// Repeating the forward call on such a mount would only add a layer.
bool NeedsClearing(Sight sight) { return sight == Sight::kBroken || sight == Sight::kStacked; }

}  // namespace

std::string_view NameOf(Step step) {
  constexpr std::array<std::string_view, 6> kNames = {"attach",    "stage",   "publish",
                                                      "unpublish", "unstage", "detach"};
  return kNames.at(static_cast<std::size_t>(step));
}

Result<std::vector<Step>> PlanMount(const MountView& view) {
  const bool restage = NeedsClearing(view.staging);
  if (restage && view.others_depend_on_stage) {
    return Refused("its staging mount is {} and it needs a restage, but others still use it",
                   view.staging == Sight::kBroken ? "broken" : "stacked")
        .WithHint("unmount its other targets and unstage it, then mount it again");
  }
  const bool was_sent = view.publish != Phase::kAbsent && view.publish != Phase::kUnsent;
  const bool republish = was_sent && (restage || NeedsClearing(view.target));

  std::vector<Step> steps;
  if (republish) steps.push_back(Step::kUnpublish);
  if (restage) steps.push_back(Step::kUnstage);
  if (view.needs_attachment && view.attach != Phase::kDone) steps.push_back(Step::kAttach);
  if (view.stage != Phase::kDone || view.staging != Sight::kSound) steps.push_back(Step::kStage);
  if (view.publish != Phase::kDone || view.target != Sight::kSound || republish) {
    steps.push_back(Step::kPublish);
  }
  return steps;
}

std::vector<Step> PlanUnmount(const UnmountView& view) {
  std::vector<Step> steps;
  if (view.target_is_published) steps.push_back(Step::kUnpublish);
  if (view.has_other_users || (view.staged && view.stage_is_pinned)) return steps;
  if (view.staged) steps.push_back(Step::kUnstage);
  if (view.attached && !view.attachment_is_pinned) steps.push_back(Step::kDetach);
  return steps;
}

}  // namespace csi_shim
