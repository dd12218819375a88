#pragma once

#include <memory>
#include <optional>
#include <string>

#include "kube/api_client.h"
#include "support/command.h"

#define SKIP_WITHOUT_CONTROL_PLANE()                         \
  SKIP_UNLESS(::csi_shim::test::ControlPlane::IsInstalled(), \
              "it needs Kubernetes: export KUBEBUILDER_ASSETS=$(packaging/dev/kubernetes-assets)")

namespace csi_shim::test {

using kube::Json;

// Moves the calling thread, and the threads and processes that it starts, to a new network that has
// only a loopback device. Also drops the variables that could name another cluster or a proxy.
void EnterPrivateNetwork();

// A real etcd and kube-apiserver, with the Node and RBAC authorizers, on a private network.
class ControlPlane {
 public:
  static constexpr int kPort = 6443;
  // A name in the server's certificate that resolves to nothing.
  static constexpr std::string_view kServerName = "api.test";

  static bool IsInstalled();
  // The path of a program in KUBEBUILDER_ASSETS. Empty if that is not set.
  static std::string Asset(std::string_view name);

  // Its files go in `directory`. Prints the ends of its logs if the test has failed.
  explicit ControlPlane(AbsolutePath directory);
  ~ControlPlane();

  // kube-controller-manager, with those controllers alone.
  void StartController(const std::string& names = "persistentvolume-attach-detach-controller");
  // As the administrator.
  ProgramResult Kubectl(const Words& words) const;
  // The first kills it. etcd keeps running.
  void StopApiServer() { api_server_.reset(); }
  void StartApiServer();

  static std::string Url() { return fmt::format("https://127.0.0.1:{}", kPort); }
  AbsolutePath Authority() const { return directory_ / "ca.crt"; }
  AbsolutePath AdminKubeconfig() const { return directory_ / "admin.kubeconfig"; }
  // Writes <file>.crt and <file>.key for a subject such as "/O=group/CN=user".
  void IssueCertificate(const std::string& file, const std::string& subject) const;
  // The same, and a kubeconfig that uses them. Gives its path.
  AbsolutePath IssueKubeconfig(const std::string& file, const std::string& subject) const;
  // A new token of a service account that exists.
  std::string IssueToken(const std::string& space, const std::string& account);

  // All as the administrator. Those that give no Result throw.
  kube::ApiClient& admin() { return *admin_; }
  Json Get(const std::string& path);
  bool Has(const std::string& path);
  Json Create(const std::string& collection, const std::string& yaml);
  Json Patch(const std::string& path, const std::string& json);
  // With no grace, unless some is given.
  void Delete(const std::string& path, int grace_seconds = 0);
  // The sum of a metric's series whose lines contain `labels`.
  double Metric(std::string_view name, std::string_view labels = "");

 private:
  kube::HttpReply Send(const kube::HttpRequest& request);

  AbsolutePath directory_;
  std::optional<Background> etcd_;
  std::optional<Background> api_server_;
  std::optional<Background> controller_;
  kube::ClusterConfig admin_config_;
  std::optional<kube::HttpClient> http_;
  std::optional<kube::ApiClient> admin_;
};

}  // namespace csi_shim::test
