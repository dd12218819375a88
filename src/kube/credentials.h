#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "base/shared_fetch.h"
#include "kube/kubeconfig.h"
#include "kube/wire.h"

namespace csi_shim::kube {

// What one request is sent with. Each part may be empty.
struct Identity {
  std::string token;
  std::string certificate;
  std::string key;
};

// Files are read for each request, so a rotated token or certificate is used at once. What an exec
// plugin printed is kept until it expires or is rejected. Thread-safe.
class Credentials {
 public:
  // `config` outlives this.
  explicit Credentials(const ClusterConfig& config) : config_(config) {}

  Result<Identity> Current(const Call& call);
  // The server has answered 401.
  void Reject() { ++rejections_; }

 private:
  struct Issued {
    Identity identity;
    WallTime expires = WallTime::max();
    int rejections_before = 0;
  };

  Result<Issued> RunPlugin(const ExecPlugin& plugin, const Call& call) const;

  const ClusterConfig& config_;
  std::atomic<int> rejections_ = 0;
  SharedFetch<Issued> issued_;
};

}  // namespace csi_shim::kube
