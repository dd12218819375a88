#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "flex/source.h"
#include "library/driver_directory.h"
#include "library/kubelet.h"
#include "mounter/mounter.h"
#include "os/kernel_mounts.h"
#include "os/system_host.h"

namespace csi_shim {

struct EngineOptions {
  DirectoryOptions drivers;
  std::shared_ptr<flex::Catalog> flex_drivers =
      std::make_shared<flex::OnDemandCatalog>(std::nullopt);
  std::string node_name = flex::DefaultNodeName();  // As FlexVolume drivers are told it.
  AbsolutePath pod_logs = AbsolutePath() / kDefaultPodLogs;
  MounterHooks hooks;
  // For a volume whose options name no path for its secrets.
  std::function<Result<StringMap>(const VolumeId&, SecretsUse)> secrets;
  std::function<Result<StringMap>(const VolumeId&, const std::string& target)> publish_secrets;
};

// The mounter on the real machine, as the library, the command and the daemon all use it.
// Thread-safe.
class Engine final : private SecretsSource {
 public:
  // Writes nothing and dials no driver.
  static Result<std::unique_ptr<Engine>> Open(std::string_view root, EngineOptions options);

  StateRoot& root() { return root_; }
  const Layout& layout() const { return root_.layout(); }
  // The CSI drivers only. parts().drivers finds either kind.
  DriverDirectory& drivers() { return drivers_; }
  const flex::Source& flex_drivers() const { return all_drivers_; }
  const Mounter& mounter() const { return mounter_; }
  const MounterParts& parts() const { return mounter_.parts(); }

  const Kubelet& kubelet() const { return kubelet_; }

  // A kubelet keeps state in memory that we cannot see, and takes none of our locks.
  Result<void> CheckNoKubeletRuns() const;

  // A staging path that a user typed, in the spelling that it has under the root.
  Result<AbsolutePath> ResolveStagingPath(std::string_view text) const;

 private:
  Engine(const AbsolutePath& root, AbsolutePath root_as_given, std::string boot_id,
         EngineOptions options);

  Result<Secrets> Read(const VolumeId& volume, SecretsUse use, std::string_view path) override;
  Result<std::optional<Secrets>> ReadForTarget(const VolumeId& volume,
                                               const std::string& target) override;

  decltype(EngineOptions::secrets) secrets_;
  decltype(EngineOptions::publish_secrets) publish_secrets_;
  KernelMounts mounts_;
  SystemHost host_;
  StateRoot root_;
  Kubelet kubelet_;
  DriverDirectory drivers_;
  flex::Source all_drivers_;
  Mounter mounter_;
};

}  // namespace csi_shim
