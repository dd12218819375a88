#include "store/manifest_file.h"

#include "base/text.h"

namespace csi_shim {
namespace {

Result<void> AddObjects(DocumentNode document, std::string_view implied_kind,
                        std::vector<DocumentNode>& objects) {
  if (document.kind != DocumentNode::Kind::kMap)
    return Usage("line {}: it is no Kubernetes object", document.line);
  // The API leaves the kind out of the items of, say, a PersistentVolumeList.
  if (document.Find("kind") == nullptr)
    document.children.push_back(
        {.kind = DocumentNode::Kind::kText, .key = "kind", .text = std::string(implied_kind)});
  const std::string kind = TextIn(document, "kind");
  if (kind.empty()) return Usage("line {}: the object has no kind", document.line);
  constexpr std::string_view kList = "List";
  for (DocumentNode& field : document.children) {
    if (field.key != "items" || !kind.ends_with(kList)) continue;
    for (DocumentNode& item : field.children)
      CSI_TRY(AddObjects(std::move(item), kind.substr(0, kind.size() - kList.size()), objects));
    return {};
  }
  objects.push_back(std::move(document));
  return {};
}

}  // namespace

Result<std::vector<DocumentNode>> ParseManifest(std::string_view bytes) {
  std::vector<DocumentNode> objects;
  for (DocumentNode& document : CSI_TRY(ParseDocuments(bytes)))
    CSI_TRY(AddObjects(std::move(document), "", objects));
  if (objects.empty()) return Usage("line 1: it holds no object");
  return objects;
}

const DocumentNode* FieldAt(const DocumentNode& object, std::string_view path) {
  const DocumentNode* node = &object;
  for (const std::string_view key : Split(path, '.'))
    node = node == nullptr ? nullptr : node->Find(key);
  return node != nullptr && node->kind == DocumentNode::Kind::kNull ? nullptr : node;
}

std::string TextIn(const DocumentNode& object, std::string_view path) {
  const DocumentNode* field = FieldAt(object, path);
  return field == nullptr ? "" : field->text;
}

Result<const DocumentNode*> FindSecret(const std::vector<DocumentNode>& objects,
                                       std::string_view reference) {
  const auto names = Split(reference, '/');
  const std::string_view space = names.size() > 1 ? names.front() : "";
  const DocumentNode* found = nullptr;
  for (const DocumentNode& object : objects) {
    const std::string own_space = TextIn(object, "metadata.namespace");
    if (TextIn(object, "kind") != "Secret" || TextIn(object, "metadata.name") != names.back() ||
        !(space.empty() || own_space.empty() || space == own_space))
      continue;
    if (found != nullptr)
      return Usage("lines {} and {} both have the Secret {}", found->line, object.line,
                   Quoted(reference));
    found = &object;
  }
  return found;
}

}  // namespace csi_shim
