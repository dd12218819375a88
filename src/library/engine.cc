#include "library/engine.h"

#include "base/text.h"
#include "model/cluster_marks.h"
#include "os/resolve_path.h"
#include "os/system_clock.h"
#include "os/system_disk.h"
#include "os/unix_socket.h"
#include "store/secrets_file.h"

namespace csi_shim {
namespace {

MounterHooks Consulting(const Kubelet& kubelet, MounterHooks hooks) {
  hooks.kubelet_needs = std::bind_front(&Kubelet::Needs, &kubelet);
  hooks.kubelets_spelling = std::bind_front(&Kubelet::Spell, &kubelet);
  return hooks;
}

Result<Secrets> AsSecrets(Result<StringMap> given) {
  StringMap values = CSI_TRY(std::move(given));
  for (const auto& [key, value] : values) {
    if (!IsUtf8(key) || !IsUtf8(value)) return Usage("a secret is not UTF-8, which CSI requires");
  }
  return Secrets(std::move(values));
}

}  // namespace

Engine::Engine(const AbsolutePath& root, AbsolutePath root_as_given, std::string boot_id,
               EngineOptions options)
    : secrets_(std::move(options.secrets)),
      publish_secrets_(std::move(options.publish_secrets)),
      root_(Layout(root), SystemDisk(), SystemClock(), std::move(boot_id)),
      kubelet_(root_, std::move(root_as_given), std::move(options.pod_logs)),
      drivers_(root_, std::move(options.drivers)),
      all_drivers_(std::move(options.flex_drivers),
                   {root_.layout(), mounts_, host_, std::move(options.node_name)}, drivers_),
      mounter_({root_, mounts_, host_, all_drivers_, *this,
                Consulting(kubelet_, std::move(options.hooks))}) {}

Result<std::unique_ptr<Engine>> Engine::Open(std::string_view root, EngineOptions options) {
  CSI_TRY(CheckKernel());
  const auto path = ResolvePath(root);
  if (!path) return path.error().While("the root");
  CSI_TRY(SystemDisk().CheckReachable(Layout(*path).Own()));
  if (!IsUtf8(path->str())) return Usage("the root {} is not UTF-8", Quoted(root));
  const FileKind kind = CSI_TRY(SystemDisk().KindOf(*path));
  if (kind != FileKind::kDirectory && kind != FileKind::kMissing) {
    return Usage("the root {} is not a directory", *path);
  }
  std::string boot_id = CSI_TRY(SystemHost().BootId());
  AbsolutePath as_given = CSI_TRY(MakeAbsolute(root));
  return std::unique_ptr<Engine>(
      new Engine(*path, std::move(as_given), std::move(boot_id), std::move(options)));
}

Result<void> Engine::CheckNoKubeletRuns() const {
  if (!AcceptsConnections(layout().KubeletSocket())) return {};
  return Refused("a kubelet is running on {}, and we cannot see what it is about to do",
                 layout().root())
      .WithHint("stop it first, or ignore it", {.option = "ignoreKubelet"});
}

Result<AbsolutePath> Engine::ResolveStagingPath(std::string_view text) const {
  AbsolutePath as_typed = CSI_TRY(MakeAbsolute(text));
  if (layout().KeyOfStagingPath(as_typed)) return as_typed;
  return CSI_TRY(ResolvePath(as_typed.Parent().str())) / as_typed.Name();
}

Result<Secrets> Engine::Read(const VolumeId& volume, SecretsUse use, std::string_view path) {
  if (path.starts_with(kClusterSecretsPrefix)) return drivers_.cluster().secrets(path, use);
  if (!path.empty()) return ReadSecrets(std::string(path));
  if (!secrets_) return Secrets();
  return AsSecrets(secrets_(volume, use));
}

Result<std::optional<Secrets>> Engine::ReadForTarget(const VolumeId& volume,
                                                     const std::string& target) {
  if (!publish_secrets_) return std::nullopt;
  return CSI_TRY(AsSecrets(publish_secrets_(volume, target)));
}

}  // namespace csi_shim
