// JSON and YAML that a person may have written, as a tree that remembers its lines.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace csi_shim {

struct DocumentNode {
  enum class Kind { kNull, kText, kList, kMap };

  Kind kind = Kind::kNull;
  int line = 1;
  std::string key;         // In a map, the key that this is the value of.
  std::string text;        // Exactly as written: 0123, 1e3 and no are all text.
  bool quoted = false;     // Tells "true" from true.
  bool is_folded = false;  // Its text runs over several lines of a YAML file, or is a block.
  std::vector<DocumentNode> children;

  // The value of a key in this map, or null.
  const DocumentNode* Find(std::string_view wanted_key) const;
};

// Both take a file's bytes (see DecodeTextFile) and fail with kUsage, with a message that starts
// with the line: on bad syntax, a repeated key, deep nesting, or aliases that multiply the size.
// No error quotes the input. The second reads valid JSON as JSON, and all else as YAML.
Result<DocumentNode> ParseJson(std::string_view bytes);
Result<DocumentNode> ParseYamlOrJson(std::string_view bytes);

// The same for a file with "---" between its documents. Empty ones are left out.
Result<std::vector<DocumentNode>> ParseDocuments(std::string_view bytes);

}  // namespace csi_shim
