#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "model/driver.h"

namespace grpc {
class Channel;
}

namespace csi_shim {

class Connection;

// What to do when a driver says that it is still starting, or that another call for the volume is
// still running.
enum class OnAborted { kWait, kReturn };

// A CSI driver behind one open channel, which has told us its name. Capabilities are asked for
// once. Cheap to copy, and thread-safe.
class CsiPlugin {
 public:
  // Fails at once, with kRetry, when nobody listens.
  static Result<CsiPlugin> Connect(const AbsolutePath& socket, OnAborted on_aborted,
                                   const Call& call);
  // For the raw calls of a test only: no record can name such a driver.
  static Result<CsiPlugin> ConnectTcp(const std::string& address, const Call& call);

  // For a driver inside this process. `endpoint` is what records will call it.
  static Result<CsiPlugin> Adopt(std::shared_ptr<grpc::Channel> channel, std::string endpoint,
                                 OnAborted on_aborted, const Call& call);

  const std::string& name() const;
  const std::string& endpoint() const;
  // False once the socket was replaced or the driver was lost. Connect again then.
  bool IsUsable() const;

  Result<std::shared_ptr<Driver>> AsDriver(const Call& call) const;
  // Null if this socket does not attach. `node` is the socket that knows the node's id.
  Result<std::shared_ptr<Attacher>> AsAttacher(const CsiPlugin& node, const Call& call) const;
  // Null if this socket has no controller.
  Result<std::shared_ptr<Provisioner>> AsProvisioner(const Call& call) const;

  Result<bool> IsReady(const Call& call) const;
  Result<NodeInfo> ThisNode(const Call& call) const;
  // Those of the node and of the controller, as the specification spells them.
  Result<std::vector<std::string>> Capabilities(const Call& call) const;

  // Any method of csi.proto, such as "NodeGetInfo", with JSON in and out. `secrets` are added to
  // the request's own, and all of them are kept out of the log, the reply and the error. So
  // are context values and mount flags, out of the log and the error, unless it `reveals` them.
  Result<std::string> CallMethod(std::string_view method, std::string_view json,
                                 const Secrets& secrets, const Call& call,
                                 bool reveals = false) const;

 private:
  explicit CsiPlugin(std::shared_ptr<Connection> connection) : connection_(std::move(connection)) {}

  std::shared_ptr<Connection> connection_;
};

// Refuses a method that csi.proto lacks and JSON that does not fit it, with no driver needed.
// Gives whether the method can change anything.
Result<bool> CheckMethodCall(std::string_view method, std::string_view json);

}  // namespace csi_shim
