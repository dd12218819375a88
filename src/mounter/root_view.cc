#include "mounter/root_view.h"

#include <algorithm>

#include "model/mount_index.h"

namespace csi_shim {
namespace {

Error Covered(const Layout& layout, std::string_view evidence) {
  return Refused("a mount covers the root {}: {}", layout.root(), evidence)
      .WithHint("unmount what covers it, or run this where the root can be seen");
}

}  // namespace

Result<void> CheckRootIsUncovered(const MounterParts& parts) {
  const Layout& layout = parts.root.layout();
  const Disk& disk = parts.root.disk();
  const auto mounts = CSI_TRY(parts.mounts.All());
  for (const AbsolutePath& tree : {layout.CsiStaging(), layout.FlexStaging(), layout.Pods()}) {
    for (const MountEntry& mount : mounts->AtOrUnder(tree)) {
      const auto kind =
          disk.CheckReachable(mount.mount_point) ? disk.KindOf(mount.mount_point) : Error();
      if (!kind || *kind != FileKind::kMissing) continue;
      // It may have been unmounted just now.
      if (std::ranges::count(*CSI_TRY(parts.mounts.All()), mount) == 0) continue;
      return Covered(layout, fmt::format("{} is mounted, and out of reach", mount.mount_point));
    }
  }
  // Not every driver mounts under the root, so also look beneath a mount that shows no state.
  for (const AbsolutePath& cover : {layout.root(), layout.Own(), layout.Plugins()}) {
    if (!CSI_TRY(parts.mounts.Find(cover))) continue;
    const auto has_state = [&](const Result<std::vector<std::string>>& names) {
      return names && std::ranges::any_of(*names, [&](const std::string& name) {
               return cover != layout.root() || cover / name == layout.Own() ||
                      cover / name == layout.Plugins();
             });
    };
    const bool is_stacked = std::ranges::count(*mounts, cover, &MountEntry::mount_point) > 1;
    if (!has_state(disk.List(cover)) && (is_stacked || has_state(disk.ListBeneath(cover)))) {
      return Covered(layout, fmt::format("{} shows no state, and hides what lies beneath", cover));
    }
  }
  return {};
}

}  // namespace csi_shim
