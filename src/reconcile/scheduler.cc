#include "reconcile/scheduler.h"

#include <algorithm>

namespace csi_shim {

Scheduler::Scheduler(const SchedulerOptions& options)
    : max_running_per_group_(options.max_running_per_group),
      backoff_(options.backoff, options.seed) {}

void Scheduler::Mark(const std::string& key, const std::string& group, TimePoint at,
                     OnBackoff on_backoff) {
  const auto [found, is_new] = keys_.try_emplace(key, Key{.group = group});
  Key& state = found->second;
  const bool is_running = !is_new && !state.turn;
  state.marked_for = std::min(at, state.marked_for.value_or(at));
  if (on_backoff == OnBackoff::kReset) {
    ResetBackoff(key, state);
    state.reset_during_run = is_running;
  }
  if (!is_running) PlaceInLine(key, state);
}

std::optional<std::string> Scheduler::Take(TimePoint now) {
  if (const auto due = NextDue(); !due || *due > now) return std::nullopt;
  Group& group = groups_.at(offers_.begin()->second);
  std::string key = std::move(group.line.extract(group.line.begin()).mapped());
  group.backed_off.erase(key);
  group.running.insert(key);
  ++running_;

  Key& state = keys_.at(key);
  state.marked_for.reset();
  state.turn.reset();
  UpdateOffer(state.group);
  return key;
}

void Scheduler::Finish(const std::string& key, RunOutcome outcome, TimePoint now) {
  Key& state = keys_.at(key);
  Group& group = groups_.at(state.group);
  running_ -= group.running.erase(key);

  const bool was_reset = std::exchange(state.reset_during_run, false);
  if (outcome == RunOutcome::kFailed && !was_reset) {
    state.backoff_ends = now + backoff_.After(++state.failures);
    group.backed_off.insert(key);
  } else {
    ResetBackoff(key, state);
  }

  if (outcome == RunOutcome::kFailed) {
    state.marked_for = now;
  } else if (state.marked_for) {
    // The back of the line, so that a key under constant change cannot starve the others.
    state.marked_for = std::max(*state.marked_for, now);
  } else {
    UpdateOffer(state.group);
    keys_.erase(key);
    return;
  }
  PlaceInLine(key, state);
}

void Scheduler::WakeGroup(const std::string& group) {
  const auto found = groups_.find(group);
  if (found == groups_.end()) return;
  for (const std::string& key : found->second.running) keys_.at(key).reset_during_run = true;
  for (const std::string& key : std::exchange(found->second.backed_off, {})) {
    Key& state = keys_.at(key);
    ResetBackoff(key, state);
    PlaceInLine(key, state);
  }
}

std::optional<TimePoint> Scheduler::NextDue() const {
  if (offers_.empty()) return std::nullopt;
  return offers_.begin()->first.first;
}

std::optional<TimePoint> Scheduler::NextAttempt(const std::string& key) const {
  const auto found = keys_.find(key);
  if (found == keys_.end() || !found->second.turn) return std::nullopt;
  return found->second.turn->first;
}

void Scheduler::ResetBackoff(const std::string& name, Key& key) {
  key.failures = 0;
  key.backoff_ends = TimePoint::min();
  groups_[key.group].backed_off.erase(name);
}

void Scheduler::PlaceInLine(const std::string& name, Key& key) {
  const TimePoint due = std::max(key.marked_for.value(), key.backoff_ends);
  if (key.turn && key.turn->first == due) return;
  Group& group = groups_[key.group];
  if (key.turn) group.line.erase(*key.turn);
  key.turn = {due, arrivals_++};
  group.line.emplace(*key.turn, name);
  UpdateOffer(key.group);
}

void Scheduler::UpdateOffer(const std::string& group_name) {
  Group& group = groups_.at(group_name);
  if (group.offered) offers_.erase(*std::exchange(group.offered, std::nullopt));
  if (group.line.empty()) {
    if (group.running.empty()) groups_.erase(group_name);
  } else if (group.running.size() < max_running_per_group_) {
    group.offered = group.line.begin()->first;
    offers_.emplace(*group.offered, group_name);
  }
}

}  // namespace csi_shim
