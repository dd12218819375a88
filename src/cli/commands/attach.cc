// attach and detach.
#include "cli/commands.h"
#include "cli/invocation.h"
#include "cli/likely_slips.h"
#include "cli/options.h"

namespace csi_shim::cli {
namespace {

Result<int> RunAttach(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  const VolumeOptions options = CSI_TRY(ReadVolumeOptions(arguments));
  const Operation operation = CSI_TRY(invocation.BeginChange());
  const VolumeId volume = CSI_TRY(invocation.FindVolume(arguments.Get(kVolume)));
  const Outcome outcome = CSI_TRY(invocation.mounter().Attach(
      volume, options, CSI_TRY(ReadTargetOptions(arguments)).read_only, operation));
  return invocation.PrintOutcome(outcome, std::nullopt,
                                 outcome.steps.empty() ? "" : "attached " + DisplayName(volume));
}

Result<int> RunDetach(Invocation& invocation) {
  const std::string handle = invocation.arguments().Get(kVolume);
  const Operation operation = CSI_TRY(invocation.BeginTeardown());
  Outcome outcome;
  if (const auto volume = CSI_TRY(invocation.FindVolumeToUndo(handle))) {
    outcome = CSI_TRY(invocation.mounter().Detach(*volume, operation));
  } else {
    WarnOfTargetAsVolume(invocation, handle);
  }
  const std::string name = outcome.volume ? DisplayName(*outcome.volume) : handle;
  return invocation.PrintOutcome(
      outcome, std::nullopt,
      outcome.steps.empty() ? name + " is not attached" : "detached " + name);
}

}  // namespace

Command AttachCommand() {
  return {
      "attach",
      kStepGroup,
      "Attach a volume to this node",
      Options{kVolume} + VolumeUseOptions(),
      {"attach data",
       "attach vol-7 --endpoint /run/ebs/node.sock --controller-endpoint /run/ebs/controller.sock"},
      RunAttach};
}

Command DetachCommand() {
  return {"detach",
          kStepGroup,
          "Detach a volume that is no longer in use",
          Options{kVolume, kForce, kDryRun} + ControllerOptions(),
          {"detach data"},
          RunDetach};
}

}  // namespace csi_shim::cli
