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
