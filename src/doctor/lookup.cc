#include "doctor/lookup.h"

#include <algorithm>
#include <functional>

#include "base/text.h"
#include "model/mount_index.h"
#include "os/resolve_path.h"
#include "os/system_host.h"
#include "store/kubelet_layout.h"

namespace csi_shim::doctor {
namespace {

bool AnswersToName(const Layout& layout, const VolumeStatus& status, std::string_view name) {
  constexpr std::size_t kShortestHash = 8;
  const VolumeState& state = status.state;
  if (status.volume && (status.volume->handle == name || UniqueName(*status.volume) == name)) {
    return true;
  }
  if (name.size() >= kShortestHash && !state.place.driver.empty() &&
      state.key.volume_directory().starts_with(ToLower(name))) {
    return true;
  }
  return state.place.pv_name == name ||
         std::ranges::any_of(state.targets, [&](const Target& target) {
           const auto pod =
               target.pod || !target.body ? target.pod : PodUseAround(layout, target.body->path);
           return pod && (pod->pod_uid == name || pod->name == name ||
                          fmt::format("kubernetes.io/csi/{}-{}", pod->pod_uid, pod->name) == name);
         });
}

// Whether `clue` is "<namespace>/<name>" as `full_name` is, or the name alone.
bool IsCalled(std::string_view full_name, std::string_view clue) {
  return full_name == clue || full_name.substr(full_name.find('/') + 1) == clue;
}

// The clue, and the uids and the volumes' names that it may stand for.
std::vector<std::string> NamesFor(std::string_view clue, const PodNames& pods,
                                  const ClusterObjects& objects) {
  // A provisioner names a PV after its claim's uid.
  std::vector<std::string> names = {std::string(clue), fmt::format("pvc-{}", clue)};
  for (const auto& [uid, name] : pods) {
    if (IsCalled(name, clue)) names.push_back(uid);
  }
  for (const auto& [claim, pv] : objects.volume_of_claim) {
    if (IsCalled(claim, clue)) names.push_back(pv);
  }
  for (const std::string& name : std::vector(names)) {
    const auto pv = objects.volumes.find(name);
    if (pv != objects.volumes.end()) names.push_back(UniqueName(pv->second.volume));
  }
  return names;
}

// The mount points that show a block device: its filesystem, or the device itself.
Result<std::vector<AbsolutePath>> MountsOfDevice(const MounterParts& parts, std::string_view source,
                                                 std::optional<dev_t> device) {
  std::vector<AbsolutePath> paths;
  const auto table = CSI_TRY(parts.mounts.All());
  for (const MountEntry& mount : *table) {
    if (mount.source == source || mount.device == device ||
        (device && !mount.root.IsRoot() && KnownBlockDeviceAt(mount.mount_point) == device)) {
      paths.push_back(mount.mount_point);
    }
  }
  return paths;
}

bool AnswersToPath(const Layout& layout, const VolumeStatus& status, const AbsolutePath& path) {
  const auto is_around = [&](const AbsolutePath& own) { return path.IsAtOrUnder(own); };
  const auto use = PodUseAround(layout, path);
  const auto has_path = [&](const Target& target) {
    if (!target.pod) return target.body && is_around(target.body->path);
    return use ? use->target == target.pod->target : is_around(target.pod->pod_directory);
  };
  return std::ranges::any_of(status.state.targets, has_path) ||
         (!use &&
          std::ranges::any_of(DirectoriesOfStage(layout, status.state.staging_path), is_around));
}

}  // namespace

Result<std::vector<VolumeStatus>> LookUp(const MounterParts& parts, const PodNames& pods,
                                         const ClusterObjects& objects,
                                         std::vector<VolumeStatus> volumes, std::string_view clue) {
  const Layout& layout = parts.root.layout();
  std::vector<AbsolutePath> paths;
  // A word with no slash is a path only if it is a target's own name, lest the working directory
  // answer for every unknown name.
  if (const auto as_typed = MakeAbsolute(clue)) {
    const auto claim = parts.root.disk().KindOf(layout.TargetLink(*as_typed));
    const bool is_target = claim && *claim != FileKind::kMissing;
    if (is_target || clue.find('/') != std::string_view::npos) paths.push_back(*as_typed);
  }
  const std::vector<std::string> names = NamesFor(clue, pods, objects);
  const auto fits = [&](const VolumeStatus& status) {
    return std::ranges::any_of(
               names,
               [&](const std::string& name) { return AnswersToName(layout, status, name); }) ||
           std::ranges::any_of(paths, [&](const AbsolutePath& path) {
             return AnswersToPath(layout, status, path);
           });
  };
  // Only now, since resolving a path inside a volume would enter that volume, which may hang.
  if (!clue.empty() && std::ranges::none_of(volumes, fits)) {
    if (!paths.empty()) paths.front() = CSI_TRY(ResolvePath(clue));
    const std::string file = paths.empty() ? fmt::format("/dev/{}", clue) : paths.front().str();
    std::ranges::move(CSI_TRY(MountsOfDevice(parts, paths.empty() ? file : clue,
                                             KnownBlockDeviceAt(CSI_TRY(MakeAbsolute(file))))),
                      std::back_inserter(paths));
  }
  std::erase_if(volumes, std::not_fn(fits));
  return volumes;
}

}  // namespace csi_shim::doctor
