#include "base/text.h"

#include "base/encoding.h"
#include "base/units.h"
#include "support/command.h"

namespace csi_shim::test {
namespace {

using std::literals::operator""sv;

TEST(Text, RejectsOverlongSurrogateAndCutUtf8) {
  EXPECT_TRUE(IsUtf8("vól-卷-😀"));
  for (const char* bad : {"\xC0\xAF", "\xED\xA0\x80", "\xE5\x8D", "\xFF", "\xF4\x90\x80\x80"}) {
    EXPECT_FALSE(IsUtf8(bad)) << Printable(bad);
  }
}

TEST(Text, DecodesFilesAsEditorsSaveThem) {
  for (const auto saved : {"a\nb\n"sv, "\xEF\xBB\xBF\x61\r\nb\r\n"sv, "a\rb\r"sv,
                           "\xFF\xFE\x61\0\n\0b\0\n\0"sv, "\xFE\xFF\0a\0\n\0b\0\n"sv}) {
    EXPECT_EQ(Must(DecodeTextFile(saved)), "a\nb\n");
  }
  EXPECT_THAT(DecodeTextFile("a\n\xE9"), FailsWith(ErrorCode::kUsage, "line 2"));
}

TEST(Text, PrintableEscapesWhatATerminalWouldObey) {
  EXPECT_EQ(Printable("a\x1b[2J\n卷\xFF\xC2\x9B"), R"(a\x1b[2J\n卷\xff\xc2\x9b)");
}

TEST(Text, ShellReadsBackWhatWasQuoted) {
  for (const char* word :
       {"plain", "", "a b", "it's", "$(false)", "a\n'\\b\x1b\x61", "\xFF", "~"}) {
    EXPECT_EQ(RunToEnd({"bash", "-c", "printf %s " + ShellQuoted(word)}).out, word);
  }
}

TEST(Text, SuggestsOnlyWhatIsNear) {
  EXPECT_EQ(Nearest("fstype", {"volume", "fsType", "fsGroup"}), "fsType");
  EXPECT_EQ(Nearest("colour", {"driver", "fsType"}), std::nullopt);
}

TEST(Encoding, MatchesKnownValues) {
  EXPECT_EQ(Sha256Hex("vol-1"), "d2e8363faaac7ae76def3b14091d8eb5755f6b92e9531627aeec833a8731cc49");
  EXPECT_EQ(Base64("ab"), "YWI=");
  EXPECT_EQ(PercentEncoded("a/b é"), "a%2Fb%20%C3%A9");
}

TEST(Units, ReadsSizes) {
  EXPECT_EQ(Must(ParseSize("1Gi")), 1 << 30);
  EXPECT_EQ(Must(ParseSize("1.5 MiB")), 3 << 19);
  EXPECT_EQ(Must(ParseSize("10G")), 10'000'000'000);
  EXPECT_EQ(Must(ParseSize("9223372036854775807")), INT64_MAX);
  for (const char* bad : {"", "0", "-1", "Gi", "1Xi", "100m", "1,5Gi", "1.2.3", "8Ei", "1e3"}) {
    EXPECT_THAT(ParseSize(bad), FailsWith(ErrorCode::kUsage, "size")) << bad;
  }
}

TEST(Units, ReadsTheDurationsThatItPrints) {
  for (const char* text : {"500ms", "1.5s", "30s", "1m30s", "2m"}) {
    EXPECT_EQ(FormatDuration(Must(ParseDuration(text))), text);
  }
  for (const char* bad : {"", "30", "0s", "-1s", "1d", "s", "99999999999h"}) {
    EXPECT_THAT(ParseDuration(bad), FailsWith(ErrorCode::kUsage, "duration")) << bad;
  }
}

}  // namespace
}  // namespace csi_shim::test
