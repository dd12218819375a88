#include <algorithm>

#include "base/text.h"
#include "fuzz/properties.h"
#include "fuzz/targets.h"
#include "fuzz/writers.h"
#include "kube/kubeconfig.h"

namespace csi_shim::test {
namespace {

// The input may name any file, so the real ones stay out of its reach.
Result<std::string> ReadImaginedFile(const std::string& file) {
  if (file.ends_with(".pem")) return fmt::format("-----BEGIN KEY-----\n{}\n", kSecret);
  if (file.ends_with("token")) return std::string(kSecret);
  return Usage("there is no such file");
}

Result<kube::ClusterConfig> ParseImaginedKubeconfig(std::string_view bytes) {
  return kube::ParseKubeconfig(bytes, AbsolutePath() / "etc", ReadImaginedFile);
}

// All that reaches libcurl, open or exec as a C string.
std::vector<std::string> CStringsOf(const kube::ClusterConfig& config) {
  std::vector<std::string> all = {config.server,         config.tls_server_name,  config.proxy_url,
                                  config.authority.file, config.certificate.file, config.key.file,
                                  config.token.file,     config.token.content};
  if (config.exec) {
    std::ranges::copy(config.exec->program.arguments, std::back_inserter(all));
    std::ranges::copy(config.exec->program.environment, std::back_inserter(all));
  }
  return all;
}

}  // namespace

void CheckKubeconfig(std::string_view input) {
  const auto config = ParseImaginedKubeconfig(input);
  if (!config) {
    return RequireDiscreet(config.error(), input,
                           {"token", "password", "client-key-data", "args", "env", "proxy-url"});
  }
  const bool has_credentials = config->exec || !config->token.empty() || !config->key.empty();
  Require(config->server.starts_with("https://") ||
              (config->server.starts_with("http://") && !has_credentials),
          "credentials go to an https server only");
  Require(!config->server.ends_with('/'), "the server has no slash at its end");
  Require(config->certificate.empty() == config->key.empty(), "a certificate comes with its key");
  for (const auto* material :
       {&config->authority, &config->certificate, &config->key, &config->token}) {
    Require(material->file.empty() || material->file.starts_with('/'), "every file is absolute");
  }
  const std::vector<std::string> strings = CStringsOf(*config);
  Require(Join(strings, "").find('\0') == std::string::npos, "no NUL cuts a value short");
  const auto again = ParseImaginedKubeconfig(WriteJson(*ParseYamlOrJson(input)));
  Require(again && CStringsOf(*again) == strings && again->key.content == config->key.content,
          "a kubeconfig reads the same as JSON");
}

}  // namespace csi_shim::test
