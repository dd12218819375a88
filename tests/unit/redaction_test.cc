#include "model/redaction.h"

#include "support/expect.h"

namespace csi_shim::test {
namespace {

std::string WithoutSecrets(const StringMap& secrets, std::string_view text) {
  Redactor redactor;
  redactor.AddSecrets(Secrets(secrets));
  return redactor.Redact(text);
}

TEST(Redaction, FindsASecretInTheSpellingsThatDriversUse) {
  for (const char* spelling : {"a\"b<c d\n", "a\"b<c d", R"(a\"b<c d\n)", R"(a\"b\u003cc d\n)",
                               "a%22b%3Cc%20d%0A", "YSJiPGMgZAo="}) {
    EXPECT_EQ(WithoutSecrets({{"k", "a\"b<c d\n"}}, fmt::format("({})", spelling)), "([redacted])");
  }
}

TEST(Redaction, LeavesNoPieceOfOverlappingSecretsOrOfAKeyFile) {
  EXPECT_EQ(WithoutSecrets({{"a", "abcdefgh"}, {"b", "efghijkl"}}, "abcdefghijkl!"), "[redacted]!");
  EXPECT_EQ(WithoutSecrets({{"key", "first-line\nsecond-line\n"}}, "at second-line"),
            "at [redacted]");
}

TEST(Redaction, AShortSecretIsHiddenOnlyAsAWord) {
  EXPECT_EQ(WithoutSecrets({{"pin", "ad"}, {"none", ""}}, "bad pin=ad"), "bad pin=[redacted]");
}

TEST(Redaction, HidesFlagsAndContextButNotTheHandleOrTheDevice) {
  Redactor redactor;
  redactor.AddMountFlags({"vers=3,password=hunter22"});
  redactor.AddContext({{"id", "volume-7"}, {"device", "/dev/xvdf"}, {"token", "abc123xyz"}});
  EXPECT_EQ(redactor.Redact("volume-7 /dev/xvdf hunter22 abc123xyz vers=3", "volume-7"),
            "volume-7 /dev/xvdf [redacted] [redacted] [redacted]");
}

TEST(Redaction, ASealedContextHoldsNoSecretAndComesBackWhole) {
  const Secrets secrets({{"short", "hunter2"}, {"long", "hunter22-and-more"}});
  const StringMap context = {{"url", "x:hunter22-and-more@y/hunter2"}, {"plain", "text"}};
  const StringMap masked = MaskSecrets(context, secrets);
  EXPECT_THAT(masked.at("url"), Not(HasSubstr("hunter")));
  EXPECT_EQ(Must(UnmaskSecrets(masked, secrets)), context);
  EXPECT_FALSE(UnmaskSecrets(masked, Secrets()));
}

}  // namespace
}  // namespace csi_shim::test
