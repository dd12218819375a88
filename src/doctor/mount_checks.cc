#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <map>

#include "base/text.h"
#include "doctor/checks.h"
#include "doctor/fixes.h"
#include "doctor/wording.h"
#include "mounter/observe.h"
#include "os/descriptor_io.h"
#include "os/system_host.h"

namespace csi_shim::doctor {
namespace {

// The newest mount at each mount point of a site.
std::vector<const MountEntry*> TopLayersOf(const Site& site) {
  std::vector<const MountEntry*> tops;
  for (const MountEntry& mount : site.mounts) {
    if (!tops.empty() && tops.back()->mount_point == mount.mount_point) tops.pop_back();
    tops.push_back(&mount);
  }
  return tops;
}

// For our own target with no mount, that is the filesystem which it lies in.
std::vector<const MountEntry*> MountsToProbe(const Survey& survey, const Site& site) {
  if (!site.mounts.empty() || !site.IsOurTarget()) return TopLayersOf(site);
  const MountEntry* around = survey.mounts.Around(site.path);
  if (around == nullptr) return {};
  return {around};
}

// A mount that has come since the probe passes for sound.
MountHealth ProbedAt(const HealthMap& health, const MountEntry& mount) {
  const auto found = health.find({mount.device, mount.root});
  return found == health.end() ? MountHealth() : found->second;
}

// With its mount gone, a pod's next container, or the next pod, would get the node's own disk.
Fix ForceUnmount(const Survey& survey, const Site& site, const MountEntry& mount) {
  const bool stays = !site.mounts.empty() && survey.pods.kubelet_runs() &&
                     std::ranges::any_of(survey.PodsAt(site), &Pod::IsLive);
  Fix fix = Unmount(survey, Kind::kMountHung, mount.mount_point, 1,
                    stays ? UnmountMode::kAbortOnly : UnmountMode::kForce);
  fix.interrupts = WorkloadsAt(survey, site);
  return fix;
}

// ext4 counts its errors until an fsck, so a new stage shows those of the last.
bool HasErrorsFromBeforeStage(const Survey& survey, const Site& site, const MountHealth& health) {
  const auto device = WholeDeviceAt(survey, site);
  if (!device || site.volume == nullptr || !health.trouble.ends_with("fsck")) return false;
  const auto text =
      ReadFile(fmt::format("/sys/fs/ext4/{}/last_error_time", KernelNameOf(*device)), 64);
  const auto last_error = text ? ParseInteger<std::time_t>(Trim(*text)) : std::nullopt;
  struct stat record = {};
  return last_error && site.volume->IsKubelets() &&
         stat(RecordBeside(site.volume->staging_path).c_str(), &record) == 0 &&
         *last_error < record.st_mtime;
}

Finding SickMount(const Survey& survey, const Site& site, const MountEntry& mount,
                  const MountHealth& health) {
  const std::string what =
      fmt::format("{}, {} {},", DescribeMount(mount),
                  site.mounts.empty() ? "around a target of" : "the mount of", VolumeAt(site));
  if (health.state == MountState::kHung) {
    return {Kind::kMountHung,
            Severity::kError,
            mount.mount_point,
            what + " does not answer",
            "whatever touches it hangs, kubelet included; bring its server back if you can, since "
            "forcing the unmount loses unwritten data",
            ForceUnmount(survey, site, mount)};
  }
  if (health.state == MountState::kMounted && HasErrorsFromBeforeStage(survey, site, health)) {
    return {
        Kind::kMountImpaired,
        Severity::kWarning,
        mount.mount_point,
        fmt::format("{} takes writes, but {}", what, health.trouble),
        "the errors are older than this stage, at which its driver did not clear them; damage may "
        "remain",
        LookWith(survey,
                 "when its pods can be stopped, run e2fsck on its unmounted disk, then look again",
                 "doctor")};
  }
  if (health.state == MountState::kMounted) {
    return {Kind::kMountImpaired,
            Severity::kError,
            mount.mount_point,
            fmt::format("{} still answers, but {}", what, health.trouble),
            "its workload's writes may fail; stop it, then unmount the volume and mount it again",
            TearDown(survey, site)};
  }
  return {Kind::kMountBroken,
          Severity::kError,
          mount.mount_point,
          fmt::format("{} is broken: {}", what, health.trouble),
          "its workload gets that error until the volume is unmounted and mounted again",
          site.mounts.empty() ? Unmount(survey, Kind::kMountBroken, mount.mount_point)
                              : TearDown(survey, site)};
}

Finding BehindHungMount(const Site& site, const Error& error) {
  return {Kind::kMountHung,
          Severity::kError,
          site.path,
          fmt::format("the mount of {} is out of reach: {}", VolumeAt(site), error.message),
          "it can be neither repaired nor unmounted until that filesystem's server is back",
          {"see what is mounted above it", "findmnt"}};
}

// Only a record of ours says what was mounted.
const MountIdentity* ConfirmedAt(const Site& site) {
  return site.volume == nullptr || site.mounts.empty() ? nullptr
                                                       : site.volume->IdentityAt(site.path);
}

bool IsForeign(const Survey& survey, const Site& site) {
  if (ConfirmedAt(site) == nullptr) return false;
  const auto state = site.IsStaging()
                         ? StateOfStaging(survey.parts, *site.volume)
                         : StateOfTarget(survey.parts, *site.volume, site.path, site.target);
  return state && *state == MountState::kForeign;
}

Finding ForeignMountAt(const Survey& survey, const Site& site) {
  return {
      Kind::kMountForeign,
      Severity::kError,
      site.path,
      fmt::format("{} is not what the driver mounted for {}",
                  DescribeMount(*TopLayersOf(site).front()), VolumeAt(site)),
      "what is written there does not reach the volume, which is neither repaired nor unmounted "
      "until that mount is gone; save what it holds first",
      Unmount(survey, Kind::kMountForeign, site.path)};
}

// What the probe found; or else how the mount has changed since the driver confirmed it.
MountHealth HealthAt(const Survey& survey, const Site& site, const MountHealth& probed) {
  const MountIdentity* confirmed = ConfirmedAt(site);
  if (probed.state != MountState::kMounted) return probed;
  if (confirmed == nullptr) return site.mounts.empty() ? MountHealth() : probed;
  const auto occupant = OccupantOf(survey.parts.kernel(), site.path);
  return occupant && *occupant ? VisibleHealth(survey.parts.kernel(), *occupant, confirmed)
                               : probed;
}

// Whether the top layer may be the one that works: drivers heal a dead mount by covering it.
bool MayBeHealed(const Survey& survey, const Site& site, const MountEntry& top) {
  const MountEntry& first =
      *std::ranges::find(site.mounts, top.mount_point, &MountEntry::mount_point);
  if (first.device == top.device) return false;
  if (first.fs_type == top.fs_type && first.root == top.root) return true;
  // Only a local filesystem cannot have died beneath its cover.
  if (major(first.device) == 0 && first.fs_type != "tmpfs" && first.fs_type != "btrfs") return true;
  if (site.IsStaging() || site.volume == nullptr) return false;
  const MountList staged = survey.mounts.AtOrUnder(site.volume->staging_path);
  return !staged.empty() && ShowsPartOf(top, staged.back());
}

void CheckStacking(const Survey& survey, const Site& site, Findings& findings) {
  for (const MountEntry* top : TopLayersOf(site)) {
    const std::size_t depth = survey.mounts.DepthOf(*top);
    if (depth < 2) continue;
    Finding finding = {
        Kind::kMountStacked,
        Severity::kWarning,
        top->mount_point,
        fmt::format("{} mounts lie on top of each other, at a path of {}", depth, VolumeAt(site)),
        "a driver removes one layer and answers OK, and kubelet then leaves the rest mounted",
        Unmount(survey, Kind::kMountStacked, top->mount_point, depth - 1)};
    if (MayBeHealed(survey, site, *top)) {
      finding.severity = Severity::kInfo;
      finding.evidence += "; the top one may be the driver's cure for a dead one";
      finding.fix =
          LookWith(survey, "leave it while the volume is in use", CommandOn("inspect", site.path));
    }
    findings.push_back(std::move(finding));
  }
}

Finding LostStagingMount(const Survey& survey, const Site& target, const Site& stage) {
  return {Kind::kStagingLost,
          Severity::kError,
          target.path,
          fmt::format("it shows the bare staging directory of {}, whose mount was gone when this "
                      "was published",
                      VolumeAt(target)),
          "its writes land on the node's own disk, and so will the next pod's until kubelet stages "
          "the volume again, after its last pod here has gone",
          TearDown(survey, stage),
          {target.of_pod.value()}};
}

// Kubelet does not note whether a driver mounts anything at its stage. Its other volumes show that.
void CheckStagesOfRunningPods(const Survey& survey, Findings& findings) {
  using Habit = std::pair<std::string, std::string>;  // A driver, and a filesystem.
  std::set<Habit> mounting;
  std::map<Habit, std::vector<const Site*>> bare;
  for (const Site& site : survey.sites) {
    if (!site.IsStaging() || !site.volume->IsKubelets() || site.volume->place.is_raw_block ||
        !site.volume->vol_data.body)
      continue;
    const auto targets = survey.TargetsAt(site);
    const auto used = std::ranges::find_if(targets, [](const Site* target) {
      return target->pod != nullptr && !target->mounts.empty() && target->of_pod->IsLive();
    });
    const std::string& driver = site.volume->vol_data.body->driver;
    if (!site.mounts.empty()) {
      mounting.emplace(driver, site.mounts.front().fs_type);
    } else if (used != targets.end() && site.mounts_elsewhere.empty() &&
               std::ranges::none_of(targets,
                                    [](const Site* one) { return ShowsHostsDisk(*one); })) {
      bare[{driver, (*used)->mounts.front().fs_type}].push_back(*used);
    }
  }
  for (const auto& [habit, targets] : bare) {
    for (const Site* target : targets) {
      const Site& stage = *survey.StageOf(*target);
      const bool is_sure = mounting.contains(habit);
      // With no other volume to go by: nearly every driver of whole disks mounts them there.
      const bool is_likely = targets.size() == 1 && target->mounts.front().root.IsRoot() &&
                             WholeDeviceAt(survey, *target);
      // One that mounts nothing there tends to keep files of its own.
      const auto files = survey.disk().List(stage.path);
      if ((!is_sure && !is_likely) || !files || !files->empty()) continue;
      findings.push_back(
          {Kind::kStagingLost, is_sure ? Severity::kError : Severity::kWarning, stage.path,
           fmt::format("{} is in use, and nothing is mounted at its stage{}", VolumeAt(stage),
                       is_sure ? "" : "; whether its driver ever mounts there is unknown"),
           "the next pod here is given the bare directory, and writes to the node's own disk",
           TearDown(survey, stage)});
    }
  }
}

void CheckInTreeVolumes(const Survey& survey, const HealthMap& health, Findings& findings) {
  for (const auto& [mount, uid] : survey.in_tree) {
    const MountHealth probed = ProbedAt(health, *mount);
    if (probed.IsSound()) continue;
    const Pod pod = survey.pods.Find(uid);
    const bool is_hung = probed.state == MountState::kHung;
    const Kind kind = is_hung                                ? Kind::kMountHung
                      : probed.state == MountState::kMounted ? Kind::kMountImpaired
                                                             : Kind::kMountBroken;
    const UnmountMode mode = !is_hung       ? UnmountMode::kPlain
                             : pod.IsLive() ? UnmountMode::kAbortOnly
                                            : UnmountMode::kForce;
    findings.push_back(
        {kind,
         Severity::kError,
         mount->mount_point,
         fmt::format("{}, which kubelet mounted itself, {}", DescribeMount(*mount),
                     is_hung ? "does not answer" : "is unwell: " + probed.trouble),
         is_hung ? "whatever touches it hangs; bring its server back if you can, since force loses "
                   "unwritten data"
                 : "its workload gets errors until the volume is mounted again",
         is_hung || !pod.IsLive() ? Unmount(survey, kind, mount->mount_point, 1, mode)
                                  : Restage(survey, {pod}),
         {pod},
         {},
         std::string(mount->mount_point.Name())});
  }
}

void CheckSharedDevices(const Survey& survey, Findings& findings) {
  std::map<dev_t, std::map<VolumeId, const Site*>> volumes_by_device;
  for (const Site& site : survey.sites) {
    const auto volume = site.volume == nullptr ? std::nullopt : site.volume->Identify();
    // Subvolumes share their disk by design.
    const bool is_subvolume = !site.mounts.empty() && site.mounts.front().fs_type == "btrfs" &&
                              !site.mounts.front().root.IsRoot();
    const auto device = volume && !is_subvolume ? WholeDeviceAt(survey, site) : std::nullopt;
    if (device) volumes_by_device[*device].try_emplace(*volume, &site);
  }
  for (const auto& [device, volumes] : volumes_by_device) {
    if (volumes.size() < 2) continue;
    std::vector<std::string> names;
    names.reserve(volumes.size());
    for (const auto& entry : volumes) names.push_back(DisplayName(entry.first));
    const Site& last = *volumes.rbegin()->second;
    findings.push_back(
        {Kind::kDeviceShared, Severity::kError, last.path,
         fmt::format(
             "block device {}:{} is mounted under the handles {}; which is right is unknown",
             major(device), minor(device), Join(names, " and ")),
         "their workloads write to the same disk, and detaching one takes it from the others; "
         "compare the PVs, and take down the wrong one",
         TearDown(survey, last)});
  }
}

}  // namespace

std::optional<dev_t> WholeDeviceAt(const Survey& survey, const Site& site) {
  const bool is_raw = site.pod != nullptr
                          ? site.pod->block_link.has_value()
                          : site.IsOurTarget() && site.volume->stage.body &&
                                site.volume->stage.body->settings.options.block == true;
  if (is_raw && (site.pod != nullptr || !site.mounts.empty())) return KnownBlockDeviceAt(site.path);
  if (site.mounts.empty()) return std::nullopt;
  const auto disks = OwnDisksOf(survey.parts.kernel(), {site.mounts.front()});
  return disks && !disks->empty() ? std::optional(disks->front().number) : std::nullopt;
}

bool ShowsHostsDisk(const Site& target) {
  return target.pod != nullptr && target.volume != nullptr && !target.mounts.empty() &&
         ShowsBareStaging(*TopLayersOf(target).front(), target.volume->staging_path);
}

Result<HealthMap> ProbeAll(const Survey& survey, const Call& call) {
  std::map<Place, std::size_t> positions;
  std::vector<AbsolutePath> paths;
  const auto add = [&](const MountEntry& mount, const AbsolutePath& path) {
    if (positions.try_emplace({mount.device, mount.root}, paths.size()).second)
      paths.push_back(path);
  };
  for (const Site& site : survey.sites) {
    for (const MountEntry* mount : MountsToProbe(survey, site)) add(*mount, mount->mount_point);
  }
  for (const auto& [mount, uid] : survey.in_tree) add(*mount, mount->mount_point);
  const std::size_t of_sites = paths.size();
  for (const auto& [foreign, path] : MountsOnlyInContainers(survey)) add(*foreign->mount, path);
  // Our mount table cannot speak for another namespace.
  const auto answers = CSI_TRY(CheckHealth(survey.parts.kernel(), paths, call,
                                           [&](std::size_t i) { return i >= of_sites; }));
  HealthMap health;
  for (const auto& [place, position] : positions) health.emplace(place, answers[position]);
  return health;
}

std::set<AbsolutePath> CheckMounts(const Survey& survey, const HealthMap& health,
                                   Findings& findings) {
  std::set<AbsolutePath> out_of_reach;
  for (const Site& site : survey.sites) {
    const auto is_hung = [&](const MountEntry* mount) {
      return ProbedAt(health, *mount).state == MountState::kHung;
    };
    for (const Site* target : survey.TargetsAt(site)) {
      if (site.IsStaging() && ShowsHostsDisk(*target)) {
        findings.push_back(LostStagingMount(survey, *target, site));
      }
    }
    const auto reach = survey.disk().CheckReachable(site.path);
    if (!reach && !site.mounts.empty()) {
      findings.push_back(BehindHungMount(site, reach.error()));
      out_of_reach.insert(site.path);
      continue;
    }
    if (std::ranges::none_of(MountsToProbe(survey, site), is_hung) && IsForeign(survey, site)) {
      findings.push_back(ForeignMountAt(survey, site));
      continue;
    }
    for (const MountEntry* mount : MountsToProbe(survey, site)) {
      const MountHealth answer = HealthAt(survey, site, ProbedAt(health, *mount));
      if (answer.IsSound()) continue;
      findings.push_back(SickMount(survey, site, *mount, answer));
      if (site.mounts.empty()) out_of_reach.insert(site.path);
    }
    CheckStacking(survey, site, findings);
  }
  if (!survey.IsBlind()) CheckStagesOfRunningPods(survey, findings);
  CheckInTreeVolumes(survey, health, findings);
  CheckSharedDevices(survey, findings);
  return out_of_reach;
}

}  // namespace csi_shim::doctor
