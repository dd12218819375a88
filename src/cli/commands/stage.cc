// stage and unstage.
#include "cli/commands.h"
#include "cli/invocation.h"
#include "cli/likely_slips.h"
#include "cli/options.h"

namespace csi_shim::cli {
namespace {

constexpr Option kVolumeToUnstage = {"VOLUME", "", "The volume's handle, or its name"};
constexpr Option kStagingPath = {"--path", "STAGING_PATH",
                                 "Undo whatever is staged there, in place of VOLUME"};

Result<int> RunStage(Invocation& invocation) {
  const VolumeOptions options = CSI_TRY(ReadVolumeOptions(invocation.arguments()));
  const Operation operation = CSI_TRY(invocation.BeginChange());
  const VolumeId volume = CSI_TRY(invocation.FindVolume(invocation.arguments().Get(kVolume)));
  WarnOfPrivateNamespace(invocation, invocation.engine().layout().Plugins());
  const Outcome outcome = CSI_TRY(invocation.mounter().Stage(volume, options, operation));
  return invocation.PrintOutcome(outcome, std::nullopt, outcome.staging_path.value().str());
}

Result<int> RunUnstage(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  if (arguments.Has(kVolumeToUnstage) == arguments.Has(kStagingPath)) {
    return Usage("unstage takes either VOLUME or --path").WithHint("see csi-shim unstage --help");
  }
  const Operation operation = CSI_TRY(invocation.BeginChange());
  Outcome outcome;
  if (const auto text = arguments.Find(kStagingPath)) {
    const AbsolutePath path = CSI_TRY(invocation.engine().ResolveStagingPath(*text));
    outcome = CSI_TRY(invocation.mounter().UnstagePath(path, operation));
  } else if (const auto volume =
                 CSI_TRY(invocation.FindVolumeToUndo(arguments.Get(kVolumeToUnstage)))) {
    outcome = CSI_TRY(invocation.mounter().Unstage(*volume, operation));
  } else {
    WarnOfTargetAsVolume(invocation, arguments.Get(kVolumeToUnstage));
  }
  const std::string name = outcome.volume
                               ? DisplayName(*outcome.volume)
                               : arguments.Get(kVolumeToUnstage) + arguments.Get(kStagingPath);
  return invocation.PrintOutcome(
      outcome, std::nullopt, outcome.steps.empty() ? name + " is not staged" : "unstaged " + name);
}

}  // namespace

Command StageCommand() {
  return {"stage",
          kStepGroup,
          "Record a volume, have its driver stage it, and print the staging path",
          Options{kVolume, kManifest} + VolumeUseOptions(),
          {"stage data",
           "stage vol-7 --endpoint /run/ebs/csi.sock --publish-context devicePath=/dev/xvdf"},
          RunStage};
}

Command UnstageCommand() {
  return {"unstage",
          kStepGroup,
          "Undo a stage from its vol_data.json alone",
          {kVolumeToUnstage, kStagingPath, kForce, kDryRun},
          {"unstage data",
           "unstage --root /var/lib/kubelet --path "
           "/var/lib/kubelet/plugins/kubernetes.io/csi/pv/pv-7/globalmount"},
          RunUnstage};
}

}  // namespace csi_shim::cli
