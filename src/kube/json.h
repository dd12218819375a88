// Reading API objects. What is missing, or of another type, reads as empty, so that no object can
// make these throw. A `path` is keys with dots between them, such as "metadata.name".
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "csi_shim/volume.h"

namespace csi_shim::kube {

using Json = nlohmann::json;

const Json& At(const Json& object, std::string_view path);
const Json& ListAt(const Json& object, std::string_view path);
std::string TextAt(const Json& object, std::string_view path);
bool FlagAt(const Json& object, std::string_view path, bool fallback = false);
std::vector<std::string> TextsAt(const Json& object, std::string_view path);
StringMap MapAt(const Json& object, std::string_view path);

// Null if `text` is not JSON.
Json ParseOrNull(std::string_view text);
// On one line. Text that is not UTF-8 cannot fail it.
std::string Serialize(const Json& object);

}  // namespace csi_shim::kube
