#include "csi/plugin.h"

#include "csi/connection.h"

namespace csi_shim {

Result<CsiPlugin> CsiPlugin::Connect(const AbsolutePath& socket, OnAborted on_aborted,
                                     const Call& call) {
  auto file = SocketFile::Open(socket);
  const Result<void> listening = file ? file->CheckListening() : file.error();
  if (!listening) {
    if (!listening.error().hint.empty()) return listening.error();
    return listening.error().WithHint("start the driver, or name its socket",
                                      {.option = "endpoint"});
  }
  auto channel = Dial(*file);
  auto connection = std::make_shared<Connection>(std::move(*file), std::move(channel),
                                                 "unix://" + socket.str(), on_aborted);
  CSI_TRY(connection->LearnName(call));
  return CsiPlugin(std::move(connection));
}

Result<CsiPlugin> CsiPlugin::ConnectTcp(const std::string& address, const Call& call) {
  return Adopt(DialTcp(address), "tcp://" + address, OnAborted::kWait, call);
}

Result<CsiPlugin> CsiPlugin::Adopt(std::shared_ptr<grpc::Channel> channel, std::string endpoint,
                                   OnAborted on_aborted, const Call& call) {
  auto connection = std::make_shared<Connection>(std::nullopt, std::move(channel),
                                                 std::move(endpoint), on_aborted);
  CSI_TRY(connection->LearnName(call));
  return CsiPlugin(std::move(connection));
}

const std::string& CsiPlugin::name() const { return connection_->name(); }

const std::string& CsiPlugin::endpoint() const { return connection_->endpoint(); }

bool CsiPlugin::IsUsable() const { return connection_->IsUsable(); }

Result<bool> CsiPlugin::IsReady(const Call& call) const { return connection_->IsReady(call); }

Result<NodeInfo> CsiPlugin::ThisNode(const Call& call) const { return connection_->ThisNode(call); }

Result<std::vector<std::string>> CsiPlugin::Capabilities(const Call& call) const {
  std::set<std::string> names;
  const auto of_node = connection_->OfNode(call);
  const auto of_controller = CSI_TRY(connection_->OfController(call));
  if (!of_node && !of_controller) return of_node.error();
  if (of_node) {
    for (const auto type : *of_node)
      names.insert(csi::v1::NodeServiceCapability::RPC::Type_Name(type));
  }
  if (of_controller) {
    for (const auto type : of_controller->calls) {
      names.insert(csi::v1::ControllerServiceCapability::RPC::Type_Name(type));
    }
  }
  names.erase("");  // From a newer specification than ours.
  return std::vector(names.begin(), names.end());
}

}  // namespace csi_shim
