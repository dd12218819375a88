#include "kernel_view/namespaces.h"

#include <algorithm>

#include "kernel_view/holders.h"

namespace csi_shim {
namespace {

Result<MountNamespaces> WitnessesOf(const Kernel& kernel, std::optional<NamespaceId> witness) {
  MountNamespaces witnesses;
  const auto add = [&](NamespaceId id) -> Result<void> {
    MountNamespaces one = CSI_TRY(kernel.mounts.OtherNamespaces(id));
    std::ranges::move(one.found, std::back_inserter(witnesses.found));
    return CheckNoGap(one.gap);
  };
  if (witness == kernel.mounts.OwnNamespace()) return witnesses;
  if (witness) CSI_TRY(add(*witness));
  if (!witnesses.found.empty()) return witnesses;
  for (const NamespaceId outer : kernel.host.OuterNamespaces()) CSI_TRY(add(outer));
  return witnesses;
}

}  // namespace

Result<void> CheckSameView(const Kernel& kernel, const AbsolutePath& path,
                           std::optional<NamespaceId> witness,
                           const std::function<bool()>& driver_mounts_here) {
  const ForeignIndex theirs(CSI_TRY(WitnessesOf(kernel, witness)));
  if (theirs.all().empty()) return {};
  const auto ours = CSI_TRY(kernel.mounts.All());
  const MountList visible = CSI_TRY(kernel.mounts.AtOrUnder(path));
  for (const ForeignMount* mount : theirs.On(*ours, path)) {
    if (!visible.empty() && mount->Follows(ours->Around(path))) continue;
    // Ours may be a copy of what was there earlier, and the driver would act on what is there now.
    const bool is_visible = std::ranges::any_of(visible, [&](const MountEntry& copy) {
      return copy.device == mount->mount->device && copy.root == mount->mount->root;
    });
    if (is_visible && !driver_mounts_here()) continue;
    const MountNamespace& where = *mount->where;
    return Refused(
               "this is the wrong mount namespace, mnt:[{}]: process {} ({}) has {} mounted in "
               "mnt:[{}], {}",
               kernel.mounts.OwnNamespace(), where.pid, where.command, path, where.id,
               is_visible ? "which no mount or unmount of ours reaches" : "and we do not see it")
        .WithHint(fmt::format("repeat this under nsenter --target {} --mount", where.pid));
  }
  return {};
}

std::optional<std::string> FindOneWayPropagation(const Kernel& kernel, const MountEntry& carrier) {
  if (carrier.master == 0) return std::nullopt;
  // A whole system that runs in a container is the host to its own workloads.
  if (carrier.mount_point.IsRoot() && kernel.host.OuterNamespaces().empty()) return std::nullopt;
  return fmt::format(
      "the mount namespace mnt:[{}] has slave propagation, as under PrivateTmp=, so the host sees "
      "a bare directory where we mount in {}",
      kernel.mounts.OwnNamespace(), carrier.mount_point);
}

}  // namespace csi_shim
