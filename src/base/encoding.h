#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace csi_shim {

// 64 lower-case hex digits.
std::string Sha256Hex(std::string_view bytes);

// The standard alphabet, padded.
std::string Base64(std::string_view bytes);
// White space is skipped.
std::optional<std::string> DecodeBase64(std::string_view text);

// Leaves letters, digits and "-._~", and turns every other byte into %XX.
std::string PercentEncoded(std::string_view text);

}  // namespace csi_shim
