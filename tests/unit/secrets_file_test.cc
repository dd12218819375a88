#include "store/secrets_file.h"

#include "support/expect.h"

namespace csi_shim::test {
namespace {

TEST(SecretsFile, EveryWayOfSavingItGivesTheSameSecrets) {
  for (const char* text :
       {"user=me\nkey=a=b#c\n", "user=me\nkey=a=b#c", "\xEF\xBB\xBFuser=me\r\nkey=a=b#c\r\n",
        "# login\n\nexport user=\"me\"\n  export key='a=b#c' # mine\n\n",
        "user = me \t\nkey = a=b#c # mine\n", R"({"user": "me", "key": "a=b#c"})",
        "\xEF\xBB\xBF{\r\n\t\"key\": \"a=b#c\",\r\n\t\"user\": \"me\"\r\n}\r\n",
        "---\n# login\nuser: me\nkey: a=b#c\n", "key: 'a=b#c'\r\nuser: \"me\"\r\n"}) {
    EXPECT_EQ(Must(ParseSecrets(text)).Reveal(), (StringMap{{"user", "me"}, {"key", "a=b#c"}}))
        << text;
  }
}

TEST(SecretsFile, ValuesStayAsTheyWereWritten) {
  for (const auto& [text, value] :
       std::vector<std::pair<std::string, std::string>>{{"k: 0123", "0123"},
                                                        {"k: no", "no"},
                                                        {R"({"k": 1e3})", "1e3"},
                                                        {"k=", ""},
                                                        {"k=$HOME", "$HOME"},
                                                        {"k=a: b", "a: b"},
                                                        {R"(k="a\"b\n")", R"(a"b\n)"},
                                                        {"k='one\ntwo'", "one\ntwo"},
                                                        {"k: |\n  one\n  two\n", "one\ntwo\n"}}) {
    EXPECT_EQ(Must(ParseSecrets(text)).Reveal().at("k"), value) << text;
  }
}

TEST(SecretsFile, AnExportedValueIsWhatAShellMakesOfItOrIsRefused) {
  for (const auto& [text, value] : StringMap{{R"(export k=p\&s)", "p&s"},
                                             {R"(export k=x"y z")", "xy z"},
                                             {R"(export k='it'\''s')", "it's"},
                                             {R"(k='it'\''s')", "it's"},
                                             {R"(export k=a\ #1)", "a #1"},
                                             {"export k=\"\\$a\\\\\n\\`\"\t# it's", "$a\\\n`"},
                                             {"k='a\\\n\xC2\x85"
                                              "b'",
                                              "a\\\n\xC2\x85"
                                              "b"},
                                             {"k=\"\\\xC2\x85\"", "\\\xC2\x85"},
                                             {R"(k=p\&s x"y)", R"(p\&s x"y)"}}) {
    EXPECT_EQ(Must(ParseSecrets(text)).Reveal().at("k"), value) << text;
  }
  for (const char* text :
       {"export a=1 b=2", "export a=1;", "export a= b=2", "export a=p&s", "export a=`id`",
        "export a='1' b=2", "export a=1\\\n2", "a=\"1\\\n2\"", R"(a="{"k":"v"}")"}) {
    EXPECT_THAT(ParseSecrets(text), FailsWith(ErrorCode::kUsage, "line 1:")) << text;
  }
}

TEST(SecretsFile, WhatAPasteLeavesAroundAValueIsRefusedUnlessItIsInQuotes) {
  for (const char* text : {"k=v\u00a0", "k=\u00a0v", "k=v\u00a0#\u00a0note", "k=\u00a0'v'",
                           "export k=\u00a0'v'", "export k='v'\u00a0", "k: v\u00a0# note"}) {
    EXPECT_THAT(ParseSecrets(text), FailsWith(ErrorCode::kUsage, "no-break space")) << text;
  }
  for (const char* text : {"k=\u201cv\u201d", "export k=\u2018v\u2019"}) {
    EXPECT_THAT(ParseSecrets(text), FailsWith(ErrorCode::kUsage, "curly quotes")) << text;
  }
  EXPECT_EQ(Must(ParseSecrets("export k='\u201c\u00a0#\u00a0'")).Reveal().at("k"),
            "\u201c\u00a0#\u00a0");
  EXPECT_EQ(Must(ParseSecrets("k=x\u00a0y")).Reveal().at("k"), "x\u00a0y");
}

TEST(SecretsFile, ALongValueWithManyEscapesIsRead) {
  std::string quoted;
  for (int i = 0; i < 200'000; ++i) quoted += R"(a\")";
  EXPECT_THAT(Must(ParseSecrets("k=\"" + quoted + "\"")).Reveal().at("k").size(), 400'000);
}

TEST(SecretsFile, AKubernetesSecretIsRead) {
  const std::string head = "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\ntype: Opaque\n";
  EXPECT_EQ(
      Must(ParseSecrets(head + "data: {user: bWU=, key: b2xk}\nstringData: {key: new}\n")).Reveal(),
      (StringMap{{"user", "me"}, {"key", "new"}}));
  EXPECT_THAT(ParseSecrets(head + "data: {user: me}"),
              FailsWith(ErrorCode::kUsage, "line 5: the value is not UTF-8 text in base64"));
  EXPECT_THAT(ParseSecrets(head), FailsWith(ErrorCode::kUsage, "neither data nor stringData"));
  EXPECT_EQ(Must(ParseSecrets("kind: Secret")).Reveal().at("kind"), "Secret");
}

TEST(SecretsFile, ARefusalNamesItsCause) {
  for (const auto& [text, cause] : StringMap{{"[default]\nkey = a\n", "INI"},
                                             {"a: 1\n---\nb: 2\n", "second document"},
                                             {"kind: secret\ndata: {a: YQ==}\n", "is a map"},
                                             {"a: !hunter2\n", "starts with !"},
                                             {std::string("a\0=\0", 4), "UTF-16"}}) {
    EXPECT_THAT(ParseSecrets(text), FailsWith(ErrorCode::kUsage, cause));
  }
}

TEST(SecretsFile, ALineThatCannotBeReadIsNumberedAndNotQuoted) {
  for (const auto& [text, line] :
       std::vector<std::pair<std::string, int>>{{"a=1\n\nhunter2\n", 3},
                                                {"a='1\n2'\nb=\"hunter2\n", 3},
                                                {"a=\"x\"hunter2\n", 1},
                                                {"hunter2=1\nhunter2=2\n", 2},
                                                {"hunter2\n", 1},
                                                {"a: 1\nb: [hunter2]\n", 2},
                                                {"hunter2: 1\nhunter2: 2\n", 2},
                                                {"a: 1\nb: *hunter2\n", 2},
                                                {"{\"a\": \"1\",\n\"b\": \"hunter2", 2}}) {
    const auto parsed = ParseSecrets(text);
    ASSERT_THAT(parsed, FailsWith(ErrorCode::kUsage, fmt::format("line {}:", line))) << text;
    EXPECT_THAT(Describe(parsed.error()), Not(HasSubstr("hunter2")));
  }
  EXPECT_THAT(ParseSecrets("# nothing\n"), FailsWith(ErrorCode::kUsage, "empty"));
}

}  // namespace
}  // namespace csi_shim::test
