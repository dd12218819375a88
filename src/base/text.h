// Checking, cutting and safely showing text that came from outside.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace csi_shim {

bool IsUtf8(std::string_view text);

// A file as an editor may have saved it (BOM, UTF-16, CRLF or CR), as UTF-8 with LF line ends.
Result<std::string> DecodeTextFile(std::string_view bytes);

// Safe for a terminal or a log line: control characters and invalid UTF-8 become \n or \x1b.
std::string Printable(std::string_view text);
// Printable, in double quotes, and shortened if it is long. For messages about bad input.
std::string Quoted(std::string_view text);
// One word that a shell reads back as exactly `text`.
std::string ShellQuoted(std::string_view text);
// What stands between the quotes of a JSON string, as Go's encoding/json has it for UTF-8.
std::string JsonEscaped(std::string_view text);

std::string_view Trim(std::string_view text);
std::string ToLower(std::string_view text);
// Keeps empty pieces. The views point into `text`.
std::vector<std::string_view> Split(std::string_view text, char separator);
std::string Join(const std::vector<std::string>& pieces, std::string_view separator);
std::string ReplaceAll(std::string_view text, std::string_view from, std::string_view to);

// The candidate that `word` is most likely a slip for, if any is near.
std::optional<std::string_view> Nearest(std::string_view word,
                                        const std::vector<std::string_view>& candidates);

// True, yes or on, or their opposites, in any case.
std::optional<bool> ParseBoolean(std::string_view text);

// The whole of `text` as a decimal number that fits.
template <typename Integer>
std::optional<Integer> ParseInteger(std::string_view text) {
  Integer value{};
  const auto [end, problem] = std::from_chars(text.begin(), text.end(), value);
  if (problem != std::errc() || end != text.end()) return std::nullopt;
  return value;
}

}  // namespace csi_shim
