#include "doctor/survey.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "os/processes.h"
#include "store/kubelet_layout.h"
#include "store/volume_reader.h"

namespace csi_shim::doctor {
namespace {

// For a path in the root's own tree. The table misses a mount made since, or behind a symlink.
MountList ConfirmedMounts(const Survey& survey, const AbsolutePath& path) {
  MountList mounts = survey.mounts.AtOrUnder(path);
  if (!mounts.empty()) return mounts;
  if (const auto top = survey.parts.mounts.Find(path); top && *top) mounts.push_back(**top);
  return mounts;
}

void AddSite(Survey& survey, Site site) {
  // Our own target can lie in any filesystem, even one that hangs.
  site.mounts =
      site.IsOurTarget() ? survey.mounts.AtOrUnder(site.path) : ConfirmedMounts(survey, site.path);
  if (site.mounts.empty()) site.mounts_elsewhere = survey.foreign.On(survey.mounts, site.path);
  if (const auto use = PodUseAround(survey.layout(), site.path)) {
    site.of_pod = survey.pods.Find(use->pod_uid);
  }
  survey.sites.push_back(std::move(site));
}

void AddSites(Survey& survey) {
  for (const VolumeState& volume : survey.volumes) {
    if (volume.place.exists) {
      AddSite(survey, {.path = volume.staging_path, .volume = &volume});
    }
    for (const Target* user : volume.Users()) {
      if (user->pod) {
        AddSite(survey, {user->pod->target, &volume, user, &*user->pod});
      } else if (user->body) {
        AddSite(survey, {user->body->path, &volume, user});
      }
    }
  }
  for (const PodUse& use : survey.tree.unrecorded)
    AddSite(survey, {.path = use.target, .pod = &use});
  for (const Site& site : survey.sites) {
    if (site.target != nullptr) survey.targets_of.emplace(site.volume, &site);
    if (site.IsStaging()) survey.stage_of.emplace(site.volume, &site);
  }
  for (const MountEntry& mount : survey.mounts) {
    // Secrets, tokens and the like cannot die.
    if (mount.fs_type == "tmpfs") continue;
    if (auto uid = PodOfInTreeVolume(survey.layout(), mount.mount_point))
      survey.in_tree.emplace_back(&mount, *std::move(uid));
  }
}

void MarkUnusedStages(std::vector<Site>& sites) {
  std::set<Place> of_pods;
  std::set<Place> of_unnamed_pods;
  for (const Site& site : sites) {
    if (site.pod == nullptr || site.target == nullptr || site.mounts.empty()) continue;
    of_pods.insert(site.Shown());
    if (!site.target->body) of_unnamed_pods.insert(site.Shown());
  }
  for (Site& site : sites) {
    if (!site.IsStaging() || !site.volume->Users().empty()) continue;
    const auto& may_be_its_own = site.volume->vol_data.body ? of_unnamed_pods : of_pods;
    site.is_unused_stage = site.mounts.empty() || !may_be_its_own.contains(site.Shown());
  }
}

// Another namespace has mounts on the root that ours lacks.
Blindness FindHiddenMounts(const Survey& survey, bool sees_a_mount) {
  std::map<pid_t, std::pair<const ForeignMount*, const Site*>> one_of_each_namespace;
  for (const Site& site : survey.sites) {
    for (const ForeignMount* foreign : site.mounts_elsewhere) {
      one_of_each_namespace.try_emplace(foreign->where->pid, foreign, &site);
    }
  }
  Blindness blindness;
  for (const auto& [pid, example] : one_of_each_namespace) {
    const bool is_host = survey.IsHost(example.first->where->id);
    if (!is_host && sees_a_mount) continue;
    blindness = {fmt::format("this mount namespace {} not see the host's mounts, as in a debug "
                             "container: process {} ({}) has one at {}, and we have none",
                             is_host ? "does" : "may", pid, example.first->where->command,
                             example.second->path),
                 pid, is_host};
    if (is_host) break;
  }
  return blindness;
}

Blindness FindBlindness(const Survey& survey, std::optional<pid_t> kubelet) {
  const bool sees_a_mount =
      std::ranges::any_of(survey.sites, [](const Site& site) { return !site.mounts.empty(); });
  Blindness blindness = FindHiddenMounts(survey, sees_a_mount);
  if (!blindness.reason.empty()) return blindness;
  if (kubelet == 0) {
    return {.reason =
                "the kubelet runs outside this PID namespace, so we cannot see the host's "
                "processes and their mounts, as in a debug container",
            .is_certain = true};
  }
  const MountEntry* carrier = survey.mounts.Around(survey.layout().Pods());
  const bool is_lent =
      carrier != nullptr && !carrier->root.IsRoot() && !carrier->ReceivesPropagation();
  if (is_lent && !sees_a_mount && !survey.tree.users.empty() && !IsInFirstPidNamespace()) {
    return {.reason =
                "this container may not see the host's mounts: it has the root through a "
                "bind mount without propagation, and no pod's volume is mounted in it"};
  }
  return {};
}

}  // namespace

Survey::Survey(Engine& its_engine, const Clues& its_clues, std::shared_ptr<const NodeScan> its_scan,
               const Call& call)
    : engine(its_engine),
      parts(engine.parts()),
      clues(its_clues),
      scan(std::move(its_scan)),
      mounts(scan->ours()),
      foreign(scan->foreign()),
      pods(parts.root, engine.kubelet().ReadPods(call), clues.objects, mounts, foreign),
      hosts(Ancestors()) {
  for (const auto& [name, pv] : clues.objects.volumes)
    pv_names.emplace(*VolumeKey::Of(pv.volume), name);
}

bool Survey::IsHost(NamespaceId id) const {
  return std::ranges::count(hosts, id, MountNamespaceOf) > 0;
}

std::vector<const Site*> Survey::TargetsAt(const Site& site) const {
  if (!site.IsStaging()) return {&site};
  std::vector<const Site*> targets;
  for (auto [entry, end] = targets_of.equal_range(site.volume); entry != end; ++entry) {
    targets.push_back(entry->second);
  }
  return targets;
}

std::vector<Pod> Survey::PodsAt(const Site& site) const {
  std::vector<Pod> found;
  for (const Site* target : TargetsAt(site)) {
    if (target->of_pod) found.push_back(*target->of_pod);
  }
  return found;
}

std::string Survey::PvAt(const Site& site) const {
  for (const Site* target : TargetsAt(site)) {
    if (target->pod != nullptr && !target->pod->is_inline) return target->pod->name;
  }
  if (site.volume == nullptr) return "";
  const auto named = pv_names.find(site.volume->key);
  return site.volume->place.pv_name.value_or(named == pv_names.end() ? "" : named->second);
}

const Site* Survey::StageOf(const Site& site) const {
  const auto stage = stage_of.find(site.volume);
  return stage == stage_of.end() ? nullptr : stage->second;
}

Result<std::unique_ptr<const Survey>> TakeSurvey(Engine& engine, const Clues& clues,
                                                 const Call& call) {
  const MounterParts& parts = engine.parts();
  auto survey = std::make_unique<Survey>(engine, clues, CSI_TRY(parts.ScanNode()), call);
  survey->tree = CSI_TRY(ReadKubeletTree(parts.root));
  for (const PodUse& use : std::exchange(survey->tree.unrecorded, {})) {
    if (ConfirmedMounts(*survey, use.target).empty()) {
      survey->tree.unrecorded.push_back(use);
    } else {
      AddUnrecordedUser(survey->tree, use);
    }
  }
  survey->volumes = CSI_TRY(ReadAllVolumes(parts.root, survey->tree));
  AddSites(*survey);
  MarkUnusedStages(survey->sites);
  const auto entries = CSI_TRY(ReadDesired(parts.root));
  for (const StoredDesired& entry : entries) {
    if (!entry.body) survey->damaged_desired.push_back(entry);
    if (!entry.body) continue;
    (entry.withdrawn ? survey->withdrawn : survey->desired).insert(entry.body->request.target);
  }
  for (const AbsolutePath& target : survey->desired) survey->withdrawn.erase(target);
  const auto kubelet = ListenerOf(survey->layout().KubeletSocket());
  if (kubelet) survey->hosts.push_back(*kubelet);
  survey->blindness = FindBlindness(*survey, kubelet);
  return survey;
}

}  // namespace csi_shim::doctor
