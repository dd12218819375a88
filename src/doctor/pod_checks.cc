// Troubles that start from a pod, and leave no trace in a volume's records.
#include "doctor/checks.h"
#include "doctor/fixes.h"
#include "doctor/wording.h"

namespace csi_shim::doctor {
namespace {

// After a final error kubelet keeps no directory of the stage, so only the Events have the cause.
void CheckRefusals(const Survey& survey, Findings& findings) {
  constexpr std::int64_t kPassingFailures = 2;
  const auto& warnings = survey.clues.objects.mount_warnings;
  for (const std::string& uid : survey.pods.of_kubelet().waiting()) {
    const auto warning = warnings.find(uid);
    const Pod pod = survey.pods.Find(uid);
    if (warning == warnings.end() || pod.need != Pod::Need::kWaits) continue;
    Fix fix = SeeWhyPodWaits(survey, pod);
    fix.action =
        "mend what that error names; kubelet tries again within two minutes, and the "
        "pod's events show each try";
    findings.push_back(
        {Kind::kMountRefused,
         warning->second.count > kPassingFailures ? Severity::kError : Severity::kInfo,
         survey.layout().Pods() / uid,
         "kubelet reports: " + warning->second.message,
         "the pod stays in ContainerCreating",
         std::move(fix),
         {pod}});
  }
}

void CheckSubPaths(const Survey& survey, Findings& findings) {
  for (const Site& site : survey.sites) {
    if (site.pod == nullptr || site.pod->block_link || site.of_pod->need != Pod::Need::kUses)
      continue;
    for (const MountEntry& bind : survey.mounts.AtOrUnder(site.pod->binds)) {
      // A driver of secrets replaces its files on purpose.
      if (!bind.is_deleted || (site.pod->is_inline && bind.fs_type == "tmpfs")) continue;
      findings.push_back(
          {Kind::kSubPathLost,
           Severity::kError,
           bind.mount_point,
           fmt::format("its subPath {} has been deleted from {}", bind.root.Name(), VolumeAt(site)),
           "what the container writes there fails or is lost; a new pod gets what is there now",
           TearDown(survey, site),
           {*site.of_pod},
           site.volume == nullptr ? std::nullopt : site.volume->Identify(),
           survey.PvAt(site)});
    }
  }
}

void CheckKubelet(const Survey& survey, Findings& findings) {
  const AbsolutePath socket = survey.layout().KubeletSocket();
  const auto had_kubelet = survey.disk().KindOf(socket.Parent());
  if (survey.pods.kubelet_runs() || survey.pods.running().empty() || !had_kubelet ||
      *had_kubelet == FileKind::kMissing)
    return;
  findings.push_back({Kind::kKubeletDown, Severity::kError, survey.layout().root(),
                      "pods are running, and their kubelet is not",
                      "no pod starts or stops, and the cluster may detach their volumes by force",
                      LookWith(survey, "start kubelet, then look again", "doctor")});
  // With kubelet down, no pod here can be newer than the objects.
  const auto& listed = survey.clues.objects.pods;
  for (const Site& site : survey.sites) {
    if (site.pod == nullptr || site.mounts.empty() || !site.of_pod->has_container ||
        listed.empty() || listed.contains(site.of_pod->uid))
      continue;
    findings.push_back(
        {Kind::kMountHeld, Severity::kError, site.path,
         fmt::format("it is deleted from the cluster, and still runs with {}", VolumeAt(site)),
         "its replacement may write to the same volume from another node",
         StopPod(survey, Kind::kMountHeld, *site.of_pod)});
  }
}

}  // namespace

void CheckPods(const Survey& survey, Findings& findings) {
  CheckRefusals(survey, findings);
  CheckSubPaths(survey, findings);
  CheckKubelet(survey, findings);
}

}  // namespace csi_shim::doctor
