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
  EXPECT_EQ(Must(ParseSize("+200Mi")), 200 << 20);
  EXPECT_EQ(Must(ParseSize("3e9")), 3'000'000'000);
  for (const char* bad : {"", "0", "-1", "Gi", "1Xi", "1288490188800m", "1,5Gi", "1.2.3", "8Ei"}) {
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

TEST(Quantities, AreKubernetesOwnAndRoundUp) {
  for (const auto& [text, bytes] :
       std::map<std::string, std::int64_t>{{"1288490188800m", 1288490189},
                                           {"1.2Gi", 1288490189},
                                           {"3e9", 3'000'000'000},
                                           {"3E+2", 300},
                                           {"1E", 1'000'000'000'000'000'000},
                                           {"1.1G", 1'100'000'000},
                                           {"+5k", 5000},
                                           {"500m", 1}})
    EXPECT_EQ(Must(ParseQuantity(text)), bytes) << text;
  for (const char* bad : {"", "0", "-1Gi", "1GB", "1gi", "1K", "1 Gi", "1e", "1e99"})
    EXPECT_FALSE(ParseQuantity(bad)) << bad;
}

TEST(Paths, OneThatIsSpelledTooLongIsRefusedWhateverItComesTo) {
  for (const char* step : {"/a", "/a/..", "/."})
    EXPECT_THAT(AbsolutePath::Parse(ReplaceAll(std::string(3'000'000, '-'), "-", step)),
                FailsWith(ErrorCode::kUsage, "4095"));
}

}  // namespace
}  // namespace csi_shim::test
