// Volumes that answer, and yet take no writes.
#include <sys/sysmacros.h>

#include <algorithm>

#include "base/units.h"
#include "doctor/checks.h"
#include "doctor/fixes.h"
#include "doctor/wording.h"
#include "os/block_devices.h"
#include "os/filesystem_space.h"
#include "os/frozen_filesystems.h"
#include "os/processes.h"

namespace csi_shim::doctor {
namespace {

// For each volume that someone may write to, one of its targets.
std::vector<const Site*> WritableTargets(const Survey& survey, const HealthMap& health) {
  std::set<const VolumeState*> seen;
  std::vector<const Site*> targets;
  for (const Site& site : survey.sites) {
    if (site.target == nullptr || site.mounts.empty()) continue;
    const MountEntry& mount = site.mounts.front();
    const auto probed = health.find(site.Shown());
    if (mount.read_only || probed == health.end() || probed->second.state != MountState::kMounted ||
        (site.pod != nullptr && site.pod->block_link) || KnownBlockDeviceAt(site.path))
      continue;
    if (seen.insert(site.volume).second) targets.push_back(&site);
  }
  return targets;
}

// All of the volume's pods are concerned.
Finding AboutVolume(const Survey& survey, const Site& target, Finding finding) {
  const Site* stage = survey.StageOf(target);
  finding.pods = survey.PodsAt(stage != nullptr ? *stage : target);
  return finding;
}

// Empty if it has room. Filesystems refuse writes somewhat before their last block.
std::string ShortageOf(const FilesystemSpace& space) {
  constexpr std::uint64_t kLeastRoom = std::uint64_t{1} << 20U;
  if (space.free_bytes < std::min(kLeastRoom, space.bytes / 100)) {
    return fmt::format("{} free, of {}", FormatSize(static_cast<std::int64_t>(space.free_bytes)),
                       FormatSize(static_cast<std::int64_t>(space.bytes)));
  }
  if (space.inodes == 0 || space.free_inodes > 0) return "";
  return fmt::format("none of its {} inodes free", space.inodes);
}

// Empty below nine tenths, of both bytes and inodes. As df(1) has it, what only root may use is no
// room.
std::string NearShortageOf(const FilesystemSpace& space) {
  const std::uint64_t usable = space.used_bytes + space.free_bytes;
  if (space.free_bytes < usable / 10) {
    return fmt::format("only {} free, of {}",
                       FormatSize(static_cast<std::int64_t>(space.free_bytes)),
                       FormatSize(static_cast<std::int64_t>(space.bytes)));
  }
  return space.free_inodes < space.inodes / 10
             ? fmt::format("only {} of its {} inodes free", space.free_inodes, space.inodes)
             : "";
}

void CheckSpace(const Survey& survey, const std::vector<const Site*>& targets, const Call& call,
                Findings& findings) {
  std::vector<AbsolutePath> paths;
  paths.reserve(targets.size());
  for (const Site* target : targets) paths.push_back(target->path);
  const auto spaces = MeasureSpace(paths, call);
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const FilesystemSpace space = spaces[i].value_or(FilesystemSpace());
    const bool is_full = !ShortageOf(space).empty();
    const std::string shortage = is_full ? ShortageOf(space) : NearShortageOf(space);
    if (shortage.empty()) continue;
    const auto pv = survey.clues.objects.volumes.find(survey.PvAt(*targets[i]));
    const std::string grow = pv == survey.clues.objects.volumes.end()
                                 ? "expand it"
                                 : "ask for more in the claim " + pv->second.claim;
    findings.push_back(AboutVolume(
        survey, *targets[i],
        {is_full ? Kind::kVolumeFull : Kind::kVolumeNearlyFull,
         is_full ? Severity::kError : Severity::kWarning, paths[i],
         fmt::format("{} has {}", VolumeAt(*targets[i]), shortage),
         fmt::format("writes {}fail with \"No space left on device\"", is_full ? "" : "will soon "),
         LookWith(survey, grow + ", or delete files in it, then look again", "doctor")}));
  }
}

void CheckFreezes(const Survey& survey, const std::vector<const Site*>& targets,
                  Findings& findings) {
  const std::vector<StalledWriter> writers = FindStalledWriters();
  if (writers.empty()) return;
  std::map<int, dev_t> filesystems;
  for (const MountEntry& mount : survey.mounts) filesystems[mount.id] = mount.device;
  for (const ForeignMount& other : survey.foreign.all())
    filesystems[other.mount->id] = other.mount->device;
  for (const Site* target : targets) {
    const MountEntry& mount = target->mounts.front();
    if (major(mount.device) == 0 && mount.fs_type != "btrfs") continue;  // None of those freezes.
    Finding finding = AboutVolume(
        survey, *target,
        {Kind::kVolumeFrozen, Severity::kError, target->path, "",
         "every write waits, and the writer cannot be killed", Thaw(survey, target->path)});
    const auto writer = std::ranges::find_if(writers, [&](const StalledWriter& one) {
      if (one.mount_id) return filesystems[*one.mount_id] == mount.device;
      const auto pod = survey.pods.In(MountNamespaceOf(one.pid));
      return pod && std::ranges::count(finding.pods, pod->uid, &Pod::uid) > 0;
    });
    if (writer == writers.end()) continue;
    finding.evidence =
        fmt::format("process {} ({}) waits for a thaw of {}{}", writer->pid, CommandOf(writer->pid),
                    VolumeAt(*target), writer->mount_id ? "" : ", or of another disk of its pod");
    findings.push_back(std::move(finding));
  }
}

}  // namespace

void CheckWritability(const Survey& survey, const HealthMap& health, const Call& call,
                      Findings& findings) {
  const std::vector<const Site*> targets = WritableTargets(survey, health);
  if (targets.empty()) return;
  CheckSpace(survey, targets, AtMost(call, std::chrono::seconds(1)), findings);
  CheckFreezes(survey, targets, findings);
}

}  // namespace csi_shim::doctor
