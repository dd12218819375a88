// mount and umount, and their single steps publish and unpublish.
#include "cli/commands.h"
#include "cli/invocation.h"
#include "cli/likely_slips.h"
#include "cli/options.h"
#include "mounter/admission.h"

namespace csi_shim::cli {
namespace {

Result<int> BringUp(Invocation& invocation, decltype(&Mounter::Mount) operate,
                    std::string_view done) {
  const Arguments& arguments = invocation.arguments();
  MountRequest request;
  request.target_options = CSI_TRY(ReadTargetOptions(arguments));
  request.options = CSI_TRY(ReadVolumeOptions(arguments));
  const Operation operation = CSI_TRY(invocation.BeginChange());
  request.target = CSI_TRY(ResolveTarget(invocation.engine().root(), arguments.Get(kTarget)));
  request.volume = CSI_TRY(invocation.FindVolume(arguments.Get(kVolume)));
  WarnOfPrivateNamespace(invocation, request.target);
  const Outcome outcome = CSI_TRY((invocation.mounter().*operate)(request, operation));
  return invocation.PrintOutcome(
      outcome, request.target,
      fmt::format("{} {} at {}", done, DisplayName(request.volume), request.target));
}

Result<int> TakeDown(Invocation& invocation, bool is_whole_unmount) {
  const Operation operation = CSI_TRY(invocation.BeginTeardown());
  const AbsolutePath target =
      CSI_TRY(ResolveTarget(invocation.engine().root(), invocation.arguments().Get(kTarget)));
  const Mounter& mounter = invocation.mounter();
  const Outcome outcome = CSI_TRY(is_whole_unmount ? mounter.Unmount(target, operation)
                                                   : mounter.Unpublish(target, operation));
  if (!outcome.volume) WarnOfVolumeAsTarget(invocation, invocation.arguments().Get(kTarget));
  return invocation.PrintOutcome(
      outcome, target,
      outcome.volume ? fmt::format("{} {} from {}", is_whole_unmount ? "unmounted" : "unpublished",
                                   DisplayName(*outcome.volume), target)
                     : fmt::format("nothing is mounted at {}", target));
}

}  // namespace

Command MountCommand() {
  return {"mount",
          kEverydayGroup,
          "Attach, stage and publish a volume, as far as its driver does",
          Options{kVolume, kTarget, kManifest} + PublishOptions(),
          {"mount data /srv/data", "mount pv-orders /srv/orders --manifest pv.yaml",
           "mount vol-7 /srv/db --endpoint /run/ebs/csi.sock --fs-type xfs --secrets /etc/ebs.env"},
          [](Invocation& invocation) { return BringUp(invocation, &Mounter::Mount, "mounted"); }};
}

Command PublishCommand() {
  return {
      "publish",
      kStepGroup,
      "Make a staged volume appear at a target",
      Options{kVolume, kTarget, kManifest} + PublishOptions(),
      {"publish data /srv/data --read-only"},
      [](Invocation& invocation) { return BringUp(invocation, &Mounter::Publish, "published"); }};
}

Command UmountCommand() {
  return {"umount",
          kEverydayGroup,
          "Give a target back; after the last, undo the rest of the mount",
          Options{kTarget, kForce, kAgent, kDryRun} + ControllerOptions(),
          {"umount /srv/data"},
          [](Invocation& invocation) { return TakeDown(invocation, /*is_whole_unmount=*/true); }};
}

Command UnpublishCommand() {
  return {"unpublish",
          kStepGroup,
          "Take a volume away from a target, and leave it staged",
          {kTarget, kForce, kAgent, kDryRun},
          {"unpublish /srv/data"},
          [](Invocation& invocation) { return TakeDown(invocation, /*is_whole_unmount=*/false); }};
}

}  // namespace csi_shim::cli
