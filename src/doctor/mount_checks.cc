#include <sys/sysmacros.h>

#include <algorithm>
#include <map>

#include "base/text.h"
#include "doctor/checks.h"
#include "doctor/wording.h"
#include "mounter/observe.h"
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

// By device and directory, since all binds of one are as healthy as each other.
using HealthMap = std::map<Place, MountHealth>;

Result<HealthMap> ProbeAll(const Survey& survey, const Call& call) {
  std::map<Place, std::size_t> positions;
  std::vector<AbsolutePath> paths;
  for (const Site& site : survey.sites) {
    for (const MountEntry* mount : MountsToProbe(survey, site)) {
      const bool is_new = positions.try_emplace({mount->device, mount->root}, paths.size()).second;
      if (is_new) paths.push_back(mount->mount_point);
    }
  }
  const auto answers = CSI_TRY(CheckHealth(survey.parts.kernel(), paths, call));
  HealthMap health;
  for (const auto& [place, position] : positions) health.emplace(place, answers[position]);
  return health;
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
            CommandOn("umount --force --no-canonicalize", mount.mount_point)};
  }
  if (health.state == MountState::kMounted) {
    return {Kind::kMountImpaired,
            Severity::kError,
            mount.mount_point,
            fmt::format("{} still answers, but {}", what, health.trouble),
            "its workload's writes may fail; stop it, then unmount the volume and mount it again",
            TeardownCommand(survey, site)};
  }
  return {
      Kind::kMountBroken,
      Severity::kError,
      mount.mount_point,
      fmt::format("{} is broken: {}", what, health.trouble),
      "its workload gets that error until the volume is unmounted and mounted again",
      site.mounts.empty() ? CommandOn("umount", mount.mount_point) : TeardownCommand(survey, site)};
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

Finding ForeignMountAt(const Site& site) {
  return {
      Kind::kMountForeign,
      Severity::kError,
      site.path,
      fmt::format("{} is not what the driver mounted for {}",
                  DescribeMount(*TopLayersOf(site).front()), VolumeAt(site)),
      "what is written there does not reach the volume, which is neither repaired nor unmounted "
      "until that mount is gone; save what it holds first",
      CommandOn("umount", site.path)};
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

void CheckStacking(const Survey& survey, const Site& site, Findings& findings) {
  for (const MountEntry* top : TopLayersOf(site)) {
    const std::size_t depth = survey.mounts.DepthOf(*top);
    if (depth < 2) continue;
    const std::string umount = CommandOn("umount", top->mount_point);
    findings.push_back(
        {Kind::kMountStacked, Severity::kWarning, top->mount_point,
         fmt::format("{} mounts lie on top of each other, at a path of {}", depth, VolumeAt(site)),
         "a driver removes one layer and answers OK, and kubelet then leaves the rest mounted",
         depth == 2 ? umount : fmt::format("for _ in $(seq {}); do {}; done", depth - 1, umount)});
  }
}

// The block device that the site has to itself. Binds of a disk's directories share it by design.
std::optional<dev_t> WholeDeviceAt(const Survey& survey, const Site& site) {
  const bool is_raw = site.pod != nullptr
                          ? site.pod->block_link.has_value()
                          : site.IsOurTarget() && site.volume->own.record &&
                                site.volume->own.record->settings.options.block == true;
  if (is_raw && (site.pod != nullptr || !site.mounts.empty()))
    return BlockDeviceAt(site.path.str());
  if (site.mounts.empty() || !site.mounts.front().root.IsRoot()) return std::nullopt;
  const auto device = survey.parts.host.DeviceOf(site.mounts.front());
  return device ? std::optional(device->number) : std::nullopt;
}

void CheckSharedDevices(const Survey& survey, Findings& findings) {
  std::map<dev_t, std::map<VolumeId, const Site*>> volumes_by_device;
  for (const Site& site : survey.sites) {
    const auto volume = site.volume == nullptr ? std::nullopt : site.volume->Identify();
    const auto device = volume ? WholeDeviceAt(survey, site) : std::nullopt;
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
         TeardownCommand(survey, last)});
  }
}

}  // namespace

Result<std::set<AbsolutePath>> CheckMounts(const Survey& survey, const Call& call,
                                           Findings& findings) {
  const HealthMap health = CSI_TRY(ProbeAll(survey, call));
  std::set<AbsolutePath> out_of_reach;
  for (const Site& site : survey.sites) {
    const auto is_hung = [&](const MountEntry* mount) {
      return health.at({mount->device, mount->root}).state == MountState::kHung;
    };
    // What hangs may be a filesystem on the way to it.
    if (std::ranges::none_of(MountsToProbe(survey, site), is_hung) && IsForeign(survey, site)) {
      findings.push_back(ForeignMountAt(site));
      continue;
    }
    for (const MountEntry* mount : MountsToProbe(survey, site)) {
      const MountHealth answer = HealthAt(survey, site, health.at({mount->device, mount->root}));
      if (answer.IsSound()) continue;
      findings.push_back(SickMount(survey, site, *mount, answer));
      if (site.mounts.empty()) out_of_reach.insert(site.path);
    }
    CheckStacking(survey, site, findings);
  }
  CheckSharedDevices(survey, findings);
  return out_of_reach;
}

}  // namespace csi_shim::doctor
