#include <yaml.h>

#include <algorithm>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <set>

#include "base/document_builder.h"
#include "base/text.h"
#include "base/unquoted_text.h"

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

std::string TextOf(const yaml_char_t* text) {
  return text == nullptr ? "" : reinterpret_cast<const char*>(text);
}

bool IsNull(std::string_view plain) {
  return plain.empty() || plain == "~" || plain == "null" || plain == "Null" || plain == "NULL";
}

// libyaml keeps to YAML 1.1, where these end a line. To an editor, and in YAML 1.2, they are text.
Result<void> CheckLineBreaks(std::string_view text) {
  const std::size_t first =
      std::min({text.find("\u0085"), text.find("\u2028"), text.find("\u2029")});
  if (first == std::string_view::npos) return {};
  return Usage("line {}: it has an invisible line separator",
               std::ranges::count(text.substr(0, first), '\n') + 1)
      .WithHint("remove it, or write it as an escape between double quotes");
}

// libyaml refuses a tab on a blank line or before a comment, which YAML allows. This makes spaces
// of those, and gives their lines, counted from 0.
std::set<std::size_t> ReplaceIdleTabs(std::string& text) {
  std::set<std::size_t> lines;
  std::size_t number = 0;
  for (const std::string_view line : Split(text, '\n')) {
    const std::string_view indent = line.substr(0, line.find_first_not_of(" \t"));
    if (indent.find('\t') != std::string_view::npos &&
        (indent == line || line[indent.size()] == '#')) {
      std::fill_n(text.begin() + (line.data() - text.data()), indent.size(), ' ');
      lines.insert(number);
    }
    ++number;
  }
  return lines;
}

// Turns libyaml's events into a document.
class YamlReader {
 public:
  explicit YamlReader(std::string_view text, std::set<std::size_t> lines_that_lost_tabs = {})
      : text_(text),
        lines_that_lost_tabs_(std::move(lines_that_lost_tabs)),
        last_line_(LineAt(text_.find_last_not_of(" \t\n") + 1)) {}

  // As one list of all the documents.
  Result<DocumentNode> Read() && {
    builder_.Open(DocumentNode::Kind::kList, 1);
    yaml_parser_t parser;
    if (yaml_parser_initialize(&parser) == 0) throw std::bad_alloc();
    const std::unique_ptr<yaml_parser_t, void (*)(yaml_parser_t*)> parsing(&parser,
                                                                           yaml_parser_delete);
    yaml_parser_set_input_string(&parser, reinterpret_cast<const unsigned char*>(text_.data()),
                                 text_.size());
    yaml_event_t event;
    while (builder_.ok() && yaml_parser_parse(&parser, &event) != 0 &&
           event.type != YAML_STREAM_END_EVENT) {
      Take(event);
      yaml_event_delete(&event);
    }
    // libyaml's words are constants, so they hold no secret.
    if (parser.error == YAML_MEMORY_ERROR) throw std::bad_alloc();
    if (parser.error != YAML_NO_ERROR) {
      builder_.Fail(parser.error == YAML_READER_ERROR ? LineAt(parser.problem_offset)
                                                      : LineOf(parser.problem_mark),
                    fmt::format("it is not valid YAML or JSON: {} {}", parser.problem,
                                parser.context == nullptr ? "here" : parser.context));
    }
    builder_.Close();
    auto document = std::move(builder_).Finish();
    if (document) ExpandMergeKeys(*document);
    return document;
  }

 private:
  int LineAt(std::size_t offset) const {
    return static_cast<int>(std::ranges::count(text_.substr(0, offset), '\n')) + 1;
  }
  int LineOf(const yaml_mark_t& mark) const {
    return std::min(static_cast<int>(mark.line) + 1, last_line_);
  }

  void Take(const yaml_event_t& event) {
    const int line = LineOf(event.start_mark);
    const auto& data = event.data;
    if (event.type == YAML_SCALAR_EVENT) AddScalar(event);
    if (event.type == YAML_ALIAS_EVENT) AddAlias(TextOf(data.alias.anchor), line);
    if (event.type == YAML_SEQUENCE_START_EVENT)
      Open(DocumentNode::Kind::kList, line, data.sequence_start.anchor);
    if (event.type == YAML_MAPPING_START_EVENT) {
      if (open_anchors_.empty())
        looks_like_json_ = data.mapping_start.style == YAML_FLOW_MAPPING_STYLE;
      Open(DocumentNode::Kind::kMap, line, data.mapping_start.anchor);
    }
    if (event.type == YAML_SEQUENCE_END_EVENT || event.type == YAML_MAPPING_END_EVENT) {
      if (const DocumentNode* closed = builder_.Close()) Remember(open_anchors_.back(), *closed);
      open_anchors_.pop_back();
    }
  }

