#include "volume_plugin/request.h"

#include "base/document.h"
#include "base/text.h"

namespace csi_shim::plugin {
namespace {

Result<std::string> TextOrEmpty(const DocumentNode* field) {
  if (field == nullptr || field->kind == DocumentNode::Kind::kNull) return "";
  if (field->kind != DocumentNode::Kind::kText) return Usage("{} must be text", Quoted(field->key));
  return field->text;
}

}  // namespace

Result<PluginRequest> ParseRequest(std::string_view body) {
  PluginRequest request;
  if (Trim(body).empty()) return request;
  const DocumentNode document = CSI_TRY(ParseJson(body));
  request.name = CSI_TRY(TextOrEmpty(document.Find("Name")));
  request.id = CSI_TRY(TextOrEmpty(document.Find("ID")));
  const DocumentNode* options = document.Find("Opts");
  if (options == nullptr || options->kind == DocumentNode::Kind::kNull) return request;
  if (options->kind != DocumentNode::Kind::kMap) return Usage("Opts must be an object");
  for (const DocumentNode& option : options->children) {
    std::string value = CSI_TRY(TextOrEmpty(&option));
    request.options[option.key] = std::move(value);
  }
  return request;
}

}  // namespace csi_shim::plugin
