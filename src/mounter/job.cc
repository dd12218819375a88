#include "mounter/job.h"

#include <tuple>

#include "base/check.h"
#include "kernel_view/holders.h"
#include "kernel_view/namespaces.h"
#include "mounter/admission.h"
#include "mounter/confirmation.h"
#include "mounter/holders.h"
#include "mounter/observe.h"
#include "mounter/steps.h"
#include "mounter/volume_call.h"
#include "os/atomic_file.h"
#include "planner/record_facts.h"
#include "store/last_endpoints.h"
#include "store/target_links.h"
#include "store/volume_reader.h"

namespace csi_shim {

Job::Job(const MounterParts& parts, const Operation& operation, LockedVolume& records,
         Request request)
    : parts_(parts),
      operation_(operation),
      records_(records),
      request_(std::move(request)),
      outcome_{request_.volume ? request_.volume : state().Identify(), state().staging_path},
      driver_(parts, operation, records.state(), outcome_.volume) {}

Result<void> Job::Run(const Goal& goal) {
  goal_ = goal;
  suspicions_ = operation_.suspicions;
  attempt_ = {StandingOf(state(), goal, parts_.root.boot_id())};
  Facts facts = CSI_TRY(ObserveAgain());
  if (operation_.dry_run) {
    const std::vector<Decision> plan = CSI_TRY(Forecast(facts));
    for (const Decision& decision : plan) List(decision);
    return {};
  }
  // Whoever released it may have died short of syncing that, and what follows relies on it.
  if (facts.target.is_released && !goal.IsForward()) CSI_TRY(records_.Sync());
  while (true) {
    const Decision next = CSI_TRY(NextStep(facts, goal));
    if (next.step == Step::kDone || next.step == Step::kWait) {
      outcome_.is_waiting = next.step == Step::kWait;
      List(next);
      return {};
    }
    if (IsQuestion(next.step)) {
      CSI_TRY(Ask(next, facts));
      continue;
    }
    if (next.step == Step::kRecordRequest) CSI_TRY(ReadSecretsAhead(facts));
    CSI_TRY(TakeAndRemember(next));
    auto observed = ObserveAgain();
    if (!observed) {
      // A step may have acted, unless another volume has won the race for the target's path.
      const Error& error = observed.error();
      return error.code == ErrorCode::kRefused ? error : error.As(ErrorCode::kRetry);
    }
    facts = *std::move(observed);
  }
}

Result<void> Job::RunOrUndo(const Goal& goal) {
  const auto earlier_stage = state().vol_data.Exists() ? state().stage.body : std::nullopt;
  Result<void> result = Run(goal);
  if (result || result.error().code == ErrorCode::kRetry || !has_begun()) return result;
  const Attempt failed = attempt_;
  const auto undo =
      GoalToUndo(goal, failed.at_start, StandingOf(state(), goal, parts_.root.boot_id()));
  const Result<void> undone = undo ? Run(*undo) : Result<void>();
  attempt_ = failed;
  if (!undone) {
    return Retry("{}; undoing it: {}", result.error().message, undone.error().message)
        .WithHint("finish undoing it", RemedyToUndo(goal, volume()));
  }
  if (earlier_stage && state().stage.body) std::ignore = records_.SaveStage(*earlier_stage);
  return result;
}

Result<Facts> Job::ObserveAgain() const {
  Facts facts = CSI_TRY(Observe(parts_, state(), goal_, suspicions_));
  facts.volume = volume();
  facts.attempt = attempt_;
  if (attempt_.failures.empty() || goal_.IsForward()) return facts;
  for (const Target& target : state().targets) {
    if (target.released && target.body && target.repeated_publishes > 0 &&
        CSI_TRY(IsVacant(parts_.root, target.body->path))) {
      facts.released_targets.emplace_back(target.body->path, target.repeated_publishes);
    }
  }
  return facts;
}

Result<void> Job::Ask(const Decision& question, Facts& facts) {
  if (question.step == Step::kAskDriver) {
    facts.attempt.request = attempt_.request = CSI_TRY(ObserveRequest(*this, facts));
  } else if (question.step == Step::kAskAttacher) {
    facts.attempt.attaches = attempt_.attaches = CSI_TRY(driver_.FindAttacher()) != nullptr;
  } else if (question.step == Step::kAskNode) {
    facts.node = CSI_TRY(AskNode());
  } else if (question.step == Step::kProbe) {
    CSI_TRY(Probe(facts));
  } else if (question.step == Step::kCompareViews) {
    facts.same_view = CompareViews(facts);
  } else if (question.step == Step::kFindBinds) {
    facts.binds = CSI_TRY(FindBinds(parts_, state()));
  } else if (question.step == Step::kFindHoldersBeforeCall) {
    const auto target = goal_.HasTarget() ? std::optional(goal_.target) : std::nullopt;
    const auto holders = FindHoldersBeforeCall(parts_, state(), question.path, target);
    if (!holders) return holders.error().As(ErrorCode::kRetry);
    facts.holders_before_call = *holders;
    // Once our mount is gone, nothing else could tell what the holder has.
    if (holders->reason && !operation_.dry_run) CSI_TRY(NoteFootprints(*this, question.path));
  } else if (question.step == Step::kFindHolders) {
    facts.holders = CSI_TRY(FindHoldersAfterCalls(parts_, state()));
  } else if (question.step == Step::kAskOtherReaders) {
    facts.is_needed_by_others = KubeletNeedsRecord(question.path);
  } else {
    facts.unmounted_everywhere = SearchNamespaces(question.path);
  }
  return {};
}

Result<NodeFacts> Job::AskNode() {
  const std::string& driver = driver_.volume().driver;
  NodeFacts node = {.may_be_renamed = driver == kLoopDriverName};
  node.info = CSI_TRY(CSI_TRY(driver_.FindAttacher())->ThisNode(call()));
  if (node.info.max_volumes <= 0 || state().attachment.Exists()) return node;
  if (!operation_.dry_run && !attachments_lock_) {
    attachments_lock_ = CSI_TRY(parts_.root.Lock("attachments " + driver, call()));
  }
  node.attachments = CSI_TRY(CountAttachments(parts_.root, state().key));
  return node;
}

Result<void> Job::SearchNamespaces(const AbsolutePath& path) const {
  if (const Target* target = state().FindTarget(path); target != nullptr && target->pod) {
    CSI_TRY(CheckUnmountedEverywhere(parts_.mounts, parts_.root.disk(), target->pod->binds));
  }
  return CheckUnmountedEverywhere(parts_.mounts, parts_.root.disk(), path);
}

bool Job::KubeletNeedsRecord(const AbsolutePath& path) const {
  if (!parts_.hooks.kubelet_needs) return false;
  const Target* target = state().FindTarget(path);
  if (target == nullptr) return parts_.hooks.kubelet_needs(RecordBeside(path), "", call());
  const PodUse& use = target->pod.value();
  return parts_.hooks.kubelet_needs(use.record_file, use.pod_uid, call());
}

Result<void> Job::CompareViews(const Facts& facts) {
  // With no driver to unmount elsewhere, force would act from here.
  const auto driver_mounts_here = [&] {
    return !driver_.FindDriver() ||
           parts_.host.NamespaceOfDriver(driver_.endpoint()) == parts_.mounts.OwnNamespace();
  };
  for (const AbsolutePath& path : {facts.target.path, facts.staging.path}) {
    if (path != facts.staging.path && !MayHaveActed(facts.target.phase)) continue;
    const MountIdentity* confirmed = state().IdentityAt(path);
    const bool is_of_this_boot =
        confirmed != nullptr && confirmed->boot_id == parts_.root.boot_id();
    CSI_TRY(CheckSameView(parts_.kernel(), path,
                          is_of_this_boot ? std::optional(confirmed->seen_from) : std::nullopt,
                          driver_mounts_here));
  }
  return {};
}

Result<void> Job::Probe(Facts& facts) {
  std::vector<AbsolutePath> paths;
  if (IsMounted(facts.staging.mount)) paths.push_back(facts.staging.path);
  if (IsMounted(facts.target.mount)) paths.push_back(facts.target.path);
  attempt_.is_probed = facts.attempt.is_probed = true;
  if (paths.empty()) return {};
  ReportProgress(call(), fmt::format("the filesystem at {}", paths.front()));
  const auto answers = CSI_TRY(CheckHealth(parts_.kernel(), paths, AtMost(call(), kHungAfter)));
  suspicions_.sick_mounts.clear();
  for (std::size_t i = 0; i < paths.size(); ++i) {
    if (answers[i].state == MountState::kMounted) continue;
    suspicions_.sick_mounts[paths[i]] = answers[i];
  }
  facts = CSI_TRY(ObserveAgain());
  return {};
}

Result<std::vector<Decision>> Job::Forecast(Facts facts) {
  std::vector<Decision> plan;
  while (plan.empty() || plan.back().step < Step::kDone) {
    const Decision next = CSI_TRY(NextStep(facts, goal_));
    if (IsQuestion(next.step)) {
      CSI_TRY(Ask(next, facts));
    } else {
      Predict(facts, goal_, plan.emplace_back(next));
    }
  }
  return plan;
}

std::optional<std::string> Job::PublishSecretsPath() const {
  const auto& asked = request().target_options.publish_secrets_path;
  const Target* known = state().FindUser(goal_.target);
  return asked || goal_.is_declared || known == nullptr || !known->body
             ? asked
             : known->body->options.publish_secrets_path;
}

// Secrets that cannot be read are bad input, and a refusal that can be foreseen should cost no
// call. So find out both before anything is changed.
Result<void> Job::ReadSecretsAhead(const Facts& facts) {
  const std::vector<Decision> plan = CSI_TRY(Forecast(facts));
  for (const Decision& decision : plan) {
    if (decision.step == Step::kAttach) CSI_TRY(driver_.ReadSecrets(SecretsUse::kController));
    if (decision.step == Step::kStage) CSI_TRY(driver_.ReadSecrets(SecretsUse::kStage));
    if (decision.step == Step::kPublish) {
      CSI_TRY(
          driver_.ReadPublishSecrets(goal_.target, {.publish_secrets_path = PublishSecretsPath()}));
    }
  }
  return {};
}

// A step's failure is one more fact for the planner. Only an interruption ends the loop here.
Result<void> Job::TakeAndRemember(const Decision& decision) {
  const Step step = decision.step;
  // The planner repeats a step at most for each publish of each target, and for a restage.
  CSI_CHECK(attempt_.Count(step) <= (state().targets.size() + 2) * 2 * kMostRepeatedPublishes);
  if (step != Step::kAttach) UnlockAttachments();
  if (IsVolumeCall(step) && attempt_.failures.empty()) {
    // Stopping here leaves nothing uncertain, which a call cancelled at its start would.
    if (call().stop.stop_requested()) return Retry("cancelled before the {}", NameOf(step));
    if (operation_.is_still_desired && !operation_.is_still_desired()) {
      return Retry("the request changed before the {}", NameOf(step));
    }
  }
  const bool is_repeat = attempt_.unfinished || (!attempt_.failures.empty() &&
                                                 attempt_.failures.back().decision.step == step);
  seen_ = {};
  Result<void> result = Take(*this, decision);
  UnlockAttachments();
  Remember(attempt_, goal_, decision, result, seen_);
  if (IsVolumeCall(step)) {
    suspicions_.sick_mounts.erase(decision.path);
    if (parts_.hooks.on_step) parts_.hooks.on_step(state().key, step);
  }
  // Ctrl-C is not the driver's refusal, so force must not act on it.
  if (!result && call().stop.stop_requested() && !goal_.IsForward()) return result;
  if (!is_repeat) List(result ? decision : Decision{step});
  return {};
}

void Job::List(const Decision& decision) {
  if (IsVolumeCall(decision.step)) outcome_.steps.push_back(decision.step);
  if (!decision.note.empty()) Note(decision.note);
}

Result<void> Job::RemoveFinishedRecords() {
  std::vector<std::pair<std::string, std::optional<AbsolutePath>>> finished;
  for (const Target* target : FinishedTargets(state()))
    finished.emplace_back(target->name, target->Path());
  // A repeat of this job finds the volume by its own target's link, so that goes last of all.
  std::ranges::stable_partition(finished,
                                [&](const auto& target) { return target.second != goal_.target; });
  for (const auto& [name, path] : finished) {
    CSI_TRY(path == goal_.target ? records_.RemoveTarget(*path, call())
                                 : records_.RemoveOtherTarget(name, call()));
  }
  return records_.RemoveUnusedStage();
}

Result<Outcome> Job::Finish(const Result<void>& result) {
  UnlockAttachments();
  if (operation_.dry_run) {
    CSI_TRY(result);
    return outcome_;
  }
  if (!state().vol_data.Exists()) {
    // A mount whose vol_data.json is gone is unfinished work, and the other records can finish it.
    const auto staging = result ? MountState::kBare : StateOfStaging(parts_, state());
    if (staging && IsMounted(*staging)) return result.error();
    // A crash may have come straight after the removal of vol_data.json.
    if (goal_.kind == Goal::Kind::kUnmount && !attempt_.HasTaken(Step::kRemoveVolData)) {
      const AbsolutePath directory = state().staging_path.Parent();
      if (SyncIfPresent(parts_.root.disk(), {directory}))
        std::ignore = parts_.root.disk().RemoveEmptyDirectory(directory);
    }
  }
  // A request that needed no call may still have changed a body.
  Result<void> tidied = goal_.IsForward() && has_begun() ? records_.Sync() : Result<void>();
  if (tidied) tidied = RemoveFinishedRecords();
  if (result || state().HasRecords()) {
    RememberEndpoint(parts_.root, state().key.driver_directory(), driver_.endpoint());
  }
  CSI_TRY(result);
  if (!tidied) return tidied.error().As(ErrorCode::kRetry);
  return outcome_;
}

}  // namespace csi_shim
