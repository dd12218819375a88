// Calls that overlap, as they do after a caller has crashed or timed out.
#include "conformance/check.h"
#include "conformance/steps.h"

namespace csi_shim::conformance {
namespace {

Verdict TakesStepTogether(Trial& trial, Rpc step, Subject& subject) {
  constexpr int kCopies = 4;
  for (const Reply& reply : trial.SendTogether(step, subject, kCopies)) {
    CSI_TRY(ExpectCode(reply, {grpc::OK, grpc::ABORTED}));
  }
  CSI_TRY(ExpectNoStack(trial));
  return Do(trial, step, subject);
}

Verdict CopesWithDuplicates(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(Do(trial, Rpc::kCreate, subject));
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
    trial.SendAndAbandon(step, subject, std::max(usual / fraction, kShortest));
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
      AbandonedCheck(Rpc::kStage),
      AbandonedCheck(Rpc::kPublish),
  };
}

}  // namespace csi_shim::conformance
