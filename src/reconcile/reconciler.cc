#include "reconcile/reconciler.h"

#include <algorithm>
#include <set>

#include "base/log.h"
#include "base/text.h"
#include "model/options.h"
#include "mounter/job.h"
#include "mounter/observe.h"
#include "mounter/sealing.h"
#include "store/volume_reader.h"

namespace csi_shim {
namespace {

using EntryKind = DesiredEntry::Kind;

// A volume's goals in the order in which they are pursued: teardowns first.
std::vector<std::pair<DesiredEntry, Goal>> GoalsOf(const Layout& layout, const VolumeState& state,
                                                   std::vector<DesiredEntry> entries) {
  std::set<AbsolutePath> desired;
  std::set<AbsolutePath> withdrawn;
  std::erase_if(entries, [](const auto& entry) { return entry.kind == EntryKind::kUndeclared; });
  for (const DesiredEntry& entry : entries) {
    (entry.kind == EntryKind::kDesired ? desired : withdrawn).insert(entry.mount.request.target);
  }
  bool is_wholly_declared = !state.StageIsPinned();
  for (const Target& target : state.targets) {
    const auto& record = target.body;
    const bool is_ours = record && !IsManual(record->owner);
    if (!target.released) {
      is_wholly_declared &= is_ours && desired.contains(record->path);
    } else if (is_ours && !desired.contains(record->path) && !withdrawn.contains(record->path)) {
      // A teardown that a crash cut short.
      entries.push_back(
          {{{record->volume, record->path}, {}, record->owner}, EntryKind::kUndeclared});
    }
  }
  std::ranges::stable_sort(entries, std::greater(), &DesiredEntry::kind);
  std::vector<std::pair<DesiredEntry, Goal>> goals;
  for (DesiredEntry& entry : entries) {
    const MountRequest& request = entry.mount.request;
    const bool mounts = entry.kind == EntryKind::kDesired;
    // The end of the earlier mount at this target brings the volume back to the queue.
    if (mounts && withdrawn.contains(request.target)) continue;
    Goal goal = {.kind = mounts ? Goal::Kind::kMount : Goal::Kind::kUnmount,
                 .target = request.target,
                 .owner = entry.mount.owner,
                 .read_only = request.target_options.read_only,
                 .seal = WantsSeal(layout, request),
                 .verify = request.target_options.verify,
                 .is_declared = true,
                 .may_interrupt_others = is_wholly_declared};
    goals.emplace_back(std::move(entry), std::move(goal));
  }
  return goals;
}

std::vector<std::optional<std::uint64_t>> StampsOf(const Disk& disk,
                                                   const std::vector<AbsolutePath>& paths) {
  std::vector<std::optional<std::uint64_t>> stamps;
  stamps.reserve(paths.size());
  for (const AbsolutePath& path : paths) stamps.push_back(disk.StampOf(path));
  return stamps;
}

// Nothing for a driver with no socket, whose changes we would not see.
std::optional<Unimplemented> NoteUnimplemented(Job& job, const DesiredEntry& entry,
                                               const Error& error) {
  Unimplemented noted = {.serial = entry.serial, .error = error};
  for (const std::string& endpoint :
       {job.driver().endpoint(), job.driver().settings().endpoints.controller}) {
    constexpr std::string_view kScheme = "unix:///";
    if (endpoint.starts_with(kScheme))
      noted.sockets.push_back(AbsolutePath() / endpoint.substr(kScheme.size()));
  }
  noted.stamps = StampsOf(job.parts().root.disk(), noted.sockets);
  return noted.sockets.empty() ? std::nullopt : std::optional(noted);
}

}  // namespace

// What came of one Reconcile's goals.
struct Reconciler::Round {
  std::vector<DesiredEntry> reached;
  std::vector<std::pair<DesiredEntry, int>> failed;  // With the driver's status.
  std::map<std::string, std::string> errors;         // By target.
};

std::optional<VolumeReport> Reconciler::Describe(VolumeStatus status) const {
  for (const DesiredEntry& entry : parts_.desired.Of(status.state.key)) {
    if (entry.kind == EntryKind::kDesired) AddDesired(status, entry.mount);
  }
  if (!status.IsPresent() && status.targets.empty()) return std::nullopt;
  return ReportOf(status, parts_.observations.Of(status.state.key));
}

void Reconciler::Report(const VolumeState& state) { Report(StatusOf(parts_.mounter, state)); }

void Reconciler::Report(VolumeStatus status) {
  const VolumeKey key = status.state.key;
  auto report = Describe(std::move(status));
  if (!report) return parts_.feed.Remove(key);
  const auto earlier = parts_.feed.Find(key);
  const std::string name = report->volume ? DisplayName(*report->volume) : report->staging_path;
  if (!report->problem.empty() && (!earlier || earlier->problem != report->problem)) {
    Log(LogLevel::kWarning, "{}: {}", name, report->problem);
  }
  for (const TargetReport& target : report->targets) {
    if (target.state != ListedState::kLost) continue;
    if (earlier && std::ranges::count(earlier->targets, target) > 0) continue;
    Log(LogLevel::kWarning, "{}: the mount at {} is lost", name, target.path);
  }
  parts_.feed.Put(std::move(*report));
}

MounterHooks Reconciler::HooksFor(const std::function<Reconciler&()>& self) {
  return {.on_in_use =
              [self](const VolumeId&, const VolumeState& state) {
                self().Report(state);
                return Result<void>();
              },
          .on_free = [self](const VolumeId&, const VolumeState& state) { self().Report(state); },
          .on_step = [self](const VolumeKey& key, Step step) { self().OnStep(key, step); }};
}

void Reconciler::OnStep(const VolumeKey& key, Step step) {
  const TimePoint now = parts_.clock.Now();
  parts_.observations.Update(key, [&](Observed& observed) {
    if (step == Step::kAttach || step == Step::kDetach) {
      observed.attachment_changed = now;
      observed.seems_detached = false;
    } else {
      observed.mounts_changed = now;
    }
    if (step == Step::kUnstage) observed.notice = observed.ailment = "";
  });
}

Result<bool> Reconciler::Pursue(LockedVolume& records, const DesiredEntry& entry, const Goal& goal,
                                std::stop_token stop) {
  const VolumeState& state = records.state();
  const MountRequest& request = entry.mount.request;
  const Observed known = parts_.observations.Of(state.key);
  if (const auto call = known.unimplemented.find(goal.target);
      call != known.unimplemented.end() && call->second.serial == entry.serial &&
      call->second.stamps == StampsOf(parts_.mounter.root.disk(), call->second.sockets)) {
    return call->second.error;
  }
  Operation operation = {.call = {.timeout = parts_.call_timeout, .stop = std::move(stop)},
                         .endpoints = entry.mount.endpoints,
                         .suspicions = static_cast<const Suspicions&>(known)};
  if (entry.kind != EntryKind::kUndeclared) {
    operation.is_still_desired = [&] { return parts_.desired.IsCurrent(state.key, entry); };
  }
  if (std::string path = SecretsPathFor(request.options, SecretsUse::kController);
      !goal.IsForward() && !path.empty()) {
    operation.detach_secrets_path = std::move(path);
  }
  Job job(parts_.mounter, operation, records,
          {request.volume, request.options, request.target_options});
  const auto outcome = job.Finish(job.Run(goal));
  if (!outcome) {
    Error error = outcome.error().While(
        goal.IsForward()
            ? "mounting " + DisplayName(request.volume)
            : fmt::format("unmounting {}: volume {}", goal.target, DisplayName(request.volume)));
    if (auto noted = error.grpc_status == kUnimplemented ? NoteUnimplemented(job, entry, error)
                                                         : std::nullopt) {
      parts_.observations.Update(
          state.key, [&](Observed& observed) { observed.unimplemented[goal.target] = *noted; });
    }
    return error;
  }
  if (!outcome->steps.empty()) {
    Log(LogLevel::kInfo, "{} {} {} {}", goal.IsForward() ? "mounted" : "unmounted",
        DisplayName(request.volume), goal.IsForward() ? "at" : "from", goal.target);
  }
  if (goal.IsForward() && job.has_begun()) {
    parts_.observations.Update(state.key, [&](Observed& observed) {
      // The job has probed both itself.
      observed.sick_mounts.erase(goal.target);
      observed.sick_mounts.erase(state.staging_path);
      if (!outcome->notes.empty()) observed.notice = Join(outcome->notes, "; ");
    });
  }
  return !outcome->is_waiting;
}

// One goal that fails does not hold up the others. Gives the records as they are afterwards.
Result<VolumeState> Reconciler::Converge(const VolumeKey& key, Round& round, std::stop_token stop) {
  StateRoot& root = parts_.mounter.root;
  if (parts_.desired.Of(key).empty()) {
    // A volume that is not ours is only reported, which must not wait for its owner's lock.
    VolumeState state = CSI_TRY(ReadVolume(root, key));
    if (GoalsOf(root.layout(), state, {}).empty()) return state;
  }
  LockedVolume records =
      CSI_TRY(LockedVolume::Open(root, key, {.timeout = parts_.call_timeout, .stop = stop}));
  Report(records.state());
  for (const auto& [entry, goal] :
       GoalsOf(root.layout(), records.state(), parts_.desired.Of(key))) {
    const Result<bool> is_reached = Pursue(records, entry, goal, stop);
    if (is_reached && *is_reached) round.reached.push_back(entry);
    // An entry that changed meanwhile has marked the key again, and its failure means nothing.
    if (is_reached ||
        (entry.kind != EntryKind::kUndeclared && !parts_.desired.IsCurrent(key, entry))) {
      continue;
    }
    round.failed.emplace_back(entry, is_reached.error().grpc_status);
    round.errors[goal.target.str()] = is_reached.error().message;
    if (!stop.stop_requested()) Log(LogLevel::kError, "{}", csi_shim::Describe(is_reached.error()));
  }
  return records.state();
}

RunOutcome Reconciler::Reconcile(const VolumeKey& key, std::stop_token stop) {
  MountFollower& follower = parts_.observations.follower();
  follower.Ignore(key);
  Round round;
  auto state = Converge(key, round, stop);
  if (!state) {
    if (!stop.stop_requested()) Log(LogLevel::kError, "{}", csi_shim::Describe(state.error()));
    round.errors[""] = state.error().message;
    state = ReadVolume(parts_.mounter.root, key);
  }
  parts_.observations.Update(key, [&](Observed& observed) {
    observed.errors = round.errors;
    std::erase_if(observed.sick_mounts, [&](const auto& sick) {
      return state && (sick.first == state->staging_path ? !state->vol_data.Exists()
                                                         : !state->FindUser(sick.first));
    });
  });
  if (!state) return RunOutcome::kFailed;

  // Watchers learn of it before a waiting request returns.
  parts_.desired.NoteRecords(*state);
  // In this order, a mount that goes now is missed by at most one of the two.
  follower.Follow(parts_.mounter.mounts, *state);
  const VolumeStatus status = StatusOf(parts_.mounter, *state);
  Report(status);
  if (!parts_.feed.Find(key)) parts_.observations.Forget(key);
  for (const auto& [entry, grpc_status] : round.failed)
    parts_.desired.MarkFailed(key, entry, grpc_status);
  std::set<std::optional<AbsolutePath>> published;
  for (const TargetStatus& one : status.targets) {
    if (one.summary == ListedState::kPublished) published.insert(one.target.Path());
  }
  bool is_done = round.errors.empty();
  for (const DesiredEntry& entry : round.reached) {
    if (entry.kind == EntryKind::kWithdrawn) {
      is_done &= static_cast<bool>(parts_.desired.MarkReleased(key, entry));
    } else if (entry.kind == EntryKind::kDesired) {
      // A later goal's restage unpublishes the earlier ones.
      const bool stands = published.contains(entry.mount.request.target);
      if (stands) parts_.desired.MarkMounted(key, entry);
      is_done &= stands;
    }
  }
  // Nor will any event tell of a staging mount that has gone since its goals were reached.
  is_done &=
      status.staging != MountState::kLost || round.reached.empty() || !NeedsReconcile(status);
  return is_done ? RunOutcome::kDone : RunOutcome::kFailed;
}

bool Reconciler::NeedsReconcile(const VolumeStatus& status) const {
  const VolumeKey& key = status.state.key;
  const auto reported = parts_.feed.Find(key);
  const auto report = Describe(status);
  if (reported ? report != *reported : report.has_value()) return true;
  const Observed observed = parts_.observations.Of(key);
  const auto goals = GoalsOf(parts_.mounter.root.layout(), status.state, parts_.desired.Of(key));
  return std::ranges::any_of(goals, [&](const auto& pair) {
    const Goal& goal = pair.second;
    const auto facts = Observe(parts_.mounter, status.state, goal, observed);
    const auto next = facts ? NextStep(*facts, goal) : facts.error();
    return !next || next->step < Step::kDone;
  });
}

Result<std::vector<VolumeKey>> Reconciler::Recover() {
  const std::vector<VolumeKey> desired = parts_.desired.Keys();
  std::set<VolumeKey> keys(desired.begin(), desired.end());
  std::vector<VolumeStatus> volumes = CSI_TRY(ListVolumes(parts_.mounter));
  for (VolumeStatus& status : volumes) {
    keys.insert(status.state.key);
    parts_.desired.NoteRecords(status.state);
    Report(std::move(status));
  }
  for (const VolumeKey& key : desired) {
    if (!parts_.feed.Find(key)) Report(VolumeStatus{EmptyState(parts_.mounter.root.layout(), key)});
  }
  return std::vector(keys.begin(), keys.end());
}

}  // namespace csi_shim
