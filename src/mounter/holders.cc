#include "mounter/holders.h"

#include <algorithm>

#include "base/text.h"
#include "kernel_view/identity.h"
#include "store/kubelet_tree.h"
#include "store/target_links.h"

namespace csi_shim {
namespace {

MountRole RoleOf(const MounterParts& parts, const std::vector<AbsolutePath>& leaving,
                 const AbsolutePath& path) {
  const Layout& layout = parts.root.layout();
  if (std::ranges::any_of(leaving, [&](const auto& own) { return path.IsAtOrUnder(own); }))
    return MountRole::kLeaving;
  if (path.IsAtOrUnder(layout.CsiStaging()) || path.IsAtOrUnder(layout.FlexStaging()))
    return MountRole::kStaying;
  if (path.IsAtOrUnder(layout.Plugins())) return MountRole::kDrivers;
  if (IsRecordedPodMount(parts.root, path)) return MountRole::kStaying;
  const auto user = VolumeUsingPath(parts.root, path);
  return user && *user ? MountRole::kStaying : MountRole::kStrangers;
}

// With the binds that a kubelet has made of each.
std::vector<AbsolutePath> WithPodBinds(const VolumeState& state, std::vector<AbsolutePath> paths) {
  for (const Target& target : state.targets) {
    if (target.pod && std::ranges::count(paths, target.pod->target) > 0)
      paths.push_back(target.pod->binds);
  }
  return paths;
}

Holders Unknown(const Error& error) {
  return {error.As(ErrorCode::kRetry)
              .WithHint("the volume stays in use; repeat this, or force it", {.option = "force"}),
          /*is_certain=*/false};
}

Holders HeldBy(const std::vector<Holder>& holders) {
  const Error error = Retry("it is still in use: {}", ListHolders(NamesOf(holders)));
  const auto bind =
      std::ranges::find_if(holders, [](const Holder& holder) { return holder.mount != nullptr; });
  if (bind == holders.end())
    return {error.WithHint(
        "repeat this once the holder has let go; until then the volume stays in use")};
  return {error.As(ErrorCode::kRefused)
              .WithHint("when nothing uses that, run: umount " +
                        ShellQuoted(bind->mount->mount_point.str()))};
}

Result<Holders> SearchOnce(const MounterParts& parts, const std::vector<HolderSearch>& searches) {
  if (searches.empty()) return Holders();
  const auto scan = CSI_TRY(parts.ScanNode());
  Holders worst;
  for (const HolderSearch& search : searches) {
    const auto report = FindHoldersOf(parts.host, *scan, search);
    if (report && !report->holders.empty()) return HeldBy(report->holders);
    if (!report) worst = Unknown(report.error());
    if (!report || !report->is_unexplained) continue;
    // Whatever keeps a share alive could be any other part of it.
    const Footprint& footprint = search.footprint;
    if (footprint.HasDevice() || footprint.part.IsRoot()) return HeldBy({});
    worst = Unknown(HeldBy({}).reason.value());
  }
  return worst;
}

Result<Holders> Search(const MounterParts& parts, const std::vector<HolderSearch>& searches) {
  // The number of a tmpfs that has ended goes to the next. If that one goes too while we look, it
  // cannot be told from ours, and a later look no longer finds it.
  const bool has_tmpfs = std::ranges::any_of(searches, [](const HolderSearch& search) {
    return !search.mount_id && search.footprint.instance.files_id != 0 &&
           search.footprint.instance.token.empty() && search.footprint.part.IsRoot();
  });
  for (int looks_left = has_tmpfs ? 2 : 0;; --looks_left) {
    Holders holders = CSI_TRY(SearchOnce(parts, searches));
    if (!holders.reason || looks_left == 0) return holders;
  }
}

// Whether another mount of the volume goes on showing what the target does.
Result<bool> IsBackedByOthers(const MounterParts& parts, const VolumeState& state,
                              const Target& target, const AbsolutePath& path) {
  const auto& identity = target.identity;
  const Occupant occupant = CSI_TRY(OccupantOf(parts.kernel(), path));
  const bool is_staged = MayHaveActed(state.stage.phase) && state.stage.phase != Phase::kSkipped;
  if (is_staged && (occupant.raw || (identity && (identity->is_raw || identity->shows_staging))))
    return true;
  if (occupant.mount && CSI_TRY(ShowsStaging(parts.kernel(), *occupant.mount, state.staging_path)))
    return true;
  return identity && std::ranges::any_of(state.targets, [&](const Target& other) {
           return &other != &target && !other.released && other.phase == Phase::kDone &&
                  other.identity && other.identity->filesystem == identity->filesystem &&
                  IsSameVolume(*identity, *other.identity);
         });
}

// Whether a call of ours may have mounted something at `path` that we have never seen.
bool MayHaveMissedMount(const MounterParts& parts, const VolumeState& state,
                        const AbsolutePath& path) {
  const Target* target = state.FindTarget(path);
  const Phase phase = target != nullptr ? target->phase : state.stage.phase;
  return phase == Phase::kUncertain && !state.IsKubelets() && state.IdentityAt(path) == nullptr &&
         state.Footprints(parts.root.boot_id()).empty();
}

}  // namespace

bool IsAccountedFor(const MounterParts& parts, const MountEntry& mount) {
  return RoleOf(parts, {}, mount.mount_point) != MountRole::kStrangers;
}

Result<bool> ShowsAnotherVolume(const MounterParts& parts, const VolumeState& state,
                                const MountEntry& mount) {
  std::vector<AbsolutePath> own = {state.staging_path};
  for (const Target& target : state.targets) {
    if (const auto path = target.Path()) own.push_back(*path);
  }
  return !OlderMountsOf(*CSI_TRY(parts.mounts.Around(mount)), mount, [&](const MountEntry& older) {
            return RoleOf(parts, own, older.mount_point) != MountRole::kStaying;
          }).empty();
}

Result<std::vector<HolderSearch>> SearchesFor(const MounterParts& parts, const VolumeState& state,
                                              const std::vector<AbsolutePath>& leaving,
                                              bool is_before_call) {
  const Settings* settings = state.CurrentSettings();
  HolderSearch common = {
      .mount_points = WithPodBinds(state, leaving),
      .drivers_namespace =
          [&parts, endpoint = settings != nullptr ? settings->endpoints.node : ""] {
            return parts.host.NamespaceOfDriver(endpoint);
          },
      .is_before_call = is_before_call};
  common.role_of = [&parts, paths = common.mount_points](const MountEntry& mount) {
    return RoleOf(parts, paths, mount.mount_point);
  };
  for (const Target& target : state.targets) {
    if (const auto path = target.Path(); path && target.released)
      common.mount_points.push_back(*path);
  }
  std::vector<HolderSearch> searches;
  const auto add = [&](Footprint footprint, std::optional<int> mount_id) {
    if (std::ranges::any_of(searches, [&](const HolderSearch& earlier) {
          return earlier.footprint.filesystem == footprint.filesystem &&
                 footprint.part.IsAtOrUnder(earlier.footprint.part);
        }))
      return;
    searches.push_back(common);
    searches.back().footprint = std::move(footprint);
    searches.back().mount_id = mount_id;
  };
  for (const AbsolutePath& path : leaving) {
    for (const MountEntry& mount : CSI_TRY(parts.mounts.AtOrUnder(path))) {
      // What a stranger has mounted inside a filesystem is no part of the volume.
      if (mount.mount_point != path && !searches.empty() && CSI_TRY(parts.mounts.Find(path)))
        continue;
      Occupant occupant = CSI_TRY(OccupantOf(parts.kernel(), mount.mount_point));
      occupant.mount = mount;
      add(CSI_TRY(FootprintOf(parts.kernel(), mount.mount_point, occupant, parts.root.boot_id(),
                              nullptr)),
          mount.id);
    }
  }
  const bool is_whole_volume = std::ranges::count(leaving, state.staging_path) > 0;
  const MountIdentity* noted = state.IdentityAt(leaving.front());
  for (Footprint& footprint : state.Footprints(parts.root.boot_id())) {
    if (!is_whole_volume && noted != nullptr && noted->filesystem != 0 &&
        noted->filesystem != footprint.filesystem)
      continue;
    const auto is_free = IsProvedFree(parts.host, footprint);
    if (!is_free && !is_before_call) return is_free.error();
    if (!is_free || !*is_free) add(std::move(footprint), std::nullopt);
  }
  return searches;
}

HolderSearch BindSearch(const MounterParts& parts, const MountEntry& ours) {
  return {.footprint = {.filesystem = ours.device, .part = ours.root},
          .mount_id = ours.id,
          .role_of = [&parts, path = ours.mount_point](const MountEntry& mount) {
            return RoleOf(parts, {path}, mount.mount_point);
          }};
}

Result<Holders> FindBinds(const MounterParts& parts, const VolumeState& state) {
  for (const MountEntry& mount : CSI_TRY(parts.mounts.AtOrUnder(state.staging_path))) {
    const auto ours = CSI_TRY(parts.mounts.Around(mount));
    if (const auto binds = FindBindsOf(*ours, BindSearch(parts, mount)); !binds.empty())
      return HeldBy(binds);
  }
  return Holders();
}

Result<Holders> FindHoldersBeforeCall(const MounterParts& parts, const VolumeState& state,
                                      const AbsolutePath& path,
                                      const std::optional<AbsolutePath>& target) {
  if (const Target* own = state.FindTarget(path);
      own != nullptr && CSI_TRY(IsBackedByOthers(parts, state, *own, path))) {
    return Holders();
  }
  std::vector<AbsolutePath> leaving = {path};
  // Only a dry run finds it still mounted.
  if (target && target != path && state.FindUser(*target) != nullptr) leaving.push_back(*target);
  const auto searches = CSI_TRY(SearchesFor(parts, state, leaving, /*is_before_call=*/true));
  if (!searches.empty() || !MayHaveMissedMount(parts, state, path)) return Search(parts, searches);

  const auto scan = CSI_TRY(parts.ScanNode());
  const Settings* settings = state.CurrentSettings();
  const auto orphans = FindOrphanedMounts(parts.host, *scan, path,
                                          settings != nullptr ? settings->volume.handle : "/",
                                          settings != nullptr && settings->options.block == true);
  if (orphans && orphans->empty()) return Holders();
  return Unknown(orphans ? HeldBy(*orphans).reason.value() : orphans.error());
}

Result<Holders> FindHoldersAfterCalls(const MounterParts& parts, const VolumeState& state) {
  const auto searches = SearchesFor(parts, state, {state.staging_path}, /*is_before_call=*/false);
  return searches ? Search(parts, *searches) : Unknown(searches.error());
}

}  // namespace csi_shim
