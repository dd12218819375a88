#include "cli/likely_slips.h"

#include "base/text.h"
#include "cli/options.h"
#include "library/kubelet.h"
#include "model/mount_index.h"
#include "mounter/inventory.h"
#include "mounter/root_view.h"
#include "os/processes.h"
#include "os/resolve_path.h"

namespace csi_shim::cli {

void WarnOfMissingRoot(Invocation& invocation) {
  if (!invocation.arguments().Has(kRoot)) return;
  const StateRoot& root = invocation.engine().root();
  const auto kind = root.disk().KindOf(root.layout().root());
  if (kind && *kind == FileKind::kMissing) {
    Log(LogLevel::kWarning, "the root {} does not exist", root.layout().root());
  }
}

Result<void> CheckRootIsSeen(Invocation& invocation) {
  const StateRoot& root = invocation.engine().root();
  CSI_TRY(CheckRootIsUncovered(invocation.engine().parts()));
  if (CSI_TRY(root.disk().KindOf(root.layout().root())) != FileKind::kMissing) return {};
  const Error missing =
      Refused("the root {} does not exist, so what is in use is unknown", root.layout().root());
  if (const auto roots = RootsOfRunningKubelets(); !roots.empty()) {
    return missing.WithHint(
        fmt::format("a kubelet is running on {}; name that root", roots.front()),
        {.option = "root"});
  }
  return missing.WithHint(
      "check its path and that its disk is mounted; on a new node, make the directory");
}

void WarnOfVolumeAsTarget(Invocation& invocation, const std::string& operand) {
  const auto driver = DriverOfHandle(invocation.engine().parts(), operand);
  if (!driver || !*driver) return;
  Log(LogLevel::kWarning,
      "{} is a volume, and this command takes a target; csi-shim list shows the targets",
      Quoted(operand));
}

void WarnOfTargetAsVolume(Invocation& invocation, const std::string& operand) {
  const auto path = MakeAbsolute(operand);
  if (!path) return;
  const StateRoot& root = invocation.engine().root();
  const auto claim = root.disk().KindOf(root.layout().TargetLink(*path));
  if (!claim || *claim == FileKind::kMissing) return;
  Log(LogLevel::kWarning,
      "{} is a target, and this command takes a volume; to give it back: csi-shim umount {}", *path,
      ShellQuoted(path->str()));
}

void WarnOfPrivateNamespace(Invocation& invocation, const AbsolutePath& path) {
  if (!IsAloneInMountNamespace()) return;
  const MountTable& mounts = invocation.engine().parts().mounts;
  const auto table = mounts.All();
  if (!table) return;
  if (const MountEntry* carrier = (*table)->Around(path);
      carrier == nullptr || carrier->ReceivesPropagation())
    return;
  Log(LogLevel::kWarning,
      "no other process is in the private mount namespace mnt:[{}], so nobody else sees what is "
      "mounted in it, and that ends with this process",
      mounts.OwnNamespace());
}

}  // namespace csi_shim::cli
