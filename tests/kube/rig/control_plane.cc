#include "kube/rig/control_plane.h"

#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "kube/wire.h"
#include "support/sandbox.h"

namespace csi_shim::test {
namespace {

constexpr const char* kEtcdUrl = "http://127.0.0.1:2379";

void MakeCertificate(const AbsolutePath& stem, const std::string& subject, const Words& more) {
  const ProgramResult made =
      RunToEnd(Words{"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                     "ec_paramgen_curve:P-256", "-noenc", "-days", "2", "-subj", subject, "-keyout",
                     stem.str() + ".key", "-out", stem.str() + ".crt"} +
               more);
  if (made.exit_code != 0) throw std::runtime_error("openssl: " + made.err);
}

Words SignedBy(const AbsolutePath& directory) {
  return {"-CA",     (directory / "ca.crt").str(), "-CAkey", (directory / "ca.key").str(),
          "-addext", "basicConstraints=CA:FALSE"};
}

void PrintEndOfLog(std::string_view name, const std::optional<Background>& program) {
  constexpr std::size_t kShown = 2000;
  const std::string log = program ? program->err() : "";
  std::cerr << "--- " << name << "\n" << log.substr(log.size() - std::min(log.size(), kShown));
}

}  // namespace

void EnterPrivateNetwork() {
  if (unshare(CLONE_NEWNET) != 0) throw std::runtime_error(OsError("making", "a network").message);
  const UniqueFd handle(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq request = {};
  std::string_view("lo").copy(request.ifr_name, IFNAMSIZ);
  request.ifr_flags = IFF_UP;
  if (ioctl(handle.get(), SIOCSIFFLAGS, &request) != 0) {
    throw std::runtime_error(OsError("starting", "the loopback device").message);
  }
  for (const char* name : {"KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT", "http_proxy",
                           "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"}) {
    unsetenv(name);
  }
}

std::string ControlPlane::Asset(std::string_view name) {
  const char* folder = std::getenv("KUBEBUILDER_ASSETS");
  return folder == nullptr || *folder == '\0' ? "" : fmt::format("{}/{}", folder, name);
}

bool ControlPlane::IsInstalled() { return !Asset("etcd").empty(); }

ControlPlane::ControlPlane(AbsolutePath directory) : directory_(std::move(directory)) {
  EnterPrivateNetwork();
  MakeDirectory(directory_);
  etcd_.emplace(Words{Asset("etcd"), "--data-dir", (directory_ / "etcd").str(),
                      "--listen-client-urls", kEtcdUrl, "--advertise-client-urls", kEtcdUrl,
                      "--listen-peer-urls", "http://127.0.0.1:2380"});
  MakeCertificate(directory_ / "ca", "/CN=test authority", {});
  MakeCertificate(
      directory_ / "server", "/CN=server",
      SignedBy(directory_) +
          Words{"-addext", fmt::format("subjectAltName=IP:127.0.0.1,DNS:{}", kServerName)});
  admin_config_ =
      Must(kube::LoadKubeconfig(IssueKubeconfig("admin", "/O=system:masters/CN=admin").str()));
  http_.emplace(admin_config_);
  admin_.emplace(admin_config_);
  StartApiServer();
}

ControlPlane::~ControlPlane() {
  if (!testing::Test::HasFailure() && std::uncaught_exceptions() == 0) return;
  PrintEndOfLog("kube-apiserver", api_server_);
  PrintEndOfLog("kube-controller-manager", controller_);
}

void ControlPlane::StartApiServer() {
  const std::string server = (directory_ / "server").str();
  api_server_.emplace(
      Words{Asset("kube-apiserver"), fmt::format("--etcd-servers={}", kEtcdUrl),
            "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
            fmt::format("--secure-port={}", kPort), "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24", "--tls-cert-file=" + server + ".crt",
            "--tls-private-key-file=" + server + ".key", "--client-ca-file=" + Authority().str(),
            "--allow-privileged", "--kubelet-preferred-address-types=InternalIP",
            "--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction",
            "--disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection",
            fmt::format("--service-account-issuer=https://{}", kServerName),
            "--service-account-key-file=" + server + ".crt",
            "--service-account-signing-key-file=" + server + ".key"});
  const auto is_ready = [&] {
    if (!api_server_->IsRunning())
      throw std::runtime_error("kube-apiserver: " + api_server_->err());
    return admin().Get("/api/v1/namespaces/default", {}) && Send({.path = "/readyz"}).status == 200;
  };
  if (!Eventually(is_ready, std::chrono::minutes(3))) {
    throw std::runtime_error("kube-apiserver did not become ready: " + api_server_->err());
  }
}

ProgramResult ControlPlane::Kubectl(const Words& words) const {
  return RunToEnd(Words{Asset("kubectl"), "--kubeconfig=" + AdminKubeconfig().str(),
                        "--cache-dir=" + (directory_ / "cache").str()} +
                  words);
}

void ControlPlane::StartController(const std::string& names) {
  controller_.emplace(Words{Asset("kube-controller-manager"),
                            "--kubeconfig=" + AdminKubeconfig().str(), "--leader-elect=false",
                            "--secure-port=0", "--controllers=" + names,
                            "--flex-volume-plugin-dir=" + (directory_ / "flex").str()});
}

void ControlPlane::IssueCertificate(const std::string& file, const std::string& subject) const {
  MakeCertificate(directory_ / file, subject, SignedBy(directory_));
}

AbsolutePath ControlPlane::IssueKubeconfig(const std::string& file,
                                           const std::string& subject) const {
  IssueCertificate(file, subject);
  AbsolutePath path = directory_ / (file + ".kubeconfig");
  WriteText(path, fmt::format(R"(apiVersion: v1
kind: Config
current-context: test
contexts: [{{name: test, context: {{cluster: test, user: test}}}}]
clusters: [{{name: test, cluster: {{server: "{0}", certificate-authority: ca.crt}}}}]
users: [{{name: test, user: {{client-certificate: {1}.crt, client-key: {1}.key}}}}]
)",
                              Url(), file));
  return path;
}

std::string ControlPlane::IssueToken(const std::string& space, const std::string& account) {
  const std::string path = kube::PathOf(kube::kCoreApi, "serviceaccounts", account, space);
  return kube::TextAt(Create(path + "/token", "spec: {}"), "status.token");
}

kube::HttpReply ControlPlane::Send(const kube::HttpRequest& request) {
  return Must(http_->Send(request, Must(kube::Credentials(admin_config_).Current({})), {}));
}

Json ControlPlane::Get(const std::string& path) { return Must(admin().Get(path, {})); }

bool ControlPlane::Has(const std::string& path) {
  auto object = admin().Get(path, {});
  return !kube::FailedWith(object, kube::kNotFound) && Must(std::move(object)).is_object();
}

Json ControlPlane::Create(const std::string& collection, const std::string& yaml) {
  const kube::HttpReply reply = Send({"POST", collection, yaml, "application/yaml"});
  if (reply.status / 100 != 2) throw std::runtime_error(reply.body + yaml);
  return kube::ParseOrNull(reply.body);
}

Json ControlPlane::Patch(const std::string& path, const std::string& json) {
  return Must(admin().Patch(path, Json::parse(json), {}));
}

void ControlPlane::Delete(const std::string& path, int grace_seconds) {
  Must(admin().Delete(path, {{"gracePeriodSeconds", grace_seconds}}, {}));
}

double ControlPlane::Metric(std::string_view name, std::string_view labels) {
  const std::string text = Send({.path = "/metrics"}).body;
  double sum = 0;
  for (const std::string_view line : Split(text, '\n')) {
    if (!line.starts_with(name) || line.find(labels) == std::string_view::npos) continue;
    sum += std::stod(std::string(line.substr(line.rfind(' '))));
  }
  return sum;
}

}  // namespace csi_shim::test
