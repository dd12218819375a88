// Inputs that were once misread, or refused without a cause, with what they must give.
#include "base/encoding.h"
#include "base/text.h"
#include "base/units.h"
#include "flex/reply.h"
#include "fuzz/properties.h"
#include "fuzz/watch_replay.h"
#include "fuzz/writers.h"
#include "kube/kubeconfig.h"
#include "kube/wire.h"
#include "library/mounts_file.h"
#include "store/record_codec.h"
#include "store/secrets_file.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

auto IsRefusedWith(const std::string& text) { return FailsWith(ErrorCode::kUsage, text); }

template <typename T>
std::string ComplaintOf(const Result<T>& result) {
  return Describe(result.error());
}

std::string YamlAsJson(std::string_view yaml) { return WriteJson(Must(ParseYamlOrJson(yaml))); }

Result<kube::ClusterConfig> KubeconfigWith(std::string_view cluster, std::string_view user) {
  return kube::ParseKubeconfig(
      fmt::format("current-context: a\n"
                  "contexts: [{{name: a, context: {{cluster: c, user: u}}}}]\n"
                  "clusters: [{{name: c, cluster: {{{}}}}}]\n"
                  "users: [{{name: u, user: {{{}}}}}]\n",
                  cluster, user),
      {}, [](const std::string&) { return "-----BEGIN "; });
}

TEST(Finding, AnErrorAtTheEndOfYamlNamesItsLastLine) {
  EXPECT_THAT(ParseYamlOrJson("\n\na: \"open\n\n"),
              IsRefusedWith("line 3: it is not valid YAML or JSON: found unexpected end of stream "
                            "while scanning a quoted"));
  EXPECT_THAT(ParseYamlOrJson("a: 1\nb: [2"), IsRefusedWith("line 2:"));
}

TEST(Finding, AYamlErrorQuotesNothing) {
  for (const char* text : {"%YAML hunter2", R"(token: "hunter\2")", R"(token: "\U22222222")"}) {
    EXPECT_THAT(ComplaintOf(ParseYamlOrJson(text)),
                AllOf(Not(HasSubstr("2")), Not(HasSubstr("7"))));
  }
}

TEST(Finding, EveryYamlEscapeGivesUtf8) {
  EXPECT_EQ(Must(ParseYamlOrJson(R"("à\_…\N")")).text, "à\u00a0…\u0085");
}

TEST(Finding, WhatOnlyLibyamlTakesForALineBreakNeverChangesAValue) {
  for (const std::string character : {"\u0085", "\u2028", "\u2029", "\x7f"}) {
    EXPECT_THAT(ParseYamlOrJson("a: 1\nb: 'x" + character + "y'\n"),
                FailsWith(ErrorCode::kUsage, "line 2"));
    EXPECT_EQ(Must(ParseYamlOrJson('"' + character + '"')).text, character);
  }
}

TEST(Finding, MinusZeroStaysAsItWasWritten) {
  EXPECT_EQ(YamlAsJson(R"({"a": -0})"), R"({"a":"-0"})");
}

TEST(Finding, AMergeKeyFillsInWhatAMapLacks) {
  EXPECT_EQ(YamlAsJson("- &a {x: 1, y: 1}\n- &b {<<: *a, y: 2}\n- {z: 3, <<: [*b, {x: 4, w: 4}]}"),
            R"([{"x":"1","y":"1"},{"y":"2","x":"1"},{"z":"3","y":"2","x":"1","w":"4"}])");
  // Overlooking it meant trusting the system's authorities instead.
  const auto config =
      KubeconfigWith("server: 'https://localhost', <<: {certificate-authority: /ca}", "");
  EXPECT_EQ(Must(config).authority.file, "/ca");
}

TEST(Finding, WhatAnEditorOrAWebPageAddedIsNamed) {
  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {"a:\n\t- b: 1\n    c: 2\n", "line 2 is indented with a tab"},
           {"a:\n  - b:\u00a01\n    c: 2\n", "line 2 has a no-break space"},
           {"a: 1\n\u00a0\u00a0b: 2\n", "line 2 has a no-break space"},
           {"```yaml\na: 1\n```\n", "line 1 is a Markdown fence"},
           {"// note\n{\n\"a\": 1}\n", "line 1 starts with //"}}) {
    EXPECT_THAT(ParseYamlOrJson(text), IsRefusedWith(cause));
    EXPECT_THAT(ParseSecrets(text), IsRefusedWith(cause));
  }
}

TEST(Finding, ATabOnABlankLineOrBeforeACommentMeansNothing) {
  EXPECT_EQ(Must(ParseYamlOrJson("   \t")).kind, DocumentNode::Kind::kNull);
  for (const char* text : {"\t# note\na:\n  b: c\n", "a:\n\t\n  b: c\n", "a:\n  b: c\n \t",
                           "a:\n  b: 'c'\n  \t# note\n", "\t\na:\n  b: |-\n    c\n"}) {
    EXPECT_EQ(YamlAsJson(text), R"({"a":{"b":"c"}})") << text;
  }
}

