#include "base/document_builder.h"

#include <algorithm>

namespace csi_shim {

const DocumentNode* DocumentNode::Find(std::string_view wanted_key) const {
  const auto found = std::ranges::find(children, wanted_key, &DocumentNode::key);
  return kind == Kind::kMap && found != children.end() ? &*found : nullptr;
}

void DocumentBuilder::Add(DocumentNode node) {
  constexpr std::size_t kMostNodes = 4'000'000;
  if (++nodes_ > kMostNodes) Fail(node.line, "the document has too many entries");
  constexpr std::size_t kMostChildren = 500'000;
  if (!levels_.empty() && levels_.back().node.children.size() == kMostChildren) {
    Fail(node.line, "a list or a map has too many entries");
  }
  if (error_) return;
  if (levels_.empty()) {
    root_ = std::move(node);
    return;
  }
  Level& level = levels_.back();
  if (level.node.kind == DocumentNode::Kind::kList) {
    level.node.children.push_back(std::move(node));
  } else if (level.key) {
    node.key = std::move(level.key->text);
    node.line = level.key->line;
    level.key.reset();
    level.node.children.push_back(std::move(node));
  } else if (node.kind != DocumentNode::Kind::kText) {
    Fail(node.line, "a key must be text");
  } else if (const auto [first, is_new] = level.keys.emplace(node.text, node.line); !is_new) {
    Fail(node.line, fmt::format("duplicate key, which line {} has too", first->second));
  } else {
    level.key = std::move(node);
  }
}

void DocumentBuilder::Open(DocumentNode::Kind kind, int line) {
  constexpr std::size_t kDeepest = 32;
  if (levels_.size() >= kDeepest) Fail(line, "it is nested too deeply");
  if (!error_) levels_.push_back({.node = {.kind = kind, .line = line}});
}

const DocumentNode* DocumentBuilder::Close() {
  if (error_) return nullptr;
  DocumentNode closed = std::move(levels_.back().node);
  levels_.pop_back();
  Add(std::move(closed));
  if (error_) return nullptr;
  return levels_.empty() ? &root_ : &levels_.back().node.children.back();
}

void DocumentBuilder::Fail(int line, std::string_view problem) {
  if (!error_) error_ = Usage("line {}: {}", line, problem);
}

Result<DocumentNode> DocumentBuilder::Finish() && {
  if (error_) return *error_;
  return std::move(root_);
}

}  // namespace csi_shim
