#include <algorithm>

#include "base/text.h"
#include "doctor/checks.h"
#include "doctor/fixes.h"
#include "doctor/wording.h"
#include "mounter/observe.h"
#include "store/kubelet_layout.h"

namespace csi_shim::doctor {
namespace {

// What an unmounted path holds, such as `3 entries, such as "db"`. Empty if it holds nothing.
std::string ContentOf(const Survey& survey, const AbsolutePath& path) {
  const auto kind = survey.disk().KindOf(path);
  if (!kind) return fmt::format("unknown content ({})", kind.error().message);
  if (*kind == FileKind::kMissing || *kind == FileKind::kEmptyFile) return "";
  if (*kind != FileKind::kDirectory) return "a file";
  const auto names = survey.disk().List(path);
  if (!names) return fmt::format("unknown content ({})", names.error().message);
  if (names->size() < 2) return names->empty() ? "" : Quoted(names->front());
  return fmt::format("{} and {} more", Quoted(names->front()), names->size() - 1);
}

Finding StrayData(const Survey& survey, const AbsolutePath& path, std::string_view content,
                  std::string consequence) {
  return {Kind::kStrayData,
          Severity::kWarning,
          path,
          fmt::format("nothing is mounted, yet it holds {}, on the node's own disk", content),
          std::move(consequence),
          MoveAside(survey, path)};
}

void CheckUnusedStage(const Survey& survey, const Site& site, Findings& findings) {
  const VolumeState& volume = *site.volume;
  if (auto pods = PodsThatMayWaitFor(survey, volume); !pods.empty()) {
    findings.push_back({Kind::kMountPending, Severity::kInfo, site.path,
                        fmt::format("{} has a stage and no target, and may be what {} waits for",
                                    VolumeAt(site), ListPods(pods)),
                        "none while kubelet goes on trying", SeeWhyPodWaits(survey, pods.front()),
                        pods});
    return;
  }
  const Fix fix = TearDown(survey, site);
  const bool mounts_nothing =
      (volume.stage.phase == Phase::kDone || volume.stage.phase == Phase::kSkipped) &&
      volume.ConfirmedMount() == nullptr;
  if (site.mounts.empty() && !mounts_nothing) {
    if (survey.IsBlind() || !site.mounts_elsewhere.empty()) return;
    findings.push_back(
        {Kind::kLeftoverRecord, Severity::kWarning, site.path,
         fmt::format("a record of {} remains, with no pod, target or mount; whether the driver "
                     "still holds anything is unknown",
                     VolumeAt(site)),
         "csi-shim counts the volume as in use, and kubelet will never unstage it", fix});
    return;
  }
  const bool is_meant = volume.StageIsPinned();
  findings.push_back(
      {Kind::kStagedUnused, is_meant ? Severity::kInfo : Severity::kWarning, site.path,
       fmt::format("{} is staged{}, and no pod or target uses it", VolumeAt(site),
                   site.mounts.empty() ? "" : " on " + DescribeMount(site.mounts.front())),
       volume.stage.body
           ? "it stays in use until it is unstaged"
           : "kubelet forgets such a stage when it restarts, and then lets the volume be "
             "detached while it is mounted",
       fix});
}

// The daemon is to mount it, so no teardown is the cure.
bool IsDesired(const Survey& survey, const Site& site) {
  return std::ranges::any_of(survey.TargetsAt(site), [&](const Site* target) {
    return target->IsOurTarget() && survey.desired.contains(target->path);
  });
}

Fix AskDaemon(const Survey& survey) {
  return LookWith(survey, "see what holds the daemon up, and start it if it does not run", "list");
}

void CheckBareStaging(const Survey& survey, const Site& site, Findings& findings) {
  const VolumeState& volume = *site.volume;
  const bool has_users = !volume.Users().empty();
  const bool was_mounted = volume.vol_data.body && volume.ConfirmedMount() != nullptr;
  const auto targets = survey.TargetsAt(site);
  if (std::ranges::any_of(targets, [](const Site* one) { return ShowsHostsDisk(*one); })) return;
  if (const std::string content = ContentOf(survey, site.path); !content.empty()) {
    // Some drivers mount nothing here, and keep files of their own.
    const bool may_be_in_use = !was_mounted && (has_users || volume.stage.phase == Phase::kDone ||
                                                volume.stage.phase == Phase::kSkipped);
    findings.push_back(StrayData(
        survey, site.path, content,
        may_be_in_use ? "none if they are the driver's own, which is unknown; leave them while "
                        "the volume is in use"
                      : "kubelet cannot remove the directory, and the next stage hides the files"));
    if (may_be_in_use) {
      findings.back().severity = Severity::kInfo;
      findings.back().fix = LookWith(survey, "leave them", CommandOn("inspect", site.path));
    }
  }
  if (was_mounted && has_users) {
    findings.push_back({Kind::kLeftoverRecord, Severity::kWarning, site.path,
                        fmt::format("{} was staged here, and the mount is gone", VolumeAt(site)),
                        "no further target can be published until it is staged again",
                        IsDesired(survey, site) ? AskDaemon(survey) : TearDown(survey, site)});
  }
}

void CheckStaging(const Survey& survey, const Site& site, Findings& findings) {
  const VolumeState& volume = *site.volume;
  if (site.IsUnmountedEverywhere() && !survey.IsBlind()) CheckBareStaging(survey, site, findings);
  if (!site.is_unused_stage) return;
  if (volume.vol_data.body && !volume.StagingIsMisplaced())
    CheckUnusedStage(survey, site, findings);
  const auto& attachment = volume.attachment.body;
  if (attachment && !attachment->ownership.pinned && !volume.vol_data.Exists() &&
      site.mounts.empty()) {
    findings.push_back(
        {Kind::kLeftoverRecord, Severity::kWarning, survey.layout().VolumeDirectory(volume.key),
         fmt::format("{} was attached for a mount that is no longer there", VolumeAt(site)),
         "no other node can attach it",
         ChangeWith(survey, "detach it", "detach " + AsArguments(attachment->settings.volume))});
  }
}

Finding UnmountedTarget(const Survey& survey, const Site& site) {
  const bool is_desired = IsDesired(survey, site);
  const bool is_first_mount = is_desired
                                  ? site.target->phase < Phase::kLapsed && !site.target->identity
                                  : site.pod != nullptr && site.of_pod->need == Pod::Need::kWaits;
  if (is_first_mount) {
    return {Kind::kMountPending,
            Severity::kInfo,
            site.path,
            fmt::format("it is waiting for {} to be attached, staged or published", VolumeAt(site)),
            "its workload cannot start until then",
            is_desired ? AskDaemon(survey) : SeeWhyPodWaits(survey, *site.of_pod)};
  }
  const bool is_orphan = site.pod != nullptr && !site.of_pod->IsLive();
  return {
      Kind::kLeftoverRecord,
      Severity::kWarning,
      site.path,
      fmt::format("a record of {} remains, and nothing is mounted{}", VolumeAt(site),
                  site.pod != nullptr ? "; " + site.of_pod->DescribeState() : ""),
      is_orphan
          ? "once the pod is gone, kubelet logs an orphaned pod for ever and keeps its directory"
          : "the volume stays in use, and writes to this path land on the node's own disk",
      is_desired ? AskDaemon(survey) : TearDown(survey, site)};
}

// Moving its files away would not stop it from writing more.
Finding BareTargetOfRunningPod(const Survey& survey, const Site& site, const std::string& content) {
  const Kind kind = content.empty() ? Kind::kLeftoverRecord : Kind::kStrayData;
  return {kind,
          Severity::kError,
          site.path,
          fmt::format("the pod is running, and nothing is mounted for {}{}", VolumeAt(site),
                      content.empty() ? "" : "; the directory holds " + content),
          "its writes land on the node's own disk, or will when a container restarts; once it has "
          "stopped, doctor says how to save them",
          StopPod(survey, kind, *site.of_pod)};
}

void CheckBareTarget(const Survey& survey, const Site& site, Findings& findings) {
  const bool has_record = site.target != nullptr && site.target->body;
  if (has_record && !site.target->body->options.verify) return;
  if (const auto occupant = OccupantOf(survey.parts.kernel(), site.path); occupant && *occupant)
    return;
  const std::string harm = site.pod != nullptr ? "kubelet cannot remove the pod's directory"
                                               : "csi-shim leaves it alone";
  const auto has_content =
      HasContent(survey.parts, site.path,
                 has_record ? site.target->drivers_files : std::vector<std::string>());
  const std::string content = has_content && !*has_content ? "" : ContentOf(survey, site.path);
  if (site.pod != nullptr && site.of_pod->need == Pod::Need::kUses && site.target != nullptr) {
    findings.push_back(BareTargetOfRunningPod(survey, site, content));
  } else if (!content.empty()) {
    findings.push_back(StrayData(
        survey, site.path, content,
        fmt::format("these may be a workload's writes, which the volume lacks; {}", harm)));
    findings.back().fix.interrupts = WorkloadsAt(survey, site);
  } else if (has_record) {
    findings.push_back(UnmountedTarget(survey, site));
  } else if (site.target == nullptr && EmptyDirectoriesOf(survey, site).empty()) {
    const AbsolutePath directory = site.path.Parent();
    const std::string beside = ContentOf(survey, directory);
    if (!beside.empty() && survey.mounts.AtOrUnder(directory).empty()) {
      findings.push_back(StrayData(survey, directory, beside, harm));
    }
  }
}

}  // namespace

std::vector<AbsolutePath> EmptyDirectoriesOf(const Survey& survey, const Site& site) {
  if (site.target != nullptr || !site.IsUnmountedEverywhere()) return {};
  if (site.IsStaging() && (site.volume->vol_data.Exists() || !site.volume->Users().empty()))
    return {};
  std::vector<AbsolutePath> empty;
  for (const AbsolutePath& directory : site.IsStaging()
                                           ? DirectoriesOfStage(survey.layout(), site.path)
                                           : std::vector{site.path, site.path.Parent()}) {
    const auto kind = survey.disk().KindOf(directory);
    if (kind && *kind == FileKind::kMissing) continue;
    if (!kind || *kind != FileKind::kDirectory || !survey.mounts.AtOrUnder(directory).empty() ||
        !survey.foreign.On(survey.mounts, directory).empty()) {
      return {};
    }
    const auto names = survey.disk().List(directory);
    const auto is_listed = [&](const std::string& name) {
      return std::ranges::count(empty, directory / name) > 0;
    };
    if (!names || !std::ranges::all_of(*names, is_listed)) return {};
    empty.push_back(directory);
  }
  return empty;
}

void CheckLeftovers(const Survey& survey, const std::set<AbsolutePath>& out_of_reach,
                    Findings& findings) {
  for (const Site& site : survey.sites) {
    if (site.IsStaging()) CheckStaging(survey, site, findings);
    if (survey.IsBlind() || !site.IsUnmountedEverywhere() || out_of_reach.contains(site.path))
      continue;
    if (!site.IsStaging()) CheckBareTarget(survey, site, findings);
    if (const auto empty = EmptyDirectoriesOf(survey, site); !empty.empty()) {
      findings.push_back({Kind::kLeftoverRecord, Severity::kInfo, empty.back(),
                          "an empty directory remains, with no record and no mount",
                          site.IsStaging() ? "none" : "kubelet may keep the pod's directory",
                          RepairWith(survey, "remove the directory")});
    }
  }
}

}  // namespace csi_shim::doctor
