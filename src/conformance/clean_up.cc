#include "conformance/clean_up.h"

#include <thread>
#include <tuple>

#include "conformance/steps.h"
#include "os/mount_operations.h"

namespace csi_shim::conformance {
namespace {

// An unknown volume that cannot be undone is no reason to spare the user's.
void Leave(Trial& trial, std::string_view leftover, const Subject* subject = nullptr) {
  Session& session = trial.session();
  session.leftovers.push_back(fmt::format("{}: {}", trial.check(), leftover));
  session.not_undone.insert(trial.check());
  const auto& volume = trial.options().volume;
  if (volume && (subject == nullptr || subject->id() == volume)) {
    session.spare_volume = "clean-up failed after " + trial.check();
  }
}

void Undo(Trial& trial, Rpc step, Subject& subject) {
  const MountTable& mounts = trial.session().mounts;
  if (Makes(step) && subject.id().empty() && !Do(trial, step, subject)) {
    return Leave(trial, fmt::format("{} may have made {}", MethodOf(step), subject.name), &subject);
  }
  // Many a driver unmounts once and then deletes the target with all that it still shows.
  if (step == Rpc::kPublish) std::ignore = UnmountAll(mounts, subject.target, 1);
  const Rpc undo = UndoOf(step).value();
  Reply reply = trial.Send(undo, subject);
  // A driver that cannot unmount may still be able to forget what we have unmounted.
  if (!reply.ok() && (step == Rpc::kStage || step == Rpc::kPublish) &&
      UnmountAll(mounts, step == Rpc::kStage ? subject.staging.value() : subject.target)) {
    reply = trial.Send(undo, subject);
  }
  if (!reply.ok() && reply.code != grpc::NOT_FOUND) {
    Leave(trial, fmt::format("{}: {}", DescribeCall(undo, subject), DescribeReply(reply)),
          &subject);
  }
}

Result<void> UndoMounts(Trial& trial) {
  const auto undo_all = [&](Rpc step) {
    for (Footprint::Effect& effect : trial.footprint().Outstanding()) {
      if (effect.step == step) Undo(trial, step, effect.subject);
    }
  };
  undo_all(Rpc::kPublish);
  for (const AbsolutePath& target : trial.footprint().targets()) {
    CSI_TRY(UnmountAll(trial.session().mounts, target));
  }
  undo_all(Rpc::kStage);
  return UnmountAll(trial.session().mounts, trial.directory());
}

}  // namespace

Result<void> UnmountAll(const MountTable& mounts, const AbsolutePath& path,
                        std::size_t layers_to_keep) {
  while (true) {
    const MountList found = CSI_TRY(mounts.AtOrUnder(path));
    if (found.size() <= layers_to_keep) return {};
    // A FUSE server lets go of what it serves a moment after its own mount is gone.
    constexpr Duration kLongestPause{512};
    Result<void> unmounted = UnmountTop(found.back().mount_point);
    for (Duration pause{1};
         !unmounted && unmounted.error().os_error == EBUSY && pause <= kLongestPause; pause *= 2) {
      std::this_thread::sleep_for(pause);
      unmounted = UnmountTop(found.back().mount_point);
    }
    CSI_TRY(unmounted);
  }
}

void CleanUp(Trial& trial) {
  trial.BeginCleanUp();
  const Result<void> unmounted = UndoMounts(trial);
  if (!unmounted) Leave(trial, unmounted.error().message);
  for (auto& [step, key, subject] : trial.footprint().Outstanding()) {
    if (step == Rpc::kStage || step == Rpc::kPublish) continue;
    if (unmounted) {
      Undo(trial, step, subject);
    } else {
      Leave(trial, DescribeCall(UndoOf(step).value(), subject) +
                       ": not sent, since something is still mounted");
    }
  }
  if (unmounted) trial.footprint().RemoveOwnFiles();
  Footprint::Traces traces = trial.footprint().traces();
  traces.names.insert(trial.directory().str() + "/");
  // The user's volume outlives the run, and so may its disk.
  if (trial.options().volume) traces.disks.clear();
  trial.session().traces.emplace_back(trial.check(), std::move(traces));
}

}  // namespace csi_shim::conformance
