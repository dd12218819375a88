#include "planner/record_facts.h"

#include <algorithm>

namespace csi_shim {

TargetFacts FactsOfTarget(const AbsolutePath& path, const Target* target) {
  if (target == nullptr) return {.path = path};
  return {.path = path,
          .phase = target->released ? Phase::kAbsent : target->phase,
          .is_released = target->released,
          .owner = target->body ? target->body->owner : "",
          .damage = target->damage,
          .is_linked = true,
          .has_other_readers = target->pod.has_value(),
          .is_sealed = !target->released && target->IsSealed(),
          .needs_seal_off = target->drivers_files.empty() ? target->publishes_unsealed : true};
}

Facts FactsOfRecords(const VolumeState& state, const Goal& goal) {
  Facts facts = {
      .volume = state.Identify(),
      .creation_damage = state.CurrentSettings() == nullptr ? state.creation.damage : ""};
  facts.attachment = {.phase = state.attachment.phase, .damage = state.attachment.damage};
  if (const auto& attachment = state.attachment.body) {
    facts.attachment.ownership = attachment->ownership;
    facts.attachment.is_read_only = attachment->read_only;
    facts.attachment.node_id = attachment->node_id;
    // To a driver an empty node id means every node.
    if (attachment->node_id.empty()) facts.attachment.damage = "it has no node id";
  }
  facts.attachment.ownership.pinned = state.AttachmentIsPinned();
  facts.staging = {.path = state.staging_path,
                   .phase = state.stage.phase,
                   .ownership = state.stage.body ? state.stage.body->ownership : Ownership(),
                   .damage = state.vol_data.damage,
                   .misplaced = state.StagingIsMisplaced() ? state.vol_data.body : std::nullopt,
                   .has_pending_growth = state.pending_size.has_value(),
                   .has_other_readers = state.place.is_raw_block};
  facts.staging.ownership.pinned = state.StageIsPinned();

  const Target* own = goal.HasTarget() ? state.FindTarget(goal.target) : nullptr;
  if (goal.HasTarget()) facts.target = FactsOfTarget(goal.target, own);
  for (const Target& user : state.targets) {
    if (user.released || &user == own) continue;
    // One that the driver knows of comes before the rest, and a damaged one before all.
    if (++facts.other_users == 1 || !user.body ||
        (MayHaveActed(user.phase) && !MayHaveActed(facts.other_user.phase))) {
      facts.other_user = FactsOfTarget(user.Path().value_or(AbsolutePath()), &user);
    }
  }
  return facts;
}

Standing StandingOf(const VolumeState& state, const Goal& goal, std::string_view boot_id) {
  const Target* target = goal.HasTarget() ? state.FindTarget(goal.target) : nullptr;
  Standing standing = {state.attachment.Exists(), state.vol_data.Exists(), target != nullptr};
  if (target == nullptr || target->released) return standing;
  standing.publish = target->phase;
  standing.was_published = target->identity.has_value();
  // An unanswered call forgets what was mounted, and with no stage the footprints still tell of it.
  standing.may_have_writers = target->identity ? target->identity->boot_id == boot_id
                                               : MayHaveActed(target->phase) &&
                                                     state.stage.phase == Phase::kSkipped &&
                                                     !state.Footprints(boot_id).empty();
  return standing;
}

// A released record lets a repeated unmount finish. That of a target that was published repeatedly
// also lets the volume's last unmount send its unpublish again.
std::vector<const Target*> FinishedTargets(const VolumeState& state) {
  const auto& attachment = state.attachment;
  const bool is_unmount_unfinished =
      std::ranges::all_of(state.targets, &Target::released) &&
      ((state.vol_data.Exists() && !state.StageIsPinned()) || !attachment.damage.empty() ||
       (attachment.body && !attachment.body->ownership.pinned));
  std::vector<const Target*> finished;
  for (const Target& target : state.targets) {
    const bool may_be_counted = target.repeated_publishes > 0 && state.vol_data.Exists();
    if (target.released && !is_unmount_unfinished && !may_be_counted) finished.push_back(&target);
  }
  return finished;
}

}  // namespace csi_shim
