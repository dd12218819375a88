#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "base/document_builder.h"
#include "base/text.h"

namespace csi_shim {
namespace {

std::size_t WeightOf(const DocumentNode& node) {
  std::size_t weight = sizeof node + node.key.size() + node.text.size();
  for (const DocumentNode& child : node.children) weight += WeightOf(child);
  return weight;
}

std::size_t DepthOf(const DocumentNode& node) {
  std::size_t depth = 0;
  for (const DocumentNode& child : node.children) depth = std::max(depth, DepthOf(child));
  return depth + 1;
}

// The only way to stop yaml-cpp is to throw through it.
struct StopParsing : std::exception {};

class YamlEvents final : public YAML::EventHandler {
 public:
  explicit YamlEvents(DocumentBuilder& builder) : builder_(builder) {}

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override { ended_ = has_content_; }

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    // An empty document, such as the one after a closing "---", is no content.
    if (!open_anchors_.empty()) Add({.line = mark.line + 1}, anchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    if (tag != "?" && tag != "!" && tag != "tag:yaml.org,2002:str") {
      builder_.Fail(mark.line + 1, "a value that starts with ! must be in quotes");
    }
    Add({.kind = DocumentNode::Kind::kText,
         .line = mark.line + 1,
         .text = value,
         .quoted = tag != "?"},
        anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    constexpr std::size_t kDeepestAlias = 8;
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end() || DepthOf(found->second) > kDeepestAlias) {
      builder_.Fail(mark.line + 1, "an alias is nested too deeply");
      throw StopParsing();
    }
    Charge(found->second, mark.line + 1);
    DocumentNode copy = found->second;
    copy.line = mark.line + 1;
    Add(std::move(copy), YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    Open(DocumentNode::Kind::kList, mark, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    Open(DocumentNode::Kind::kMap, mark, anchor);
  }
  void OnSequenceEnd() override { Close(); }
  void OnMapEnd() override { Close(); }

 private:
  void NoteContent(int line) {
    if (ended_) builder_.Fail(line, "a second document starts here; there must be only one");
    has_content_ = true;
  }

  void Add(DocumentNode node, YAML::anchor_t anchor) {
    NoteContent(node.line);
    Remember(anchor, node);
    builder_.Add(std::move(node));
    StopIfFailed();
  }

  void Open(DocumentNode::Kind kind, const YAML::Mark& mark, YAML::anchor_t anchor) {
    NoteContent(mark.line + 1);
    open_anchors_.push_back(anchor);
    builder_.Open(kind, mark.line + 1);
    StopIfFailed();
  }

  void Close() {
    const DocumentNode* closed = builder_.Close();
    StopIfFailed();
    Remember(open_anchors_.back(), *closed);
    open_anchors_.pop_back();
  }

  void Remember(YAML::anchor_t anchor, const DocumentNode& node) {
    if (anchor == YAML::NullAnchor) return;
    Charge(node, node.line);
    anchors_[anchor] = node;
  }

  void Charge(const DocumentNode& copied, int line) {
    constexpr std::size_t kMostCopiedBytes = std::size_t{64} << 20U;
    copied_bytes_ += WeightOf(copied);
    if (copied_bytes_ > kMostCopiedBytes) builder_.Fail(line, "its aliases expand too far");
    StopIfFailed();
  }

  void StopIfFailed() const {
    if (!builder_.ok()) throw StopParsing();
  }

  DocumentBuilder& builder_;
  std::vector<YAML::anchor_t> open_anchors_;
  std::map<YAML::anchor_t, DocumentNode> anchors_;
  std::size_t copied_bytes_ = 0;
  bool has_content_ = false;
  bool ended_ = false;
};

// yaml-cpp scans a whole run of opening brackets, at a great cost, before it reports the first.
void CheckBracketRuns(std::string_view text, DocumentBuilder& builder) {
  constexpr int kLongestRun = 1000;
  int line = 1;
  int open = 0;
  for (const char letter : text) {
    if (letter == '\n') ++line;
    if (letter == '[' || letter == '{') ++open;
    if (letter == ']' || letter == '}') open = 0;
    if (open > kLongestRun) builder.Fail(line, "it is nested too deeply");
  }
}

Result<DocumentNode> ParseYaml(const std::string& text) {
  DocumentBuilder builder;
  CheckBracketRuns(text, builder);
  // At the very end of its input yaml-cpp takes a quote that was never closed; before "..." not.
  std::istringstream stream(text + (text.ends_with('\n') ? "...\n" : "\n...\n"));
  const auto lines = static_cast<int>(std::ranges::count(Trim(text), '\n')) + 1;
  try {
    YAML::Parser parser(stream);
    YamlEvents events(builder);
    // On a stray comma it yields empty documents for ever.
    constexpr int kMostDocuments = 100;
    for (int seen = 0; builder.ok() && parser.HandleNextDocument(events); ++seen) {
      if (seen == kMostDocuments) builder.Fail(lines, "it is not valid YAML");
    }
  } catch (const YAML::Exception& problem) {
    const bool at_end = problem.msg == YAML::ErrorMsg::DOC_IN_SCALAR;
    builder.Fail(
        at_end ? lines : problem.mark.line + 1,
        at_end ? "a quote is never closed" : "it is not valid YAML: " + Printable(problem.msg));
  } catch (const StopParsing&) {  // NOLINT(bugprone-empty-catch): the builder has the reason.
  }
  return std::move(builder).Finish();
}

}  // namespace

Result<DocumentNode> ParseYamlOrJson(std::string_view bytes) {
  const std::string text = CSI_TRY(DecodeTextFile(bytes));
  if (!Trim(text).starts_with('{')) return ParseYaml(text);
  // JSON is nearly YAML, but yaml-cpp is far slower at it and rejects escaped surrogate pairs.
  auto json = ParseJson(text);
  if (json || !json.error().message.ends_with("not valid JSON")) return json;
  auto yaml = ParseYaml(text);
  return yaml ? std::move(yaml) : std::move(json);
}

}  // namespace csi_shim
