#include "kube/credentials.h"

#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "base/text.h"
#include "kube/json.h"

namespace csi_shim::kube {
namespace {

Result<std::string> ExecInfo(const ClusterConfig& config, const ExecPlugin& plugin) {
  Json spec = {{"interactive", false}};
  if (plugin.wants_cluster_info) {
    const std::string authority = CSI_TRY(config.authority.Read());
    spec["cluster"] = {{"server", config.server},
                       {"tls-server-name", config.tls_server_name},
                       {"proxy-url", config.proxy_url},
                       {"certificate-authority-data", Base64(authority)}};
    if (!config.exec_config.empty()) spec["cluster"]["config"] = ParseOrNull(config.exec_config);
  }
  return Serialize(
      {{"apiVersion", plugin.api_version}, {"kind", "ExecCredential"}, {"spec", spec}});
}

}  // namespace

Result<Credentials::Issued> Credentials::RunPlugin(const ExecPlugin& plugin,
                                                   const Call& call) const {
  Issued issued = {.rejections_before = rejections_};
  Program program = plugin.program;
  program.environment.push_back("KUBERNETES_EXEC_INFO=" + CSI_TRY(ExecInfo(config_, plugin)));
  const auto run = RunProgram(program, call);
  if (!run) return run.error().WithHint(plugin.install_hint);
  if (run->exit_code != 0) {
    return Retry("it exited with {}: {}", run->exit_code, Quoted(Trim(run->err)));
  }
  const Json printed = ParseOrNull(run->out);
  issued.identity = {TextAt(printed, "status.token"),
                     TextAt(printed, "status.clientCertificateData"),
                     TextAt(printed, "status.clientKeyData")};
  if (TextAt(printed, "apiVersion") != plugin.api_version ||
      (issued.identity.token.empty() && issued.identity.key.empty())) {
    return Retry("it printed no ExecCredential of version {}", plugin.api_version);
  }
  if (const std::string expiry = TextAt(printed, "status.expirationTimestamp"); !expiry.empty()) {
    const auto time = ParseTimestamp(expiry);
    if (!time) return Retry("its expirationTimestamp is not a time");
    issued.expires = *time;
  }
  return issued;
}

Result<Identity> Credentials::Current(const Call& call) {
  Identity identity;
  identity.token = Trim(CSI_TRY(config_.token.Read()));
  identity.certificate = CSI_TRY(config_.certificate.Read());
  identity.key = CSI_TRY(config_.key.Read());
  if (config_.exec && identity.token.empty() && identity.key.empty()) {
    const auto issued = issued_.Get(
        call, [&] { return RunPlugin(*config_.exec, call); },
        [&](const Issued& kept) {
          return kept.rejections_before == rejections_ &&
                 std::chrono::system_clock::now() < kept.expires;
        });
    if (!issued) return issued.error().While("the kubeconfig's exec plugin");
    identity = issued->identity;
  }
  if (Printable(identity.token) != identity.token)
    return Usage("the token is not one line of text");
  return identity;
}

}  // namespace csi_shim::kube
