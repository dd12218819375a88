#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_set>

#include "base/text.h"
#include "doctor/checks.h"
#include "doctor/fixes.h"
#include "doctor/wording.h"
#include "mounter/holders.h"
#include "mounts/holders.h"
#include "os/processes.h"

namespace csi_shim::doctor {
namespace {

constexpr std::string_view kStaysBusy =
    "its filesystem lives on there after an unstage, so a detach pulls the disk from under it";

// Such as ", in a container of pod shop/a".
std::string ContainerOf(const Survey& survey, NamespaceId id) {
  const auto pod = survey.pods.In(id);
  return pod ? ", in a container of " + pod->Label() : "";
}

// Unmounting inside a container would send its next writes to the disk beneath.
Finding HeldInNamespace(const Survey& survey, const Site& site, const ForeignMount& foreign) {
  const MountNamespace& where = *foreign.where;
  return {Kind::kMountHeld,
          Severity::kWarning,
          site.path,
          foreign.Describe(VolumeAt(site)) + ContainerOf(survey, where.id),
          std::string(kStaysBusy),
          survey.IsHost(where.id)
              ? LookWith(survey, "look from there", fmt::format("--enter {} doctor", where.pid))
              : Stop(survey, Kind::kMountHeld, where.pid)};
}

Fix LetGo(const Survey& survey, const OpenFile& file) {
  if (file.pid != 0) return Stop(survey, Kind::kMountHeld, file.pid);
  if (file.holder.starts_with("/dev/loop")) return DetachLoopDevice(survey, file);
  if (file.holder.starts_with("/dev/")) return {"see what is stacked on it", "lsblk"};
  return {.action = "stop swapping there",
          .command = CommandOn("swapoff", file.path.value()),
          .needs_check = true};
}

Finding HeldByProcess(const Survey& survey, const Site& site, const OpenFile& file) {
  return {Kind::kMountHeld,
          Severity::kWarning,
          site.path,
          fmt::format("{}{} {}, and so holds {}", file.holder,
                      file.pid == 0 ? "" : ContainerOf(survey, MountNamespaceOf(file.pid)),
                      file.how, VolumeAt(site)),
          site.IsStaging() ? "its filesystem is busy, so the unstage cannot finish"
                           : "an unmount fails with \"target is busy\"",
          LetGo(survey, file)};
}

// Listing every process's files is slow, so it happens once, and only if it is needed.
class OpenFiles {
 public:
  explicit OpenFiles(const Host& host) : host_(host) {}

  std::vector<OpenFile> Holding(const HoldFilter& holds) {
    if (!files_) {
      files_ = host_.OpenFiles();
      std::set<std::tuple<std::string, int, std::optional<dev_t>>> seen;
      std::erase_if(*files_, [&](const OpenFile& file) {
        return !seen.emplace(file.holder, file.mount_id, file.block_device).second;
      });
    }
    return OnePerHolder(*files_, holds);
  }

 private:
  const Host& host_;
  std::optional<std::vector<OpenFile>> files_;
};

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
                        Unmount(survey, Kind::kMountHeld, mount->mount_point)});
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
      findings.push_back(HeldInNamespace(survey, *stage->site, foreign));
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

void CheckProcessesAndDevices(const Survey& survey, OpenFiles& open_files, Findings& findings) {
  const auto add_openers = [&](const Site& site, const HoldFilter& holds) {
    for (const OpenFile& file : open_files.Holding(holds))
      findings.push_back(HeldByProcess(survey, site, file));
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
          findings.push_back(HeldInNamespace(survey, site, foreign));
        }
      }
      add_openers(site, [&](const OpenFile& file) {
        return HoldsDevice(file, sole) && !named.contains(file.pid);
      });
    }
  }
}

// What makes an unmount of a pod's target or of its subPaths fail.
Findings WhatKeepsBusy(const Survey& survey, const Site& site, OpenFiles& open_files) {
  Findings findings;
  const HoldFilter holds_target = HoldsMount(survey.mounts, survey.foreign, site.path);
  const HoldFilter holds_subpath = HoldsMount(survey.mounts, survey.foreign, site.pod->binds);
  // Kubelet itself keeps a loop device on its bind of a raw device.
  const auto holds = [&](const OpenFile& file) {
    return holds_target(file) || (!site.pod->block_link && holds_subpath(file));
  };
  for (const OpenFile& file : open_files.Holding(holds)) {
    findings.push_back(HeldByProcess(survey, site, file));
  }
  const AbsolutePath& innermost = site.mounts.back().mount_point;
  if (innermost != site.path && site.mounts.front().mount_point == site.path) {
    findings.push_back({Kind::kMountHeld, Severity::kWarning, site.path,
                        fmt::format("{} is mounted inside {}", innermost, VolumeAt(site)),
                        "an unmount fails with \"target is busy\"",
                        Unmount(survey, Kind::kMountHeld, innermost)});
  }
  return findings;
}

// On disk, an unpublish that failed, or was believed and did nothing, looks like a running pod.
void CheckStoppedPods(const Survey& survey, OpenFiles& open_files, Findings& findings) {
  for (const Site& site : survey.sites) {
    if (site.pod == nullptr || site.target == nullptr || site.mounts.empty()) continue;
    const Pod& pod = site.of_pod.value();
    const bool is_done = pod.need == Pod::Need::kNone;
    if (!is_done && (pod.has_container || pod.need == Pod::Need::kWaits)) continue;
    Findings holders = WhatKeepsBusy(survey, site, open_files);
    for (Finding& holder : holders) {
      if (pod.IsLive()) holder.severity = Severity::kInfo;
      findings.push_back(std::move(holder));
    }
    if (!holders.empty() || !site.target->record || pod.IsLive() ||
        (!is_done && pod.state == PodState::kUnknown &&
         ReadPodDirectory(survey.parts.root, pod.uid) != PodDirectory::kWithContainers)) {
      continue;
    }
    findings.push_back({Kind::kMountHeld, is_done ? Severity::kWarning : Severity::kInfo, site.path,
                        fmt::format("{} is still mounted{}; {}", VolumeAt(site),
                                    pod.has_container ? "" : ", and we see no container running",
                                    pod.DescribeState()),
                        "a deleted pod stays Terminating, and the unstage is withheld",
                        TearDown(survey, site)});
  }
}

}  // namespace

void CheckHolders(const Survey& survey, Findings& findings) {
  const StagedFilesystems staged(survey);
  CheckBinds(survey, staged, findings);
  if (survey.blindness.is_certain) return;
  for (const Site& site : survey.sites) {
    if (!site.mounts_elsewhere.empty()) {
      findings.push_back(HeldInNamespace(survey, site, *site.mounts_elsewhere.front()));
    }
  }
  CheckNamespaces(survey, staged, findings);
  OpenFiles open_files(survey.parts.host);
  CheckProcessesAndDevices(survey, open_files, findings);
  CheckStoppedPods(survey, open_files, findings);
}

}  // namespace csi_shim::doctor
