#include "reconcile/desired_rules.h"

#include <map>
#include <set>

#include "base/text.h"
#include "model/options.h"
#include "mounter/admission.h"

namespace csi_shim {
namespace {

// With the defaults spelled out, so that adding "block: false" to a file changes nothing.
DesiredMount Essence(DesiredMount mount) {
  VolumeOptions& options = mount.request.options;
  options.block = options.block.value_or(false);
  options.attach = options.attach.value_or(true);
  options.access_mode = options.access_mode.value_or(AccessMode::kReadWriteOnce);
  if (!options.mount_flags) options.mount_flags.emplace();
  if (!options.context) options.context.emplace();
  if (!options.publish_context) options.publish_context.emplace();
  options.secrets_path.reset();
  options.controller_secrets_path.reset();
  mount.request.target_options.seal.reset();
  mount.request.target_options.publish_secrets_path.reset();
  mount.endpoints = {};
  mount.only_in_boot.reset();
  mount.pod_claim.reset();
  return mount;
}

Result<void> CheckOneMount(const Layout& layout, const DesiredMount& mount,
                           std::map<VolumeId, VolumeOptions>& agreed) {
  const MountRequest& request = mount.request;
  CSI_TRY(VolumeKey::Of(request.volume));
  CSI_TRY(CheckRequest(layout, request));
  VolumeOptions& so_far = agreed[request.volume];
  // Two access modes can be one to a driver of either kind.
  auto merged = Inherit(so_far, Commitment::kAttached, request.options, false);
  if (!merged) merged = Inherit(so_far, Commitment::kAttached, request.options, true);
  if (!merged)
    return merged.error().WithHint(
        "give the mounts of one volume the same options",
        {.option = merged.error().remedy ? merged.error().remedy->option : "block"});
  so_far = std::move(*merged);
  return {};
}

}  // namespace

Result<void> CheckOwnerName(std::string_view owner) {
  if (!IsManual(owner)) return CheckOwnerText(owner);
  return Usage("the owner {} stands for the one-shot commands or the library", Quoted(owner))
      .WithHint("choose another name");
}

Result<void> CheckMountSet(const Layout& layout, const std::vector<DesiredMount>& mounts) {
  if (mounts.size() > kMostMounts) return Usage("there are over {} mounts", kMostMounts);
  std::map<VolumeId, VolumeOptions> agreed;
  std::set<AbsolutePath> targets;
  for (const DesiredMount& mount : mounts) {
    const AbsolutePath& target = mount.request.target;
    if (const auto valid = CheckOneMount(layout, mount, agreed); !valid) {
      return valid.error().While(fmt::format("the mount at {}", target));
    }
    if (!targets.insert(target).second) return Usage("duplicate target {}", target);
  }
  for (const AbsolutePath& target : targets) {
    for (AbsolutePath outer = target.Parent(); !outer.IsRoot(); outer = outer.Parent()) {
      if (targets.contains(outer))
        return Usage("the target {} lies inside the target {}", target, outer);
    }
  }
  return {};
}

bool IsSameMount(const DesiredMount& a, const DesiredMount& b) {
  return a == b || Essence(a) == Essence(b);
}

}  // namespace csi_shim
