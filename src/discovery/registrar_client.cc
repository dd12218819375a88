#include "discovery/registrar_client.h"

#include <algorithm>
#include <cctype>

#include "base/text.h"
#include "csi/channel.h"
#include "model/identity.h"
#include "registration.grpc.pb.h"

namespace csi_shim {
namespace {

// Kubelet takes two or more dotted numbers, with or without a "v", and ignores what follows.
bool IsVersionOne(std::string_view version) {
  version = Trim(version);
  if (version.starts_with('v')) version.remove_prefix(1);
  return version.starts_with("1.") && version.size() > 2 &&
         std::isdigit(static_cast<unsigned char>(version[2])) != 0;
}

}  // namespace

Result<Registration> RegistrationOf(const PluginInfo& info, const AbsolutePath& socket) {
  if (info.type != kCsiPluginType) return Failed("its type is {}", Quoted(info.type));
  CSI_TRY(CheckDriverName(info.name));
  if (IsFlexDriver(info.name)) return Failed("{} is not a CSI driver's name", Quoted(info.name));
  if (std::ranges::none_of(info.supported_versions, IsVersionOne)) {
    return Failed("{} offers the versions {}, and none is CSI 1.x", info.name,
                  Quoted(Join(info.supported_versions, ", ")));
  }
  if (info.endpoint.empty()) return Registration{info.name, socket, socket};
  std::string_view path = info.endpoint;
  if (path.starts_with("unix:")) path.remove_prefix(std::string_view("unix:").size());
  const auto endpoint = AbsolutePath::Parse(path);
  if (!endpoint) return endpoint.error().While(fmt::format("the endpoint of {}", info.name));
  return Registration{info.name, *endpoint, socket};
}

RegistrarClient::RegistrarClient(const SocketFile& socket) : channel_(Dial(socket)) {}

Result<PluginInfo> RegistrarClient::GetInfo(const Call& call) const {
  pluginregistration::PluginInfo reply;
  const grpc::Status status = Invoke(call, [&](grpc::ClientContext& context) {
    return pluginregistration::Registration::Stub(channel_).GetInfo(&context, {}, &reply);
  });
  if (!status.ok()) return ToError("GetInfo", status, call);
  return PluginInfo{
      .type = reply.type(),
      .name = reply.name(),
      .endpoint = reply.endpoint(),
      .supported_versions = {reply.supported_versions().begin(), reply.supported_versions().end()}};
}

Result<void> RegistrarClient::Notify(const Result<void>& verdict, const Call& call) const {
  pluginregistration::RegistrationStatus request;
  request.set_plugin_registered(static_cast<bool>(verdict));
  if (!verdict) request.set_error(Printable(Describe(verdict.error())));
  pluginregistration::RegistrationStatusResponse reply;
  const grpc::Status status = Invoke(call, [&](grpc::ClientContext& context) {
    return pluginregistration::Registration::Stub(channel_).NotifyRegistrationStatus(
        &context, request, &reply);
  });
  if (!status.ok()) return ToError("NotifyRegistrationStatus", status, call);
  return {};
}

}  // namespace csi_shim
