#include "kube/json.h"

#include <nlohmann/json.hpp>

#include "base/text.h"

namespace csi_shim::kube {

const Json& At(const Json& object, std::string_view path) {
  static const Json missing;
  const Json* place = &object;
  for (const std::string_view key : Split(path, '.')) {
    const auto found = place->find(key);
    if (found == place->end()) return missing;
    place = &*found;
  }
  return *place;
}

const Json& ListAt(const Json& object, std::string_view path) {
  static const Json empty = Json::array();
  const Json& value = At(object, path);
  return value.is_array() ? value : empty;
}

std::string TextAt(const Json& object, std::string_view path) {
  const Json& value = At(object, path);
  return value.is_string() ? value.get<std::string>() : "";
}

bool FlagAt(const Json& object, std::string_view path, bool fallback) {
  const Json& value = At(object, path);
  return value.is_boolean() ? value.get<bool>() : fallback;
}

std::vector<std::string> TextsAt(const Json& object, std::string_view path) {
  std::vector<std::string> texts;
  for (const Json& value : ListAt(object, path)) {
    if (value.is_string()) texts.push_back(value.get<std::string>());
  }
  return texts;
}

StringMap MapAt(const Json& object, std::string_view path) {
  StringMap map;
  const Json& values = At(object, path);
  if (!values.is_object()) return map;
  for (auto entry = values.begin(); entry != values.end(); ++entry) {
    if (entry->is_string()) map[entry.key()] = entry->get<std::string>();
  }
  return map;
}

Json ParseOrNull(std::string_view text) {
  Json parsed = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (parsed.is_discarded()) return {};
  return parsed;
}

std::string Serialize(const Json& object) {
  return object.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace csi_shim::kube
