#include "fuzz/writers.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "model/options.h"

namespace csi_shim::test {

std::string WriteJson(const DocumentNode& document) {
  using Kind = DocumentNode::Kind;
  if (document.kind == Kind::kNull) return "null";
  if (document.kind == Kind::kText) return fmt::format("\"{}\"", JsonEscaped(document.text));
  const bool is_map = document.kind == Kind::kMap;
  std::vector<std::string> items;
  items.reserve(document.children.size());
  for (const DocumentNode& child : document.children) {
    items.push_back((is_map ? fmt::format("\"{}\":", JsonEscaped(child.key)) : "") +
                    WriteJson(child));
  }
  return fmt::format("{}{}{}", is_map ? '{' : '[', Join(items, ","), is_map ? '}' : ']');
}

std::string WriteJson(const StringMap& map) { return nlohmann::json(map).dump(); }

std::string WriteAssignments(const StringMap& secrets) {
  std::string text;
  for (const auto& [key, value] : secrets) {
    text +=
        fmt::format("{}=\"{}\"\n", key, ReplaceAll(ReplaceAll(value, "\\", "\\\\"), "\"", "\\\""));
  }
  return text;
}

std::string WriteMountsFile(const std::vector<DesiredMount>& mounts) {
  nlohmann::json list = nlohmann::json::array();
  for (const auto& [request, endpoints, owner, only_in_boot, pod_claim] : mounts) {
    nlohmann::json entry;
    entry["driver"] = request.volume.driver;
    entry["volume"] = request.volume.handle;
    entry["target"] = request.target.str();
    entry["readOnly"] = request.target_options.read_only;
    entry["verify"] = request.target_options.verify;
    entry["endpoint"] = endpoints.node;
    entry["controllerEndpoint"] = endpoints.controller;
    const auto set = [&](const char* key, const auto& option) {
      if (option) entry[key] = *option;
    };
    const VolumeOptions& options = request.options;
    entry["targetContext"] = request.target_options.context;
    entry["thisBootOnly"] = only_in_boot.has_value();
    set("publishSecrets", request.target_options.publish_secrets_path);
    set("block", options.block);
    set("fsType", options.fs_type);
    set("mountFlags", options.mount_flags);
    set("fsGroup", options.fs_group);
    set("context", options.context);
    set("publishContext", options.publish_context);
    set("attach", options.attach);
    set("secrets", options.secrets_path);
    set("controllerSecrets", options.controller_secrets_path);
    if (options.access_mode) entry["accessMode"] = NameOf(*options.access_mode);
    list.push_back(std::move(entry));
  }
  return fmt::format("{{\"mounts\": {}}}", list.dump(2));
}

std::string SavedOnWindows(std::string_view text) {
  return "\xEF\xBB\xBF" + ReplaceAll(text, "\n", "\r\n");
}

}  // namespace csi_shim::test
