#include <unistd.h>

#include "cli/commands.h"
#include "cli/invocation.h"
#include "cli/options.h"
#include "library/user_input.h"
#include "os/descriptor_io.h"
#include "store/secrets_file.h"

namespace csi_shim::cli {
namespace {

constexpr Option kMethod = {"METHOD", "", "A CSI method, such as NodeGetInfo", kRequired};
constexpr Option kRequestJson = {"JSON", "", "The request; - reads it from standard input"};

Result<CsiPlugin> PluginToCall(Invocation& invocation) {
  const std::string& endpoint = invocation.endpoints().node;
  if (endpoint.starts_with(kTcpScheme))
    return CsiPlugin::ConnectTcp(endpoint.substr(kTcpScheme.size()), invocation.call());
  const auto name = CSI_TRY(invocation.NamedDriver());
  if (!name) return Usage("no driver is named").WithHint("add --endpoint or --driver");
  return invocation.engine().drivers().FindPlugin({*name, invocation.endpoints()},
                                                  invocation.call());
}

Result<int> RunCall(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  std::string request = arguments.Get(kRequestJson);
  if (request == "-") {
    constexpr std::size_t kLargest = std::size_t{4} << 20U;
    const auto typed = ReadToEnd(STDIN_FILENO, kLargest, "standard input");
    if (!typed) return typed.error().As(ErrorCode::kUsage);
    request = *typed;
  }
  if (CSI_TRY(CheckMethodCall(arguments.Get(kMethod), request)))
    CSI_TRY(invocation.CheckMayChange());
  Secrets secrets;
  if (const auto path = arguments.Find(VolumeOptionNamed("secrets"))) {
    const std::string file = CSI_TRY(NormalizeSecretsPath(*path));
    auto by_method = CSI_TRY(ReadSecretsByMethod(file));
    secrets = by_method.empty() ? CSI_TRY(ReadSecrets(file)) : by_method[arguments.Get(kMethod)];
  }
  const CsiPlugin plugin = CSI_TRY(PluginToCall(invocation));
  const std::string reply = CSI_TRY(plugin.CallMethod(arguments.Get(kMethod), request, secrets,
                                                      invocation.call(), arguments.Has(kReveal)));
  return invocation.Print(reply, reply);
}

}  // namespace

Command CallCommand() {
  return {"call",
          kDriverGroup,
          "Make one raw CSI call, with no record and no check",
          {kMethod, kRequestJson, VolumeOptionNamed("secrets")},
          {"call NodeGetInfo --endpoint /run/ebs/csi.sock",
           R"(call ListVolumes '{"maxEntries": 10}' --driver loop)"},
          RunCall,
          /*takes_tcp=*/true};
}

}  // namespace csi_shim::cli
