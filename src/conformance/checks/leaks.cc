// What is left when all is undone. These cover the volumes of every check before them.

#include "conformance/check.h"
#include "conformance/clean_up.h"
#include "conformance/residue.h"
#include "conformance/steps.h"

namespace csi_shim::conformance {
namespace {

constexpr const char* kLeakSection = "NodeUnpublishVolume, NodeUnstageVolume, DeleteVolume";

pid_t NodeServer(Trial& trial) { return trial.session().node.endpoint().Listener(); }

Verdict LiveOnce(Trial& trial, std::string_view label) {
  Subject subject = NewSubject(trial, label);
  CSI_TRY(BringUp(trial, subject));
  if (Takes(trial, Rpc::kStats)) trial.Send(Rpc::kStats, subject);
  return DoSteps(trial, Rpc::kUnpublish, Rpc::kDelete, subject);
}

// A driver may clean up in the background.
Verdict Eventually(Trial& trial, const std::function<Verdict()>& look) {
  constexpr Duration kLongestPause{1024};
  Verdict verdict = look();
  for (Duration pause{16}; !verdict && pause <= kLongestPause; pause *= 2) {
    trial.Pause(pause);
    verdict = look();
  }
  return verdict;
}

using Finder = std::optional<std::string> (Census::*)(const Footprint::Traces&) const;

Verdict FindsNothingLeft(Trial& trial, Finder find) {
  Session& session = trial.session();
  // So that it checks something when it runs alone.
  Trial life(session, trial.check());
  const Verdict lived = LiveOnce(life, "a");
  trial.Adopt(life);
  CleanUp(life);
  CSI_TRY(lived);
  const pid_t server = NodeServer(trial);
  return Eventually(trial, [&]() -> Verdict {
    const Census census(session.mounts, server, session.last_old_disk);
    for (const auto& [check, traces] : session.traces) {
      const auto left = session.not_undone.contains(check) ? std::nullopt : (census.*find)(traces);
      if (!left) continue;
      trial.companions().insert(check);
      return Verdict::Fail("nothing left of a volume that is gone",
                           fmt::format("after {}, {}", check, *left))
          .SameFaultAs(check);
    }
    return {};
  });
}

Verdict KeepsItsProcessLean(Trial& trial) {
  const pid_t server = NodeServer(trial);
  CSI_TRY(LiveOnce(trial, "first"));
  const auto before = UsageOf(server);
  if (!before) return Verdict::Skip("the driver's process cannot be seen");
  constexpr int kLives = 6;
  for (int life = 0; life < kLives; ++life) CSI_TRY(LiveOnce(trial, std::to_string(life)));
  return Eventually(trial, [&]() -> Verdict {
    const ProcessUsage after = UsageOf(server).value_or(*before);
    // A pool of threads or connections grows too, but not with every volume.
    for (const auto& [amount, noun] : {std::pair{&ProcessUsage::descriptors, "descriptors"},
                                       {&ProcessUsage::children, "child processes"},
                                       {&ProcessUsage::threads, "threads"}}) {
      if (after.*amount - *before.*amount < kLives) continue;
      return Verdict::Fail("a process that does not grow with each volume",
                           fmt::format("it had {} {}, and has {} after {} more volumes",
                                       *before.*amount, noun, after.*amount, kLives));
    }
    return {};
  });
}

}  // namespace

Checks LeakChecks() {
  return {
      {.id = "leaks.driver",
       .section = kLeakSection,
       .rule = "The driver's process keeps no descriptor, thread or child for each volume that it "
               "has had.",
       .needs = {needs::kVolume},
       .run = KeepsItsProcessLean},
      {.id = "leaks.node",
       .section = kLeakSection,
       .rule = "No mount, device or process is left of any volume of the run.",
       .needs = {needs::kVolume},
       .run =
           [](Trial& trial) { return FindsNothingLeft(trial, &Census::FindMountDeviceOrProcess); }},
  };
}

Checks CrashLeakChecks() {
  return {
      {.id = "crash.leaks",
       .section = kLeakSection,
       .rule = "No mount, device or process is left of a call that was killed.",
       .needs = {needs::kVolume, needs::kDriverCommand},
       .run =
           [](Trial& trial) { return FindsNothingLeft(trial, &Census::FindMountDeviceOrProcess); },
       .same_fault_as = {"leaks.node"}},
      {.id = "crash.files",
       .level = Level::kShould,
       .section = kLeakSection,
       .rule = "No file that a killed call had made is left once its volume is deleted.",
       .needs = {needs::kOwnVolume, needs::kDriverCommand},
       .run = [](Trial& trial) { return FindsNothingLeft(trial, &Census::FindFile); }},
  };
}

}  // namespace csi_shim::conformance
