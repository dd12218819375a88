#include <nlohmann/json.hpp>

#include "kube/proxy.h"
#include "kube/rig/control_plane.h"
#include "support/sandbox.h"

namespace csi_shim::test {
namespace {

class Credentials : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_CONTROL_PLANE();
    plane.emplace(sandbox.path());
    base = {.server = ControlPlane::Url(), .authority = {.file = plane->Authority().str()}};
  }

  std::string TokenOf(const std::string& account) {
    plane->Create("/api/v1/namespaces/default/serviceaccounts",
                  "metadata: {name: " + account + "}");
    return plane->IssueToken("default", account);
  }

  // The end of the name that the server knows us by, or the error.
  static std::string Who(kube::ApiClient& api) {
    const auto review = api.Create("/apis/authentication.k8s.io/v1/selfsubjectreviews",
                                   {{"kind", "SelfSubjectReview"}}, {});
    if (!review) return review.error().message;
    const std::string name = kube::TextAt(*review, "status.userInfo.username");
    return name.substr(name.rfind(':') + 1);
  }

  static std::string Who(const kube::ClusterConfig& config) {
    kube::ApiClient api(config);
    return Who(api);
  }

  void CheckServerIsVerified() {
    kube::ClusterConfig config = base;
    config.token.content = TokenOf("plain");
    EXPECT_EQ(Who(config), "plain");
    config.tls_server_name = ControlPlane::kServerName;
    EXPECT_EQ(Who(config), "plain");
    config.tls_server_name = "other.test";
    EXPECT_THAT(Who(config), HasSubstr("no alternative certificate subject name"));
    config.tls_server_name.clear();
    config.authority = {};
    EXPECT_THAT(Who(config), HasSubstr("SSL certificate problem"));
    config.authority.file = (sandbox / "admin.crt").str();
    EXPECT_THAT(Who(config), HasSubstr("SSL certificate problem"));
  }

  // Nothing listens at the proxy's address. The address 0.0.0.0 reaches this host, and is no
  // loopback.
  void CheckProxyIsChosenAsKubectlDoes() {
    kube::ClusterConfig config = base;
    config.token.content = TokenOf("direct");
    setenv("HTTPS_PROXY", "http://127.0.0.1:1", 1);
    EXPECT_EQ(Who(config), "direct");
    config.server = fmt::format("https://0.0.0.0:{}", ControlPlane::kPort);
    config.tls_server_name = ControlPlane::kServerName;
    for (const auto& [rules, is_direct] : std::map<std::string, bool>{{"a.test, 0.0.0.0", true},
                                                                      {"0.0.0.0/8", true},
                                                                      {"0.0.0.0:6443", true},
                                                                      {"*", true},
                                                                      {"0.0.0.0:443", false},
                                                                      {"api.test", false},
                                                                      {"1.0.0.0/8", false}}) {
      setenv("NO_PROXY", rules.c_str(), 1);
      EXPECT_EQ(Who(config) == "direct", is_direct) << rules;
    }
    setenv("NO_PROXY", "", 1);
    setenv("HTTPS_PROXY", "http://127.0.0.1", 1);
    const Background proxy(
        {"busybox", "nc", "-ll", "-p", "80", "-e", "touch", (sandbox / "port-80").str()});
    EXPECT_TRUE(Eventually([&] { return Who(config) != "direct" && Exists(sandbox / "port-80"); }));
    setenv("NO_PROXY", ".a.test,B.test", 1);
    for (const char* host : {"x.a.test", "b.test", "x.b.test", "[::1]"})
      EXPECT_EQ(kube::ProxyFromEnvironment(true, host, "443"), "") << host;
    for (const char* host : {"a.test", "xb.test"})
      EXPECT_NE(kube::ProxyFromEnvironment(true, host, "443"), "") << host;
    unsetenv("HTTPS_PROXY");
  }

