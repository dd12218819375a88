#include "doctor/causes.h"

#include <sys/stat.h>

#include <algorithm>
#include <ctime>

#include "base/text.h"
#include "base/units.h"
#include "doctor/checks.h"
#include "doctor/fixes.h"
#include "os/processes.h"

namespace csi_shim::doctor {
namespace {

bool IsAnyOf(const Finding& finding, std::initializer_list<Kind> kinds) {
  return std::ranges::count(kinds, finding.kind) > 0;
}

bool IsSickMount(const Finding& finding) {
  return IsAnyOf(finding, {Kind::kMountBroken, Kind::kMountHung, Kind::kMountImpaired});
}

bool IsAboutAttaching(const Finding& finding) {
  return IsAnyOf(finding, {Kind::kAttachmentMissing, Kind::kAttachedElsewhere});
}

bool IsAboutDriver(const Finding& finding) {
  return IsAnyOf(finding, {Kind::kDriverUnreachable, Kind::kDriverUnregistered});
}

// Removes each finding for which `cause_of` gives another. No cause may have a cause itself.
void Fold(Findings& findings, const std::function<Finding*(const Finding&)>& cause_of) {
  std::vector<Finding*> causes;
  for (const Finding& finding : findings) causes.push_back(cause_of(finding));
  const auto is_folded = [&](std::size_t i) { return causes[i] && causes[i] != &findings[i]; };
  for (std::size_t i = 0; i < findings.size(); ++i) {
    if (is_folded(i)) causes[i]->Absorb(findings[i]);
  }
  Findings kept;
  for (std::size_t i = 0; i < findings.size(); ++i) {
    if (!is_folded(i)) kept.push_back(std::move(findings[i]));
  }
  findings = std::move(kept);
}

template <typename Key>
Finding* CauseAt(const std::map<Key, Finding*>& causes, const Key& key) {
  const auto cause = causes.find(key);
  return cause == causes.end() ? nullptr : cause->second;
}

// Whatever ails a stage shows in every target, and in what the driver says.
void FoldIntoStages(const Survey& survey, Findings& findings) {
  std::set<AbsolutePath> stages;
  for (const auto& [volume, site] : survey.stage_of) stages.insert(site->path);
  std::map<VolumeId, Finding*> of_stage;
  std::map<VolumeId, Finding*> of_any_mount;
  for (Finding& finding : findings) {
    if (!finding.volume) continue;
    if (IsSickMount(finding)) of_any_mount.emplace(*finding.volume, &finding);
    if (finding.kind == Kind::kStagingLost ||
        (IsSickMount(finding) && stages.contains(finding.path)))
      of_stage.emplace(*finding.volume, &finding);
  }
  Fold(findings, [&](const Finding& finding) -> Finding* {
    if (!finding.volume) return nullptr;
    Finding* stage = CauseAt(of_stage, *finding.volume);
    if (finding.kind == Kind::kVolumeAbnormal)
      return stage != nullptr ? stage : CauseAt(of_any_mount, *finding.volume);
    const bool follows = IsSickMount(finding) || finding.kind == Kind::kStagingLost ||
                         (finding.kind == Kind::kSubPathLost && stage != nullptr &&
                          stage->severity == Severity::kError);
    return follows ? stage : nullptr;
  });
}

// A fix that goes through a driver must wait for that driver.
void FoldIntoDrivers(const Survey& survey, Findings& findings) {
  if (!survey.pods.kubelet_runs()) return;
  std::map<std::string, Finding*> causes;
  for (Finding& finding : findings) {
    if (finding.kind == Kind::kDriverUnreachable) causes.emplace(finding.driver, &finding);
  }
  Fold(findings, [&](const Finding& finding) {
    return finding.fix.needs_driver ? CauseAt(causes, finding.driver) : nullptr;
  });
}

// A pod waits because of whatever is wrong with its volumes.
void FoldWaitingPods(const Survey& survey, Findings& findings) {
  const auto is_wait = [](const Finding& finding) {
    return IsAnyOf(finding, {Kind::kMountRefused, Kind::kMountPending});
  };
  std::map<std::string, Finding*> by_pod;
  std::map<std::string, Finding*> by_pv;
  std::map<std::string, Finding*> refusals;
  for (Finding& finding : findings) {
    if (finding.kind == Kind::kMountRefused) refusals.emplace(finding.pods.front().uid, &finding);
    const bool stops_mounts =
        IsSickMount(finding) || IsAboutDriver(finding) || IsAboutAttaching(finding);
    if (!finding.IsFault() || !stops_mounts) continue;
    for (const Pod& pod : finding.pods) by_pod.emplace(pod.uid, &finding);
    by_pv.emplace(finding.pv_name, &finding);
  }
  const ClusterObjects& objects = survey.clues.objects;
  Fold(findings, [&](const Finding& finding) -> Finding* {
    if (!is_wait(finding) || finding.pods.size() != 1) return nullptr;
    const std::string& uid = finding.pods.front().uid;
    if (Finding* cause = CauseAt(by_pod, uid)) return cause;
    if (const auto pod = objects.pods.find(uid); pod != objects.pods.end()) {
      for (const std::string& pv : objects.VolumesOf(pod->second)) {
        if (Finding* cause = CauseAt(by_pv, pv)) return cause;
      }
    }
    return CauseAt(refusals, uid);
  });
}

// The time since the boot, while that is short and kubelet has pods from before it.
std::optional<Duration> TimeSinceReboot(const Survey& survey) {
  constexpr Duration kRecovery = std::chrono::minutes(5);
  const auto age = AgeOf(1);
  if (!age || *age > kRecovery) return std::nullopt;
  // A container's process 1 is young too. A node that is one has its kubelet inside.
  if (!IsInFirstPidNamespace() && ListenerOf(survey.layout().KubeletSocket()).value_or(0) == 0)
    return std::nullopt;
  const auto boot = std::chrono::system_clock::to_time_t(std::chrono::system_clock::now() - *age);
  const bool has_older_pod = std::ranges::any_of(survey.sites, [&](const Site& site) {
    struct stat status = {};
    return site.pod != nullptr && stat(site.pod->pod_directory.c_str(), &status) == 0 &&
           status.st_mtime + 1 < boot;
  });
  return has_older_pod ? age : std::nullopt;
}

// Until kubelet and the drivers are back, every record of the last boot looks abandoned.
void FoldIntoReboot(const Survey& survey, Findings& findings) {
  const auto passes = [&](const Finding& finding) {
    if (IsAboutDriver(finding)) return FailingPluginOf(survey, finding.driver) == nullptr;
    return IsAnyOf(finding, {Kind::kLeftoverRecord, Kind::kStagedUnused, Kind::kSocketStale,
                             Kind::kKubeletDown, Kind::kMountRefused, Kind::kMountPending,
                             Kind::kAttachmentUnused});
  };
  const auto age = std::ranges::any_of(findings, passes) ? TimeSinceReboot(survey) : std::nullopt;
  if (!age) return;
  findings.push_back({Kind::kMountPending, Severity::kInfo, survey.layout().root(),
                      fmt::format("the node started {} ago, and its volumes are not all back yet",
                                  FormatDuration(std::chrono::floor<std::chrono::seconds>(*age))),
                      "none while kubelet and the drivers start",
                      LookWith(survey, "wait, then look again", "doctor")});
  Fold(findings,
       [&](const Finding& finding) { return passes(finding) ? &findings.back() : nullptr; });
}

// For a pod whose volumes gave no finding.
std::string VerdictOn(const std::string& uid, const PodObject& pod, const ClusterObjects& objects) {
  constexpr std::string_view kElsewhere = "The trouble is not a volume's";
  if (!pod.failure.empty())
    return fmt::format("{}: the container {} fails with {}.", kElsewhere, pod.failing_container,
                       pod.failure);
  if (pod.state == PodState::kFinished) return "The pod has finished, and holds no volume.";
  if (pod.state == PodState::kRunning) return "The pod is running, and its volumes are well.";
  const auto warning = objects.other_warnings.find(uid);
  if (warning != objects.other_warnings.end() && pod.state == PodState::kStarting)
    return "Nothing is wrong with its volumes on this node. Its last warning: " +
           warning->second.message;
  return fmt::format("The pod is {}, and nothing is wrong with its volumes.",
                     pod.state == PodState::kTerminating ? "terminating" : "starting");
}

}  // namespace

void FoldIntoCauses(const Survey& survey, Findings& findings) {
  FoldIntoStages(survey, findings);
  FoldWaitingPods(survey, findings);
  FoldIntoDrivers(survey, findings);
  FoldIntoReboot(survey, findings);
}

Result<Topic> ParseTopic(const std::string& text) {
  const auto parts = Split(text, '/');
  if (std::ranges::count(parts, "") == 0) {
    if (parts.size() == 3 && parts[0] == "pod")
      return Topic{.pod = text.substr(text.find('/') + 1)};
    if (parts.size() == 2 && parts[0] == "pv") return Topic{.pv_name = std::string(parts[1])};
  }
  return Usage("{} is neither pod/NAMESPACE/NAME nor pv/NAME", Quoted(text));
}

void NarrowTo(const Topic& topic, const ClusterObjects& objects, Diagnosis& diagnosis) {
  // That explains no trouble yet.
  std::erase_if(diagnosis.findings,
                [](const Finding& one) { return one.kind == Kind::kVolumeNearlyFull; });
  const auto pod = std::ranges::find_if(
      objects.pods, [&](const auto& entry) { return entry.second.name == topic.pod; });
  const bool is_listed = pod != objects.pods.end();
  const auto pv_names = is_listed ? objects.VolumesOf(pod->second) : std::vector{topic.pv_name};
  const auto is_its_own = [&](const Finding& finding) {
    return (!topic.pod.empty() && std::ranges::count(finding.pods, topic.pod, &Pod::name) > 0) ||
           (!finding.pv_name.empty() && std::ranges::count(pv_names, finding.pv_name) > 0) ||
           (IsAboutDriver(finding) && objects.volumes.contains(topic.pv_name) &&
            objects.volumes.at(topic.pv_name).volume.driver == finding.driver);
  };
  Findings& findings = diagnosis.findings;
  std::erase_if(findings, [&](const Finding& finding) {
    if (IsAnyOf(finding, {Kind::kViewPartial, Kind::kRootReadOnly, Kind::kKubeletDown}))
      return !finding.IsFault();
    const bool is_wait =
        IsAboutAttaching(finding) || IsAnyOf(finding, {Kind::kMountPending, Kind::kMountRefused});
    return !is_its_own(finding) || (!finding.IsFault() && !is_wait);
  });
  // What we have seen ourselves outweighs a driver's opinion, and our own blind spots.
  std::ranges::stable_sort(findings, {}, [](const Finding& finding) {
    return std::pair(!finding.IsFault(),
                     IsAnyOf(finding, {Kind::kVolumeAbnormal, Kind::kViewPartial}));
  });
  if (!findings.empty()) {
    findings.erase(findings.begin() + 1, findings.end());
  } else if (is_listed) {
    diagnosis.verdict = VerdictOn(pod->first, pod->second, objects);
  } else {
    diagnosis.verdict = "Nothing on this node is wrong with it.";
  }
}

}  // namespace csi_shim::doctor
