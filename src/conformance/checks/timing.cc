// Calls that overlap, as they do after a caller has crashed or timed out.
#include "base/units.h"
#include "conformance/check.h"
#include "conformance/steps.h"
#include "conformance/volume_io.h"

namespace csi_shim::conformance {
namespace {

Verdict TakesStepTogether(Trial& trial, Rpc step, Subject& subject) {
  constexpr int kCopies = 4;
  std::set<std::string> ids;
  for (const Reply& reply : trial.SendTogether(std::vector(kCopies, step), subject)) {
    CSI_TRY(ExpectCode(reply, {grpc::OK, grpc::ABORTED}));
    Subject made = subject;
    if (reply.ok()) Absorb(reply, made);
    if (reply.ok()) ids.insert(made.id());
  }
  if (ids.size() > 1)
    return Verdict::Fail("one volume for one name", fmt::format("it made {}", ids.size())).Grave();
  CSI_TRY(ExpectNoStack(trial));
  return Do(trial, step, subject);
}

Verdict CopesWithDuplicates(Trial& trial) {
  Subject subject = NewSubject(trial);
  if (Takes(trial, Rpc::kCreate))
    CSI_TRY(TakesStepTogether(trial, Rpc::kCreate, subject).SameFaultAs("repeat.create"));
  // A race is not lost every time.
  constexpr int kRounds = 3;
  for (int round = 0; round < kRounds; ++round) {
    for (const Rpc step : kNodeSteps) {
      if (!Takes(trial, step)) continue;
      CSI_TRY(TakesStepTogether(trial, step, subject)
                  .When(fmt::format("with several {} calls at once,", MethodOf(step)))
                  .SameFaultAs(fmt::format("repeat.{}", InfoOf(step).step)));
    }
  }
  return {};
}

// Either may come first, or fail. The calls that follow must work, and the data must be there.
Verdict CopesWithOpposites(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(BringUp(trial, subject));
  CSI_TRY(WriteMarker(trial, subject));
  for (const Rpc reverse : {Rpc::kUnpublish, Rpc::kUnstage}) {
    if (!Takes(trial, reverse)) continue;
    const Rpc forward = OppositeOf(reverse);
    for (const int microseconds : {0, 500, 2000, 8000}) {
      if (reverse == Rpc::kUnstage) CSI_TRY(Do(trial, Rpc::kUnpublish, subject));
      trial.SendTogether({reverse, forward}, subject, std::chrono::microseconds(microseconds));
      trial.model().Mark(subject.id(), Model::State::kUnknown);
      const std::string when =
          fmt::format("after a {} and a {} at once,", MethodOf(reverse), MethodOf(forward));
      CSI_TRY(Do(trial, reverse, subject).When(when));
      CSI_TRY(DoSteps(trial, forward, Rpc::kPublish, subject).When(when));
    }
  }
  return {};
}

Verdict WatchForLateMount(Trial& trial, Rpc step, const Subject& subject, Duration how_long) {
  constexpr Duration kPeriod{10};
  const TimePoint end = std::chrono::steady_clock::now() + how_long;
  do {
    trial.Pause(kPeriod);
    CSI_TRY(Confirm(trial, OppositeOf(step), subject));
  } while (std::chrono::steady_clock::now() < end && trial.CallFor(trial.check()));
  return {};
}

Verdict UndoesAbandonedCall(Trial& trial, Rpc step) {
  Subject subject = NewSubject(trial);
  CSI_TRY(DoStepsBefore(trial, step, subject));
  const TimePoint start = std::chrono::steady_clock::now();
  CSI_TRY(Do(trial, step, subject));
  const auto usual = std::chrono::ceil<Duration>(std::chrono::steady_clock::now() - start);
  CSI_TRY(Do(trial, OppositeOf(step), subject));

  // Long enough for the request to have reached the driver's handler before its reverse does.
  constexpr Duration kHeadStart{10};
  constexpr Duration kShortest{2};
  for (const int fraction : {8, 2}) {
    const Duration deadline = std::max(usual / fraction, kShortest);
    trial.SendOnce(step, subject, deadline, ", with a deadline of " + FormatDuration(deadline));
    trial.Pause(kHeadStart);
    CSI_TRY(ExpectOk(trial.Send(OppositeOf(step), subject)));
    const Duration least = fraction == 2 ? trial.options().late_mount_watch : Duration();
    CSI_TRY(WatchForLateMount(trial, step, subject, std::max(least, 2 * usual))
                .When("after the abandoned call and its reverse"));
  }
  return {};
}

Check AbandonedCheck(Rpc step) {
  const std::string_view reverse = InfoOf(OppositeOf(step)).step;
  return {.id = fmt::format("timing.abandoned-{}", InfoOf(step).step),
          .level = Level::kShould,
          .section = "Timeouts",
          .rule = fmt::format("Once a {} has timed out and {} has answered OK, no mount appears.",
                              MethodOf(step), MethodOf(OppositeOf(step))),
          .needs = NeedsOfStep(step, {needs::kRisk}),
          .run = [step](Trial& trial) { return UndoesAbandonedCall(trial, step); },
          .same_fault_as = {fmt::format("repeat.{}", reverse),
                            fmt::format("nothing-to-undo.{}", reverse)}};
}

}  // namespace

Checks TimingChecks() {
  return {
      {.id = "timing.duplicates",
       .level = Level::kShould,
       .section = "Concurrency",
       .rule = "Identical calls at once, at every step, each answer OK or ABORTED, and mount once.",
       .needs = {needs::kVolume, needs::kRisk},
       .run = CopesWithDuplicates},
      {.id = "timing.opposites",
       .level = Level::kShould,
       .section = "Concurrency",
       .rule = "A stage or a publish that overlaps its reverse loses no data, and can be undone.",
       .needs = {needs::kVolume, needs::kWrites, needs::kRisk},
       .run = CopesWithOpposites,
       .same_fault_as = {"timing.duplicates", "repeat.publish", "repeat.stage", "repeat.unpublish",
                         "repeat.unstage"}},
      AbandonedCheck(Rpc::kStage),
      AbandonedCheck(Rpc::kPublish),
  };
}

}  // namespace csi_shim::conformance
