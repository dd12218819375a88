// What a volume's records alone say to the planner.
#pragma once

#include "model/state.h"
#include "planner/facts.h"

namespace csi_shim {

// With nothing mounted anywhere. Observe adds what the kernel shows.
Facts FactsOfRecords(const VolumeState& state, const Goal& goal);
// `target` is null for a path that has no record.
TargetFacts FactsOfTarget(const AbsolutePath& path, const Target* target);

Standing StandingOf(const VolumeState& state, const Goal& goal, std::string_view boot_id);

// The released targets whose records have nothing left to do.
std::vector<const Target*> FinishedTargets(const VolumeState& state);

}  // namespace csi_shim
