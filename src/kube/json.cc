#include "kube/json.h"

#include <nlohmann/json.hpp>

#include "base/text.h"

namespace csi_shim::kube {
namespace {

// The library parses any depth, but copies, compares and writes by recursion.
bool IsNestedTooDeeply(std::string_view text) {
  constexpr std::ptrdiff_t kDeepest = 200;
  std::ptrdiff_t depth = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size() && depth <= kDeepest; ++at) {
    const char letter = text[at];
    if (letter == '\\') ++at;
    if (letter == '"') in_string = !in_string;
    if (in_string) continue;
    if (letter == '[' || letter == '{') ++depth;
    if (letter == ']' || letter == '}') --depth;
  }
  return depth > kDeepest;
}

}  // namespace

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
  if (IsNestedTooDeeply(text)) return {};
  Json parsed = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (parsed.is_discarded()) return {};
  return parsed;
}

std::string Serialize(const Json& object) {
  return object.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace csi_shim::kube
