#include <algorithm>
#include <map>
#include <unordered_set>

#include "base/text.h"
#include "doctor/checks.h"
#include "doctor/wording.h"
#include "mounter/holders.h"
#include "mounts/holders.h"

namespace csi_shim::doctor {
namespace {

constexpr std::string_view kStaysBusy =
    "its filesystem lives on there after an unstage, so a detach pulls the disk from under it";

Finding HeldInNamespace(const Site& site, const ForeignMount& foreign) {
  const MountNamespace& where = *foreign.where;
  return {Kind::kMountHeld,
          Severity::kWarning,
          site.path,
          foreign.Describe(VolumeAt(site)),
          std::string(kStaysBusy),
          CommandOn(fmt::format("nsenter --target {} --mount umount", where.pid),
                    foreign.mount->mount_point)};
}

Finding HeldByProcess(const Site& site, const OpenFile& file) {
  return {Kind::kMountHeld,
          Severity::kWarning,
          site.path,
          fmt::format("{} {}, and so holds {}", file.holder, file.how, VolumeAt(site)),
          site.IsStaging() ? "its filesystem is busy, so the unstage cannot finish"
                           : "the target's last call is unconfirmed; if that was an unmount, it "
                             "cannot finish while the target is busy",
          file.pid != 0 ? fmt::format("kill {}", file.pid) : "lsblk"};
}

// Finds the stage whose filesystem a mount shows all or a part of.
class StagedFilesystems {
 public:
  struct Stage {
    const Site* site;
    int mount_id;
    bool is_unused;  // Nor is any other stage of the same directory used.
  };

  explicit StagedFilesystems(const Survey& survey) {
    for (const Site& site : survey.sites) {
      if (!site.IsStaging()) continue;
      for (const MountEntry& mount : site.mounts) {
        Stage& stage =
            stages_.try_emplace({mount.device, mount.root}, &site, mount.id, true).first->second;
        stage.is_unused = stage.is_unused && site.is_unused_stage;
      }
    }
  }

  const Stage* Behind(const MountEntry& mount) const {
    for (AbsolutePath root = mount.root;; root = root.Parent()) {
      if (const auto found = stages_.find({mount.device, root}); found != stages_.end()) {
        return &found->second;
      }
      if (root.IsRoot()) return nullptr;
    }
  }

