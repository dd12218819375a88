// A file of Kubernetes objects, as kubectl prints them and vendors publish them.
#pragma once

#include <vector>

#include "base/document.h"

namespace csi_shim {

inline constexpr std::size_t kLargestManifest = std::size_t{16} << 20U;

// From several documents, or a List. Each has a kind. Errors are kUsage.
Result<std::vector<DocumentNode>> ParseManifest(std::string_view bytes);

// `path` is keys with dots between them. Null, and empty, if there is no value there.
const DocumentNode* FieldAt(const DocumentNode& object, std::string_view path);
std::string TextIn(const DocumentNode& object, std::string_view path);

// "<namespace>/<name>". A namespace that is empty, here or in the object, matches any. Null if
// there is no such Secret.
Result<const DocumentNode*> FindSecret(const std::vector<DocumentNode>& objects,
                                       std::string_view reference);

}  // namespace csi_shim
