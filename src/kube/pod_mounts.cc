#include "kube/pod_mounts.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "kube/cluster_secrets.h"
#include "model/cluster_marks.h"
#include "model/options.h"
#include "store/kubelet_layout.h"

namespace csi_shim::kube {
namespace {

Result<void> CheckPathElement(std::string_view what, std::string_view name) {
  const bool is_plain = !name.empty() && !name.starts_with('.') && Printable(name) == name &&
                        name.find('/') == std::string_view::npos;
  if (!is_plain) return Usage("the {} {} cannot be a directory's name", what, Quoted(name));
  return {};
}

bool IsBlock(const Json& claim_or_volume) {
  return TextAt(claim_or_volume, "spec.volumeMode") == "Block";
}

// A pod can name one claim twice, and gets one mount of it.
bool IsOnlyRead(const Json& pod, const std::string& claim_name) {
  return std::ranges::all_of(ListAt(pod, "spec.volumes"), [&](const Json& volume) {
    const auto name = ClaimNameOf(pod, volume);
    return !name || *name != claim_name || FlagAt(volume, "persistentVolumeClaim.readOnly");
  });
}

bool PolicyAllowsGroup(const PodVolume& volume) {
  const std::string policy = TextAt(volume.csi_driver, "spec.fsGroupPolicy");
  if (policy == "None" || policy == "File") return policy == "File";
  const auto modes = TextsAt(volume.persistent_volume, "spec.accessModes");
  return !TextAt(volume.persistent_volume, "spec.csi.fsType").empty() &&
         std::ranges::any_of(modes,
                             [](const auto& mode) { return mode.starts_with("ReadWriteOnce"); });
}

StringMap PodInfo(const Json& pod) {
  return {{"csi.storage.k8s.io/pod.name", TextAt(pod, "metadata.name")},
          {"csi.storage.k8s.io/pod.namespace", TextAt(pod, "metadata.namespace")},
          {"csi.storage.k8s.io/pod.uid", TextAt(pod, "metadata.uid")},
          {"csi.storage.k8s.io/serviceAccount.name", TextAt(pod, "spec.serviceAccountName")},
          {"csi.storage.k8s.io/ephemeral", "false"}};
}

Result<void> CheckUsable(const PodVolume& volume) {
  const Json& stored = volume.persistent_volume;
  const std::string name = TextAt(stored, "metadata.name");
  if (TextAt(stored, "spec.claimRef.uid") != TextAt(volume.claim, "metadata.uid")) {
    return Retry("the PersistentVolume {} is not bound to its claim", name);
  }
  if (At(stored, "spec.csi").is_null()) {
    return Usage("the PersistentVolume {} is not a CSI volume", name);
  }
  if (IsBlock(stored) != IsBlock(volume.claim)) {
    return Refused("the PersistentVolume {} and its claim differ in volumeMode", name);
  }
  if (!ListAt(volume.csi_driver, "spec.tokenRequests").empty()) {
    return Usage("its driver asks for service account tokens, which csi-shim does not provide");
  }
  const auto modes = TextsAt(volume.csi_driver, "spec.volumeLifecycleModes");
  if (!modes.empty() && std::ranges::count(modes, "Persistent") == 0) {
    return Usage("its driver does not take persistent volumes");
  }
  return {};
}

Result<VolumeOptions> OptionsOf(const PodVolume& volume) {
  VolumeOptions options = CSI_TRY(OptionsOfVolume(volume.persistent_volume, volume.csi_driver));
  options.secrets_path = SecretsReferenceOf(At(volume.persistent_volume, "spec.csi"));
  if (!*options.block && PolicyAllowsGroup(volume)) options.fs_group = GroupOf(volume.pod);
  return options;
}

}  // namespace

Result<VolumeOptions> OptionsOfVolume(const Json& persistent_volume, const Json& csi_driver) {
  const Json& spec = At(persistent_volume, "spec");
  VolumeOptions options;
  options.block = IsBlock(persistent_volume);
  options.context = MapAt(spec, "csi.volumeAttributes");
  options.attach = FlagAt(csi_driver, "spec.attachRequired", /*fallback=*/true);
  const auto modes = TextsAt(spec, "accessModes");
  if (!modes.empty()) options.access_mode = CSI_TRY(ParseAccessMode(modes.front()));
  if (*options.block) return options;
  if (const std::string type = TextAt(spec, "csi.fsType"); !type.empty()) options.fs_type = type;
  options.mount_flags = TextsAt(spec, "mountOptions");
  return options;
}

Result<AbsolutePath> PodDirectory(const Layout& layout, std::string_view uid) {
  CSI_TRY(CheckPathElement("uid", uid));
  return layout.Pods() / uid;
}

std::optional<std::string> PodOfPath(const Layout& layout, std::string_view path) {
  const std::string prefix = layout.Pods().str() + "/";
  if (!path.starts_with(prefix)) return std::nullopt;
  return std::string(Split(path.substr(prefix.size()), '/').front());
}

Result<std::string> ClaimNameOf(const Json& pod, const Json& volume) {
  if (volume.contains("persistentVolumeClaim")) {
    return TextAt(volume, "persistentVolumeClaim.claimName");
  }
  if (volume.contains("ephemeral"))
    return TextAt(pod, "metadata.name") + "-" + TextAt(volume, "name");
  if (volume.contains("csi")) return Usage("inline CSI volumes are not supported; use a claim");
  const auto is_token = [](const Json& source) { return source.contains("serviceAccountToken"); };
  if (std::ranges::any_of(ListAt(volume, "projected.sources"), is_token)) {
    return Usage("service account tokens are not supported");
  }
  std::string kind = "unknown";
  for (auto field = volume.begin(); volume.is_object() && field != volume.end(); ++field) {
    if (field.key() != "name") kind = field.key();
  }
  return Usage("{} volumes are not supported: csi-shim mounts only claims", kind);
}

Result<std::string> BoundVolumeOf(const Json& pod, const Json& volume, const Json& claim) {
  const std::string name = TextAt(claim, "metadata.name");
  const auto is_this_pod = [&](const Json& owner) {
    return FlagAt(owner, "controller") && TextAt(owner, "uid") == TextAt(pod, "metadata.uid");
  };
  if (volume.contains("ephemeral") &&
      std::ranges::none_of(ListAt(claim, "metadata.ownerReferences"), is_this_pod)) {
    return Refused("the claim {} was not made for this pod", name);
  }
  if (!At(claim, "metadata.deletionTimestamp").is_null()) {
    return Refused("the claim {} is being deleted", name);
  }
  std::string bound = TextAt(claim, "spec.volumeName");
  if (TextAt(claim, "status.phase") != "Bound" || bound.empty()) {
    const Error unbound = Retry("the claim {} is not bound", name);
    if (!bound.empty()) return unbound;
    return unbound.WithHint(
        fmt::format("if it waits for its first consumer, annotate it with "
                    "volume.kubernetes.io/selected-node={}",
                    TextAt(pod, "spec.nodeName")));
  }
  return bound;
}

Result<AbsolutePath> TargetOf(const Layout& layout, const Json& pod, const Json& claim) {
  const std::string uid = TextAt(pod, "metadata.uid");
  CSI_TRY(CheckPathElement("uid", uid));
  const std::string name = TextAt(claim, "spec.volumeName");
  CSI_TRY(CheckPathElement("volume name", name));
  return IsBlock(claim) ? BlockUse(layout, uid, name).block_link.value()
                        : FilesystemUse(layout, uid, name).target;
}

Result<PodClaim> NamesOf(const Json& pod, const Json& claim) {
  const std::string space = TextAt(pod, "metadata.namespace");
  const std::string name = TextAt(claim, "metadata.name");
  CSI_TRY(CheckPathElement("namespace", space));
  CSI_TRY(CheckPathElement("claim", name));
  return PodClaim{space + "/" + TextAt(pod, "metadata.name"), space + "/" + name};
}

std::optional<std::uint32_t> GroupOf(const Json& pod) {
  const Json& group = At(pod, "spec.securityContext.fsGroup");
  if (!group.is_number_integer()) return std::nullopt;
  return group.get<std::uint32_t>();
}

Result<DesiredMount> MountFor(const Layout& layout, const PodVolume& volume) {
  CSI_TRY(CheckUsable(volume));
  const Json& csi = At(volume.persistent_volume, "spec.csi");
  DesiredMount mount;
  MountRequest& request = mount.request;
  request.volume = {TextAt(csi, "driver"), TextAt(csi, "volumeHandle")};
  request.target = CSI_TRY(TargetOf(layout, volume.pod, volume.claim));
  request.options = CSI_TRY(OptionsOf(volume));
  request.target_options.read_only = IsOnlyRead(volume.pod, TextAt(volume.claim, "metadata.name"));
  if (FlagAt(volume.csi_driver, "spec.podInfoOnMount")) {
    request.target_options.context = PodInfo(volume.pod);
  }
  mount.pod_claim = CSI_TRY(NamesOf(volume.pod, volume.claim));
  if (*request.options.attach) mount.endpoints.controller = kClusterEndpoint;
  return mount;
}

}  // namespace csi_shim::kube