  void CheckExecPluginGetsItsExtension() {
    WriteText(sandbox / "plugin", R"sh(echo "$KUBERNETES_EXEC_INFO" >"$0.info"; cat "$0.out")sh");
    WriteText(
        sandbox / "plugin.out",
        kube::Serialize({{"apiVersion", "v1"}, {"status", {{"token", TokenOf("extended")}}}}));
    WriteText(sandbox / "extended", fmt::format(R"(current-context: a
contexts: [{{name: a, context: {{cluster: c, user: u}}}}]
clusters: [{{name: c, cluster: {{server: "{}", certificate-authority: ca.crt, extensions: [
  {{name: client.authentication.k8s.io/exec, extension: {{audience: db, id: "7", retries: [3, true]}}}}]}}}}]
users: [{{name: u, user: {{exec: {{apiVersion: v1, command: sh, args: [{}], provideClusterInfo: true}}}}}}]
)",
                                                ControlPlane::Url(), sandbox / "plugin"));
    EXPECT_EQ(Who(Must(kube::LoadKubeconfig((sandbox / "extended").str()))), "extended");
    EXPECT_THAT(ReadText(sandbox / "plugin.info"),
                HasSubstr(R"("config":{"audience":"db","id":"7","retries":[3,true]})"));
  }

  void CheckCertificateRotates() {
    kube::ApiClient api(
        Must(kube::LoadKubeconfig(plane->IssueKubeconfig("user", "/CN=old").str())));
    EXPECT_EQ(Who(api), "old");
    plane->IssueCertificate("user", "/CN=new");
    EXPECT_EQ(Who(api), "new");
  }

  void CheckPodsTokenRotates() {
    EXPECT_THAT(kube::LoadInClusterConfig(sandbox.path().str()),
                FailsWith(ErrorCode::kUsage, "--kubeconfig"));
    setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1", 1);
    setenv("KUBERNETES_SERVICE_PORT", std::to_string(ControlPlane::kPort).c_str(), 1);
    WriteText(sandbox / "token", TokenOf("first") + "\n");
    kube::ApiClient api(Must(kube::LoadInClusterConfig(sandbox.path().str())));
    EXPECT_EQ(Who(api), "first");
    WriteText(sandbox / "token", "\xEF\xBB\xBF" + TokenOf("second") + "\r\n");
    EXPECT_EQ(Who(api), "second");
    WriteText(sandbox / "token", "two\nlines");
    EXPECT_THAT(Who(api), HasSubstr("not one line"));
  }

  void CheckExecPlugin() {
    const auto will_print = [&](const std::string& file, const Json& status) {
      WriteText(sandbox / file, kube::Serialize({{"apiVersion", "v1"}, {"status", status}}));
    };
    kube::ClusterConfig config = base;
    config.exec = {
        .program = {{"sh", "-c",
                     R"(cd "$0"; echo "$KUBERNETES_EXEC_INFO" >info; cat now; mv next now)",
                     sandbox.path().str()}},
        .api_version = "v1"};
    kube::ApiClient api(config);
    will_print("now", {{"token", "rejected"}});
    will_print("next",
               {{"token", TokenOf("brief")}, {"expirationTimestamp", "2001-01-01T00:00:00Z"}});
    EXPECT_THAT(Who(api), HasSubstr("exec plugin: it exited with 1"));  // It had no third to move.

    will_print("next", {{"clientCertificateData", ReadText(sandbox / "admin.crt")},
                        {"clientKeyData", ReadText(sandbox / "admin.key")}});
    EXPECT_EQ(Who(api), "brief");
    will_print("next", {{"token", "never asked for"}});
    EXPECT_EQ(Who(api), "admin");
    EXPECT_EQ(Who(api), "admin");
    EXPECT_THAT(ReadText(sandbox / "info"), HasSubstr(R"("interactive":false)"));
  }

  Sandbox sandbox;
  std::optional<ControlPlane> plane;
  kube::ClusterConfig base;
};

// One test, since a server takes seconds to start.
TEST_F(Credentials, EveryKindWorksWithARealServerAndIsRenewed) {
  CheckServerIsVerified();
  CheckCertificateRotates();
  CheckPodsTokenRotates();
  CheckExecPlugin();
  CheckExecPluginGetsItsExtension();
  CheckProxyIsChosenAsKubectlDoes();
}

}  // namespace
}  // namespace csi_shim::test
