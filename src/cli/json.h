// For the .cc files that build the documents of --json.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

namespace csi_shim::cli {

using Json = nlohmann::ordered_json;

// On one line. A path that is not UTF-8 cannot fail it.
inline std::string Dump(const Json& document) {
  return document.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// What is unknown is null.
inline Json OrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace csi_shim::cli
