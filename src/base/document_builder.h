#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/document.h"

namespace csi_shim {

// Builds a document from a parser's events, and enforces the limits that all formats share. After
// the first problem it ignores further events.
class DocumentBuilder {
 public:
  // A key or a value, whichever is due. A list or a map added this way is already whole.
  void Add(DocumentNode node);
  void Open(DocumentNode::Kind kind, int line);
  // Gives the list or map that it closed, valid until the next event. Null after a problem.
  const DocumentNode* Close();

  void Fail(int line, std::string_view problem);
  bool expects_key() const {
    return !levels_.empty() && levels_.back().node.kind == DocumentNode::Kind::kMap &&
           !levels_.back().key;
  }
  bool ok() const { return !error_; }

  Result<DocumentNode> Finish() &&;

 private:
  struct Level {
    DocumentNode node;
    std::optional<DocumentNode> key;  // Waiting for its value.
    std::map<std::string, int> keys;  // With their lines.
  };

  std::vector<Level> levels_;
  DocumentNode root_;
  std::size_t nodes_ = 0;
  std::optional<Error> error_;
};

}  // namespace csi_shim
