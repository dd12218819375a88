#include "doctor/lookup.h"

#include <algorithm>
#include <functional>

#include "base/text.h"
#include "os/resolve_path.h"
#include "store/kubelet_layout.h"

namespace csi_shim::doctor {
namespace {

bool AnswersToName(const VolumeStatus& status, std::string_view name) {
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
           const auto& pod = target.pod;
           return pod && (pod->pod_uid == name || pod->name == name ||
                          fmt::format("kubernetes.io/csi/{}-{}", pod->pod_uid, pod->name) == name);
         });
}

bool AnswersToPath(const Layout& layout, const VolumeStatus& status, const AbsolutePath& path) {
  const auto is_around = [&](const AbsolutePath& own) { return path.IsAtOrUnder(own); };
  const auto use = PodUseAround(layout, path);
  const auto has_path = [&](const Target& target) {
    if (!target.pod) return target.record && is_around(target.record->path);
    return use ? use->target == target.pod->target : is_around(target.pod->pod_directory);
  };
  return std::ranges::any_of(status.state.targets, has_path) ||
         (!use &&
          std::ranges::any_of(DirectoriesOfStage(layout, status.state.staging_path), is_around));
}

}  // namespace

Result<std::vector<VolumeStatus>> LookUp(const MounterParts& parts,
                                         std::vector<VolumeStatus> volumes, std::string_view clue) {
  const Layout& layout = parts.root.layout();
  std::vector<AbsolutePath> paths;
  // A word with no slash is a path only if it is a target's own name, lest the working directory
  // answer for every unknown name.
  if (const auto as_typed = MakeAbsolute(clue)) {
    const auto claim = parts.root.disk().KindOf(layout.Claim(*as_typed));
    const bool is_target = claim && *claim != FileKind::kMissing;
    if (is_target || clue.find('/') != std::string_view::npos) paths.push_back(*as_typed);
  }
  const auto fits = [&](const VolumeStatus& status) {
    return AnswersToName(status, clue) || std::ranges::any_of(paths, [&](const AbsolutePath& path) {
             return AnswersToPath(layout, status, path);
           });
  };
  // Only now, since resolving a path inside a volume would enter that volume, which may hang.
  if (!paths.empty() && std::ranges::none_of(volumes, fits)) {
    paths.front() = CSI_TRY(ResolvePath(clue));
    const auto table = CSI_TRY(parts.mounts.All());
    for (const MountEntry& mount : *table) {
      if (mount.source == clue || mount.source == paths.front().str())
        paths.push_back(mount.mount_point);
    }
  }
  std::erase_if(volumes, std::not_fn(fits));
  return volumes;
}

}  // namespace csi_shim::doctor
