#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <bit>
#include <map>
#include <set>
#include <sstream>

#include "base/document_builder.h"
#include "base/text.h"

namespace csi_shim {
namespace {

constexpr std::string_view kNoBreakSpace = "\u00a0";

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

// yaml-cpp gives the escapes \_ and \N as one byte of Latin-1, amid text that is UTF-8.
std::string WithEscapesInUtf8(const std::string& scalar) {
  if (IsUtf8(scalar)) return scalar;
  std::string text;
  int continuations_due = 0;
  for (const char byte : scalar) {
    const int ones = std::countl_one(static_cast<unsigned char>(byte));
    if (ones == 1 && continuations_due == 0) text += '\xC2';
    continuations_due = std::max(ones == 1 ? continuations_due - 1 : ones - 1, 0);
    text += byte;
  }
  return text;
}

// "<<: *base" gives a map those entries of another, or of a list of others, that it lacks.
void ExpandMergeKeys(DocumentNode& node) {
  for (DocumentNode& child : node.children) ExpandMergeKeys(child);
  const auto merge = std::ranges::find(node.children, "<<", &DocumentNode::key);
  if (node.kind != DocumentNode::Kind::kMap || merge == node.children.end()) return;
  const auto is_map = [](const DocumentNode& value) {
    return value.kind == DocumentNode::Kind::kMap;
  };
  const bool is_list = merge->kind == DocumentNode::Kind::kList;
  if (is_list ? !std::ranges::all_of(merge->children, is_map) : !is_map(*merge)) return;
  std::vector<DocumentNode> bases;
  if (is_list) {
    bases = std::move(merge->children);
  } else {
    bases.push_back(std::move(*merge));
  }
  node.children.erase(merge);
  std::set<std::string> keys;
  for (const DocumentNode& own : node.children) keys.insert(own.key);
  for (DocumentNode& base : bases) {
    for (DocumentNode& entry : base.children) {
      if (keys.insert(entry.key).second) node.children.push_back(std::move(entry));
    }
  }
}

// The only way to stop yaml-cpp is to throw through it.
struct StopParsing : std::exception {};

class YamlEvents final : public YAML::EventHandler {
 public:
  YamlEvents(DocumentBuilder& builder, int last_line) : builder_(builder), last_line_(last_line) {}

  // A mark can lie beyond the text, in the "..." that we put after it.
  int LineOf(const YAML::Mark& mark) const { return std::clamp(mark.line + 1, 1, last_line_); }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override { ended_ = has_content_; }

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    // An empty document, such as the one after a closing "---", is no content.
    if (!open_anchors_.empty()) Add({.line = LineOf(mark)}, anchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    if (tag != "?" && tag != "!" && tag != "tag:yaml.org,2002:str") {
      builder_.Fail(LineOf(mark), "a value that starts with ! must be in quotes");
    }
    // It looks like indentation, and would become part of a key.
    if (tag == "?" && value.starts_with(kNoBreakSpace)) {
      builder_.Fail(LineOf(mark), "a key or value that starts with a space must be in quotes");
    }
    Add({.kind = DocumentNode::Kind::kText,
         .line = LineOf(mark),
         .text = WithEscapesInUtf8(value),
         .quoted = tag != "?"},
        anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    constexpr std::size_t kDeepestAlias = 8;
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end() || DepthOf(found->second) > kDeepestAlias) {
      builder_.Fail(LineOf(mark), "an alias is nested too deeply");
      throw StopParsing();
    }
    Charge(found->second, LineOf(mark));
    DocumentNode copy = found->second;
    copy.line = LineOf(mark);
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
    NoteContent(LineOf(mark));
    open_anchors_.push_back(anchor);
    builder_.Open(kind, LineOf(mark));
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
  int last_line_;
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
  const std::string_view written(text.data(), text.find_last_not_of(" \t\n") + 1);
  const auto last_line = static_cast<int>(std::ranges::count(written, '\n')) + 1;
  YamlEvents events(builder, last_line);
  try {
    YAML::Parser parser(stream);
    // On a stray comma it yields empty documents for ever.
    constexpr int kMostDocuments = 100;
    for (int seen = 0; builder.ok() && parser.HandleNextDocument(events); ++seen) {
      if (seen == kMostDocuments) builder.Fail(last_line, "it is not valid YAML");
    }
  } catch (const YAML::Exception& problem) {
    const bool at_end = problem.msg == YAML::ErrorMsg::DOC_IN_SCALAR;
    // After a colon the library quotes the input, which can be a secret.
    const std::string reason = problem.msg.substr(0, problem.msg.find(':'));
    builder.Fail(at_end ? last_line : events.LineOf(problem.mark),
                 at_end ? "a quote is never closed" : "it is not valid YAML: " + reason);
  } catch (const StopParsing&) {  // NOLINT(bugprone-empty-catch): the builder has the reason.
  }
  auto document = std::move(builder).Finish();
  if (document) ExpandMergeKeys(*document);
  return document;
}

Result<DocumentNode> ParseEitherFormat(const std::string& text) {
  if (!Trim(text).starts_with('{')) return ParseYaml(text);
  // JSON is nearly YAML, but yaml-cpp is far slower at it and rejects escaped surrogate pairs.
  auto json = ParseJson(text);
  if (json || !json.error().message.ends_with("not valid JSON")) return json;
  auto yaml = ParseYaml(text);
  return yaml ? std::move(yaml) : std::move(json);
}

// What an editor or a web page may have put into a text that does not parse. It is hard to see, and
// the parser often stumbles lines later. Empty if there is nothing of the kind.
std::string LikelyCause(std::string_view text) {
  const bool is_json = Trim(text).starts_with('{');
  int number = 0;
  for (const std::string_view line : Split(text, '\n')) {
    ++number;
    const std::string_view words = Trim(line);
    if (words.empty() || words.starts_with('#')) continue;
    std::string_view cause;
    if (words.starts_with("```")) {
      cause = "is a Markdown fence";
    } else if (words.starts_with("//")) {
      cause = "starts with //, and a comment starts with #";
    } else if (line.find(kNoBreakSpace) != std::string_view::npos) {
      cause = "has a no-break space";
    } else if (line[line.find_first_not_of(' ')] == '\t' && !is_json) {
      cause = "is indented with a tab, and YAML takes spaces only";
    }
    if (!cause.empty()) return fmt::format("line {} {}", number, cause);
  }
  return "";
}

}  // namespace

Result<DocumentNode> ParseYamlOrJson(std::string_view bytes) {
  const std::string text = CSI_TRY(DecodeTextFile(bytes));
  auto document = ParseEitherFormat(text);
  if (!document) return document.error().WithHint(LikelyCause(text));
  return document;
}

}  // namespace csi_shim
