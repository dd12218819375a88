#include "base/document.h"

#include "support/expect.h"

namespace csi_shim::test {
namespace {

TEST(Document, RemembersLinesAndQuotes) {
  for (const char* text :
       {"\na: true\nb:\n  - \"true\"\n", "{\n\"a\": true,\n\"b\": [\n\"true\"]}"}) {
    const DocumentNode document = Must(ParseYamlOrJson(text));
    const DocumentNode& bare = *document.Find("a");
    const DocumentNode& quoted = document.Find("b")->children.at(0);
    EXPECT_EQ(std::tuple(bare.text, bare.line, bare.quoted), std::tuple("true", 2, false));
    EXPECT_EQ(std::tuple(quoted.text, quoted.line, quoted.quoted), std::tuple("true", 4, true));
    EXPECT_EQ(document.Find("c"), nullptr);
  }
}

TEST(Document, RefusesWhatIsAmbiguousOrCutShort) {
  for (const char* text : {"a: 1\na: 2\n", "a: 1\n---\nb: 2\n", "a: 1\nb: \"open\n", "a: 1\nb: [2",
                           "{\"a\": 1,\n\"a\": 2}", "a: 1\n[b]: 2\n"}) {
    EXPECT_THAT(ParseYamlOrJson(text), FailsWith(ErrorCode::kUsage, "line ")) << text;
  }
}

TEST(Document, BrokenJsonGetsNoOtherMeaningFromYaml) {
  for (const char* text :
       {"{\"a\": \"one\ntwo\"}", "{\"a\": 1 // note\n}", "{// note\n\"a\": 1}",
        "{\"a\": 1 /* note */}", "{\u201ca\u201d: \u201cb\u201d}", "{\"a\": \u2018b\u2019}"}) {
    EXPECT_THAT(ParseYamlOrJson(text), FailsWith(ErrorCode::kUsage, "line 1")) << text;
  }
  for (const char* text :
       {R"({"a": "//nas/b",})", "{a: //nas/b}", "{\n\t\"a\": \"\\/\\/nas/b\",\n}"}) {
    EXPECT_EQ(Must(ParseYamlOrJson(text)).Find("a")->text, "//nas/b") << text;
  }
}

TEST(Document, RefusesWhatWouldExhaustStackOrMemory) {
  EXPECT_THAT(ParseJson(std::string(100000, '[')), FailsWith(ErrorCode::kUsage, "too deeply"));
  EXPECT_THAT(ParseYamlOrJson(std::string(100000, '[')),
              FailsWith(ErrorCode::kUsage, "too deeply"));
  std::string list = "a: [";
  while (list.size() < 1'100'000) list += "x,";
  EXPECT_THAT(ParseYamlOrJson(list + "]"), FailsWith(ErrorCode::kUsage, "too many"));
  std::string laughs = fmt::format("a0: &a0 {}\n", std::string(100000, 'x'));
  for (int level = 1; level < 8; ++level) {
    laughs += fmt::format("a{0}: &a{0} [*a{1}, *a{1}, *a{1}, *a{1}, *a{1}]\n", level, level - 1);
  }
  EXPECT_THAT(ParseYamlOrJson(laughs), FailsWith(ErrorCode::kUsage, "aliases"));
}

}  // namespace
}  // namespace csi_shim::test
