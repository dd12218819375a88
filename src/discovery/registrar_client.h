// The node agent's side of kubelet's plugin registration protocol.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/time.h"
#include "discovery/registration_scan.h"
#include "os/unix_socket.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace csi_shim {

inline constexpr std::string_view kCsiPluginType = "CSIPlugin";

struct PluginInfo {
  std::string type;
  std::string name;
  std::string endpoint;
  std::vector<std::string> supported_versions;
};

// What the plugin on `socket` registers, or why it is no CSI 1.x driver.
Result<Registration> RegistrationOf(const PluginInfo& info, const AbsolutePath& socket);

// A connection to one socket, which must outlive it.
class RegistrarClient {
 public:
  explicit RegistrarClient(const SocketFile& socket);

  Result<PluginInfo> GetInfo(const Call& call) const;
  // A registrar may exit when `verdict` is an error, and so never reply.
  Result<void> Notify(const Result<void>& verdict, const Call& call) const;

 private:
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace csi_shim