 private:
  std::map<Place, Stage> stages_;
};

// The same rule as the unstage has: a later mount that is no volume's own, and no twin of one.
void CheckBinds(const Survey& survey, const StagedFilesystems& staged, Findings& findings) {
  std::unordered_set<int> of_sites;
  for (const Site& site : survey.sites) {
    for (const MountEntry& mount : site.mounts) of_sites.insert(mount.id);
  }
  std::unordered_set<int> older;
  std::set<Place> known_places;
  std::vector<std::pair<const MountEntry*, const Site*>> strangers;
  for (const MountEntry& mount : survey.mounts.all()) {
    older.insert(mount.id);
    const auto* stage = staged.Behind(mount);
    if (stage == nullptr) continue;
    if (of_sites.contains(mount.id) || !older.contains(stage->mount_id) ||
        IsAccountedFor(survey.parts, mount)) {
      known_places.insert(PlaceOf(mount, survey.mounts.by_id()));
    } else {
      strangers.emplace_back(&mount, stage->site);
    }
  }
  for (const auto& [mount, site] : strangers) {
    if (!known_places.insert(PlaceOf(*mount, survey.mounts.by_id())).second) continue;
    findings.push_back({Kind::kMountHeld, Severity::kWarning, site->path,
                        fmt::format("the filesystem of {} is also mounted at {}", VolumeAt(*site),
                                    mount->mount_point),
                        "the unstage is withheld until that mount is gone",
                        CommandOn("umount", mount->mount_point)});
  }
}

// While a volume has users, their containers are meant to hold it.
void CheckNamespaces(const Survey& survey, const StagedFilesystems& staged, Findings& findings) {
  std::set<Place> our_places;
  for (const MountEntry& mount : survey.mounts.all()) {
    const auto* stage = staged.Behind(mount);
    if (stage != nullptr && stage->is_unused)
      our_places.insert(PlaceOf(mount, survey.mounts.by_id()));
  }
  if (our_places.empty()) return;
  std::set<std::pair<const Site*, pid_t>> named;
  for (const ForeignMount& foreign : survey.foreign.all()) {
    const auto* stage = staged.Behind(*foreign.mount);
    if (stage == nullptr || !stage->is_unused) continue;
    const Place staging = survey.mounts.PlaceAt(stage->site->path);
    const bool is_on_staging =
        foreign.place.first == staging.first && foreign.place.second.IsAtOrUnder(staging.second);
    const bool holds = is_on_staging ? !foreign.Follows(survey.mounts.Around(stage->site->path))
                                     : !our_places.contains(foreign.place);
    if (holds && named.emplace(stage->site, foreign.where->pid).second) {
      findings.push_back(HeldInNamespace(*stage->site, foreign));
    }
  }
}

// The devices that an unfinished teardown of ours waits for, if they are still the same disks.
std::vector<SoleDevice> AwaitedDevices(const Survey& survey, const Site& site) {
  if (!site.IsUnmountedEverywhere() || !site.volume->staging.Exists()) return {};
  std::vector<SoleDevice> devices = site.volume->SoleDevices(survey.parts.root.boot_id());
  std::erase_if(devices,
                [&](const SoleDevice& sole) { return survey.parts.host.HasVanished(sole.device); });
  return devices;
}

void CheckProcessesAndDevices(const Survey& survey, Findings& findings) {
  std::optional<std::vector<OpenFile>> open_files;
  const auto add_openers = [&](const Site& site, const HoldFilter& holds) {
    if (!open_files) open_files = survey.parts.host.OpenFiles();
    for (const OpenFile& file : OnePerHolder(*open_files, holds))
      findings.push_back(HeldByProcess(site, file));
  };
  for (const Site& site : survey.sites) {
    const bool is_unsettled_target = site.IsOurTarget() && site.target->phase == Phase::kUncertain;
    if (!site.is_unused_stage && !is_unsettled_target) continue;
    if (!site.mounts.empty())
      add_openers(site, HoldsMount(survey.mounts, survey.foreign, site.path));
    if (is_unsettled_target) continue;
    for (const SoleDevice& sole : AwaitedDevices(survey, site)) {
      std::set<pid_t> named;
      for (const ForeignMount& foreign : survey.foreign.all()) {
        if (ShowsDevice(*foreign.mount, sole) && named.insert(foreign.where->pid).second) {
          findings.push_back(HeldInNamespace(site, foreign));
        }
      }
      add_openers(site, [&](const OpenFile& file) {
        return HoldsDevice(file, sole) && !named.contains(file.pid);
      });
    }
  }
}

// Kubelet binds <uid>/etc-hosts or a file of <uid>/containers into each container that it starts.
std::unordered_set<std::string_view> PodsWithContainers(const Survey& survey) {
  std::unordered_set<std::string_view> pods;
  for (const ForeignMount& foreign : survey.foreign.all()) {
    const auto names = Split(foreign.mount->root.str(), '/');
    for (std::size_t i = 1; i < names.size(); ++i) {
      if (names[i] == "etc-hosts" || names[i] == "containers") pods.insert(names[i - 1]);
    }
  }
  return pods;
}

// On disk, an unpublish that was believed and did nothing looks just like a running pod.
void CheckStoppedPods(const Survey& survey, Findings& findings) {
  const auto running = PodsWithContainers(survey);
  for (const Site& site : survey.sites) {
    if (site.pod == nullptr || site.target == nullptr || site.mounts.empty() ||
        !site.target->record || running.contains(site.pod->pod_uid)) {
      continue;
    }
    const auto kind = survey.disk().KindOf(site.pod->pod_directory / "containers");
    if (!kind || *kind == FileKind::kMissing) continue;
    findings.push_back(
        {Kind::kMountHeld, Severity::kInfo, site.path,
         fmt::format("pod {} still has {} mounted, and no container of it that we can see is "
                     "running; whether the pod was deleted is unknown",
                     site.pod->pod_uid, VolumeAt(site)),
         "if it was, the pod stays Terminating and the unstage is withheld",
         TeardownCommand(survey, site)});
  }
}

}  // namespace

void CheckHolders(const Survey& survey, Findings& findings) {
  const StagedFilesystems staged(survey);
  CheckBinds(survey, staged, findings);
  if (survey.blindness.is_certain) return;
  for (const Site& site : survey.sites) {
    if (!site.mounts_elsewhere.empty()) {
      findings.push_back(HeldInNamespace(site, *site.mounts_elsewhere.front()));
    }
  }
  CheckNamespaces(survey, staged, findings);
  CheckProcessesAndDevices(survey, findings);
  CheckStoppedPods(survey, findings);
}

}  // namespace csi_shim::doctor
