#include "kube/kubeconfig.h"

#include "base/encoding.h"
#include "base/text.h"
#include "kube/wire.h"
#include "support/expect.h"
#include "support/sandbox.h"

namespace csi_shim::test {
namespace {

constexpr const char* kPem = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";

class Kubeconfig : public testing::Test {
 protected:
  // The cluster is on line 6 and the user on line 8.
  static std::string With(std::string_view cluster, std::string_view user) {
    return fmt::format(R"(current-context: two
contexts:
  - {{name: one, context: {{cluster: other, user: other}}}}
  - {{name: two, context: {{cluster: c, user: u}}}}
clusters:
  - {{name: c, cluster: {{{}}}}}
users:
  - {{name: u, user: {{{}}}}}
)",
                       cluster, user);
  }

  Result<kube::ClusterConfig> Load(std::string_view text) {
    WriteText(sandbox / "etc/config", text);
    return kube::LoadKubeconfig((sandbox / "etc/config").str());
  }

  Sandbox sandbox;
  const std::string server = "server: 'https://127.0.0.1:6443/'";
};

TEST_F(Kubeconfig, ReadsTheCurrentContextWithPathsFromItsOwnDirectory) {
  WriteText(sandbox / "etc/pki/ca.crt", kPem);
  WriteText(sandbox / "etc/token", "from-file");
  const auto config = Must(Load(With(
      server + ", certificate-authority: pki/ca.crt",
      fmt::format("client-certificate-data: {0}, client-key-data: {0}, token: in-place, "
                  "tokenFile: token, exec: {{apiVersion: v, command: ./get, args: [0123, '']}}",
                  Base64(kPem)))));
  EXPECT_EQ(config.server, "https://127.0.0.1:6443");
  EXPECT_EQ(Must(config.authority.Read()), kPem);
  EXPECT_EQ(Must(config.key.Read()), kPem);
  EXPECT_EQ(Must(config.token.Read()), "from-file");
  EXPECT_THAT(config.exec.value().program.arguments,
              ElementsAre(sandbox.path().str() + "/etc/./get", "0123", ""));
}

TEST_F(Kubeconfig, ReadsOneThatWindowsSaved) {
  const std::string text = "\xEF\xBB\xBF" + ReplaceAll(With(server, "token: abc"), "\n", "\r\n");
  EXPECT_EQ(Must(Load(text)).token.content, "abc");
}

TEST_F(Kubeconfig, SaysWhatIsWrongAndWhereWithoutQuotingCredentials) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "kubeconfig"},
      {"just text", "current-context is missing"},
      {"current-context: x\ncontexts: []", "contexts has none named \"x\""},
      {With("", ""), "line 6: server is missing"},
      {With("server: host", ""), "line 6: server must be a URL"},
      {With(server + ", insecure-skip-tls-verify: true", ""), "is not supported"},
      {With(server + ", certificate-authority: gone", ""), "etc/gone"},
      {With(server + ", certificate-authority: a, certificate-authority-data: b", ""), "both"},
      {With(server, "client-key-data: 'hunter2!'"), "line 8: client-key-data is not base64"},
      {With(server, "client-key-data: " + Base64("hunter2")), "is not in PEM form"},
      {With(server, "client-key-data: " + Base64(kPem)), "client-certificate is missing"},
      {With(server, "username: a, password: hunter2"), "username is not supported"},
      {With(server, "tokn: hunter2"), "did you mean token?"},
      {With(server, "token:hunter2"), "line 8: the user has an unknown key"},
      {With(server, "as: someone"), "as is not supported"},
      {With(server, "token: [hunter2]"), "token must be text"},
      {With(server, "exec: {command: a, interactiveMode: Always}"), "no terminal"},
      {With("server: 'http://127.0.0.1'", "token: hunter2"), "never sent in the clear"},
  };
  for (const auto& [text, message] : cases) {
    const auto config = Load(text);
    ASSERT_THAT(config, FailsWith(ErrorCode::kUsage, message)) << text;
    EXPECT_THAT(Describe(config.error()), Not(HasSubstr("hunter2")));
  }
}

TEST(Wire, ReadsTimesInAnyZone) {
  const auto noon = std::chrono::system_clock::from_time_t(1'767'268'800);
  EXPECT_EQ(kube::ParseTimestamp("2026-01-01T12:00:00Z"), noon);
  EXPECT_EQ(kube::ParseTimestamp("2026-01-01T14:30:00.123+02:30"), noon);
  EXPECT_GT(kube::ParseTimestamp("9999-12-31T23:59:59Z"), noon);
  EXPECT_EQ(kube::ParseTimestamp("noon"), std::nullopt);
}

TEST(Wire, NamesAnAttachmentAsTheControllerDoes) {
  EXPECT_EQ(kube::AttachmentName({"demo.csi.example.com", "vol-1"}, "node-a"),
            "csi-7a7581186f3482ce8cae0c7380dcc117f2a251119d8f2e4fdf4882e24cbce465");
}

}  // namespace
}  // namespace csi_shim::test
