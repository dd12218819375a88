// The one decider: from what is known of a volume and what is asked of it, the next step. Values
// in, values out. mounter/job.cc has the loop that observes the facts and takes the steps.
#pragma once

#include <optional>
#include <vector>

#include "planner/facts.h"

namespace csi_shim {

// An error is a refusal, or the failure that the attempt gives up on.
Result<Decision> NextStep(const Facts& facts, const Goal& goal);

// Adds a step that was taken, and its failure if any, to the attempt.
void Remember(Attempt& attempt, const Goal& goal, const Decision& decision,
              const Result<void>& result, const CallFacts& call);

// The facts after a step that succeeds, and that is no question. This is a dry run's world.
void Predict(Facts& facts, const Goal& goal, const Decision& decision);

// The steps of a teardown that nobody holds up and in which every call succeeds, as far as the
// planner would go.
std::vector<Step> ForeseeTeardown(Facts facts, const Goal& goal);

// What a failed attach, stage or publish leaves.
struct Aftermath {
  Phase phase;
  bool is_final;  // A command then undoes its attempt. Otherwise it says to try again.
};
Aftermath AfterFailedCall(const Error& error, bool is_first_attempt, bool is_mounted);

// The goal that brings back what was there before a command tried `goal`. Nothing if that is all
// there is: a record that is older than the attempt stays, whatever the driver has answered since.
std::optional<Goal> GoalToUndo(const Goal& goal, const Standing& before, const Standing& now);

// `asked`, less what would change the volume for its other users, now or when they come back.
// `takes_group`: it has a group already, or the driver can map one for a first reader.
VolumeOptions WithoutSideEffects(VolumeOptions asked, const Facts& facts, const Goal& goal,
                                 bool takes_group);

}  // namespace csi_shim
