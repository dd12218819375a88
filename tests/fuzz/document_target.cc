#include <algorithm>

#include "base/document.h"
#include "base/text.h"
#include "fuzz/properties.h"
#include "fuzz/targets.h"
#include "fuzz/writers.h"

namespace csi_shim::test {
namespace {

// Zero if the message does not start with one.
int LineOf(const Error& error) {
  if (!error.message.starts_with("line ")) return 0;
  return ParseInteger<int>(Split(error.message, ':').front().substr(5)).value_or(0);
}

void RequireWellFormed(const DocumentNode& node, std::ptrdiff_t lines) {
  Require(IsUtf8(node.key) && IsUtf8(node.text), "all text is UTF-8");
  Require(node.line >= 1 && node.line <= lines, "a node's line is in the file");
  for (const DocumentNode& child : node.children) {
    Require(node.kind != DocumentNode::Kind::kMap || node.Find(child.key) == &child,
            "no key is repeated");
    RequireWellFormed(child, lines);
  }
}

}  // namespace

void CheckDocument(std::string_view input) {
  const auto document = ParseYamlOrJson(input);
  if (!document) RequireDiscreet(document.error(), input, {});
  const auto text = DecodeTextFile(input);
  if (!text) {
    Require(!document, "what is not text is refused");
    return;
  }
  const std::ptrdiff_t lines = std::ranges::count(*text, '\n') + 1;
  const auto moved = ParseYamlOrJson(SavedOnWindows("\n" + *text));
  if (!document) {
    const int line = LineOf(document.error());
    Require(line >= 1 && line <= lines, "an error starts with a line of the file");
    Require(!moved && LineOf(moved.error()) == line + 1, "a blank line moves an error down by one");
    return;
  }
  RequireWellFormed(*document, lines);
  const std::string json = WriteJson(*document);
  Require(moved && WriteJson(*moved) == json, "a BOM, CRLF and a blank line change nothing");
  const auto again = ParseJson(json);
  // An alias can reach deeper than brackets may.
  if (!again && again.error().message.ends_with("nested too deeply")) return;
  Require(again && WriteJson(*again) == json, "a document reads the same as JSON");
}

}  // namespace csi_shim::test
