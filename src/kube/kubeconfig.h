// Where the API server is, and who we are to it.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/path.h"
#include "os/process.h"

namespace csi_shim::kube {

// A certificate, a key or a token: given in place, or as a file that may be replaced while we run.
struct Material {
  std::string content;
  std::string file;

  bool empty() const { return content.empty() && file.empty(); }
  Result<std::string> Read() const;
};

// A program that prints an ExecCredential.
struct ExecPlugin {
  Program program;
  std::string api_version;
  bool wants_cluster_info = false;
  std::string install_hint;
};

struct ClusterConfig {
  std::string server;           // A URL with no slash at its end.
  Material authority;           // Empty: the system's.
  std::string tls_server_name;  // Empty: the server's host.
  std::string proxy_url;        // Empty: what the environment says.
  std::string exec_config;      // JSON for an exec plugin, from the cluster's extensions. Or empty.

  Material certificate;
  Material key;
  Material token;
  std::optional<ExecPlugin> exec;
};

// The current context of a kubeconfig. Errors are kUsage, give the line, and quote no credential.
Result<ClusterConfig> LoadKubeconfig(const std::string& file);

using FileReader = std::function<Result<std::string>(const std::string& file)>;

// The same from its bytes. Relative paths start at `directory`. It opens nothing itself, and checks
// the files that the kubeconfig names through `read_file`.
Result<ClusterConfig> ParseKubeconfig(std::string_view bytes, const AbsolutePath& directory,
                                      const FileReader& read_file);

inline constexpr std::string_view kServiceAccountDirectory =
    "/var/run/secrets/kubernetes.io/serviceaccount";

// What a pod is given: the address in its environment, and the files in `directory`.
Result<ClusterConfig> LoadInClusterConfig(std::string_view directory = kServiceAccountDirectory);

}  // namespace csi_shim::kube