  void AddScalar(const yaml_event_t& event) {
    const auto& scalar = event.data.scalar;
    const std::string tag = TextOf(scalar.tag);
    DocumentNode node = {
        .kind = DocumentNode::Kind::kText,
        .line = LineOf(event.start_mark),
        .text = std::string(reinterpret_cast<const char*>(scalar.value), scalar.length),
        .quoted = scalar.style != YAML_PLAIN_SCALAR_STYLE || !tag.empty(),
        .is_folded = event.end_mark.line > event.start_mark.line};
    // In a block of text the tab was content.
    const auto lost = lines_that_lost_tabs_.upper_bound(event.start_mark.line);
    if ((scalar.style == YAML_LITERAL_SCALAR_STYLE || scalar.style == YAML_FOLDED_SCALAR_STYLE) &&
        lost != lines_that_lost_tabs_.end() && *lost < event.end_mark.line) {
      builder_.Fail(node.line, "remove the tabs of blank lines and comments around this text");
    }
    if (!tag.empty() && tag != YAML_STR_TAG)
      builder_.Fail(node.line, "a value that starts with ! must be in quotes");
    if (const auto meant = CheckUnquoted(node.text); !meant && !node.quoted)
      builder_.Fail(node.line, meant.error().message);
    // YAML gives these two slips of JSON a meaning, which is never the one that was meant.
    const bool has_comment =
        node.text.find(" //") != std::string::npos || node.text.find(" /*") != std::string::npos ||
        (builder_.expects_key() && (node.text.starts_with("//") || node.text.starts_with("/*")));
    if (looks_like_json_ && !node.quoted && has_comment)
      builder_.Fail(node.line, "JSON has no comments");
    if (looks_like_json_ && node.is_folded)
      builder_.Fail(node.line, "a text goes on in the next line; write \\n for a new line");
    if (!node.quoted && IsNull(node.text)) {
      // An empty document, such as the one after a closing "---", is no content.
      if (open_anchors_.empty()) return;
      node = {.line = node.line};
    }
    Remember(TextOf(scalar.anchor), node);
    builder_.Add(std::move(node));
  }

  void AddAlias(const std::string& anchor, int line) {
    constexpr std::size_t kDeepestAlias = 8;
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end())
      return builder_.Fail(line,
                           "a value that starts with * must be in quotes, or follow its anchor");
    if (DepthOf(found->second) > kDeepestAlias)
      return builder_.Fail(line, "an alias is nested too deeply");
    if (!MayCopy(found->second, line)) return;
    DocumentNode copy = found->second;
    copy.line = line;
    builder_.Add(std::move(copy));
  }

  void Open(DocumentNode::Kind kind, int line, const yaml_char_t* anchor) {
    open_anchors_.push_back(TextOf(anchor));
    builder_.Open(kind, line);
  }

  void Remember(const std::string& anchor, const DocumentNode& node) {
    if (!anchor.empty() && MayCopy(node, node.line)) anchors_[anchor] = node;
  }

  bool MayCopy(const DocumentNode& node, int line) {
    constexpr std::size_t kMostCopiedBytes = std::size_t{64} << 20U;
    copied_bytes_ += WeightOf(node);
    if (copied_bytes_ > kMostCopiedBytes) builder_.Fail(line, "its aliases expand too far");
    return builder_.ok();
  }

  std::string_view text_;
  std::set<std::size_t> lines_that_lost_tabs_;
  int last_line_;
  DocumentBuilder builder_;
  std::vector<std::string> open_anchors_;
  std::map<std::string, DocumentNode> anchors_;
  std::size_t copied_bytes_ = 0;

  bool looks_like_json_ = false;
};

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

Result<std::vector<DocumentNode>> ParseDocuments(std::string_view bytes) {
  std::string text = CSI_TRY(DecodeTextFile(bytes));
  if (nlohmann::json::accept(text)) {
    std::vector<DocumentNode> one;
    one.push_back(CSI_TRY(ParseJson(text)));
    return one;
  }
  CSI_TRY(CheckLineBreaks(text));
  if (!text.ends_with('\n')) text += '\n';  // Or a block of text at the end would lose its own.
  auto document = YamlReader(text).Read();
  if (document) return std::move(document->children);
  if (auto lines = ReplaceIdleTabs(text); !lines.empty())
    document = YamlReader(text, std::move(lines)).Read();
  if (!document) return document.error().WithHint(LikelyCause(text));
  return std::move(document->children);
}

Result<DocumentNode> ParseYamlOrJson(std::string_view bytes) {
  std::vector<DocumentNode> documents = CSI_TRY(ParseDocuments(bytes));
  if (documents.size() > 1)
    return Usage("line {}: a second document starts here; there must be only one",
                 documents[1].line);
  return documents.empty() ? DocumentNode() : std::move(documents.front());
}

}  // namespace csi_shim