TEST(Finding, ATabInABlockOfTextIsKeptOrRefused) {
  for (const std::string block :
       {"a: |\n  b\n  \t# c\n", "a: |\n  b\n  \t# c", "a: >\n  b\n  \t\n"}) {
    EXPECT_THAT(Must(ParseYamlOrJson(block)).children.at(0).text, HasSubstr("\t"));
    EXPECT_THAT(ParseYamlOrJson("\t\n" + block), IsRefusedWith("line 2: remove the tabs"));
  }
}

TEST(Finding, AMissingFinalNewlineChangesNoBlockOfText) {
  for (const std::string text : {"a: |\n  b", "a: >\n  b", "a: |+\n  b", "a: |-\n  b"}) {
    EXPECT_EQ(YamlAsJson(text), YamlAsJson(text + "\n"));
  }
}

TEST(Finding, AContextValueThatBecameAKeyIsNotQuoted) {
  const auto mounts =
      ParseMountsFile("mounts:\n- {driver: d, volume: v, target: /a, context: {key:hunter2}}", {});
  EXPECT_THAT(ComplaintOf(mounts), AllOf(HasSubstr("line 2: "), Not(HasSubstr(kSecret))));
}

TEST(Finding, AKubeconfigValueIsUsedWholeOrRefused) {
  const std::string server = "server: 'https://localhost'";
  EXPECT_THAT(KubeconfigWith(server, R"(tokenFile: "a\0b")"), IsRefusedWith("line 4: tokenFile"));
  for (const std::string argument : {"{a: b}", "~", R"("a\0b")"}) {
    EXPECT_THAT(
        KubeconfigWith(server, "exec: {apiVersion: v, command: c, args: [" + argument + "]}"),
        IsRefusedWith("line 4: args"));
  }
}

TEST(Finding, AServerCannotCarryAPassword) {
  EXPECT_THAT(ComplaintOf(KubeconfigWith("server: 'http://me:hunter2@localhost'", "")),
              AllOf(HasSubstr("line 3: server"), Not(HasSubstr(kSecret))));
  EXPECT_THAT(KubeconfigWith("server: 'https://localhost/a@b'", ""), Succeeds());
}

TEST(Finding, AFieldOfAnotherTypeDamagesARecord) {
  const auto with = [](std::string_view options) {
    return DecodeJson<CreationRecord>(fmt::format(
        R"({{"volume":{{"driver":"d","handle":"h"}},"endpoint":"","controllerEndpoint":"","options":{}}})",
        options));
  };
  EXPECT_EQ(Must(with(R"({"fsGroup":7})")).settings.options.fs_group, 7);
  for (const char* options : {"null", "[]", R"({"fsGroup":-1})", R"({"fsGroup":4294967296})",
                              R"({"fsGroup":1e99})", R"({"fsGroup":true})"}) {
    EXPECT_THAT(with(options), IsRefusedWith("invalid")) << options;
  }
}

TEST(Finding, AFlexReplyThatRepeatsAKeyIsRefusedAndNotQuoted) {
  EXPECT_FALSE(flex::ParseReply(R"({"status": "Success", "Status": "Failure"})"));
  EXPECT_THAT(ComplaintOf(flex::ParseReply(R"({"hunter2": 1, "hunter2": 2})")),
              AllOf(HasSubstr("duplicate key"), Not(HasSubstr(kSecret))));
}

TEST(Finding, TheShortestDurationCanBeGivenInSeconds) {
  EXPECT_EQ(Must(ParseDuration("0.001s")).count(), 1);
  EXPECT_THAT(ParseDuration("0.0009s"), IsRefusedWith("between 1ms"));
}

TEST(Finding, Base64EndsWithPaddingOrNothing) {
  for (const char* text : {"AA=A", "AAAA----", "A==="}) {
    EXPECT_EQ(DecodeBase64(text), std::nullopt) << text;
  }
}

TEST(Finding, ADeepEventDoesNotExhaustTheStack) {
  const auto event = [](const std::string& spec) {
    return R"({"type":"ADDED","object":{"metadata":{"name":"a","resourceVersion":"2"},"spec":)" +
           spec + "}}\n";
  };
  const std::string brackets = std::string(200'000, '[') + std::string(200'000, ']');
  EXPECT_THAT(ReplayWatch(event(brackets), 4096).announced, IsEmpty());
  EXPECT_THAT(ReplayWatch(event(R"("\")" + brackets + "\""), 4096).announced, ElementsAre("a"));
}

}  // namespace
}  // namespace csi_shim::test
