#include "base/text.h"

#include <iconv.h>
#include <utf8.h>

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>
#include <numeric>

namespace csi_shim {
namespace {

struct Character {
  char32_t code = 0;
  std::size_t length = 0;  // Zero when the bytes are not UTF-8.
};

Character FirstCharacter(std::string_view text) {
  const std::string_view head = text.substr(0, 4);
  const auto* next = head.begin();
  if (utf8::find_invalid(head.begin(), head.end()) == next) return {};
  const char32_t code = utf8::unchecked::next(next);
  return {code, static_cast<std::size_t>(next - head.begin())};
}

// C0 and C1 controls, line separators, and the marks that reorder text on a screen.
bool DisturbsDisplay(char32_t code) {
  return code < 0x20 || (code >= 0x7F && code <= 0x9F) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

Result<std::string> FromUtf16(std::string bytes, const char* encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  std::string text(bytes.size() * 2, '\0');
  char* in = bytes.data();
  char* out = text.data();
  std::size_t in_left = bytes.size();
  std::size_t out_left = text.size();
  const bool converted = iconv(converter, &in, &in_left, &out, &out_left) == 0;
  iconv_close(converter);
  if (!converted) return Usage("it starts as UTF-16 but is damaged");
  text.resize(text.size() - out_left);
  return text;
}

std::size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replace = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replace, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

bool IsUtf8(std::string_view text) { return utf8::is_valid(text.begin(), text.end()); }

Result<std::string> DecodeTextFile(std::string_view bytes) {
  std::string text(bytes);
  if (bytes.starts_with("\xFF\xFE")) text = CSI_TRY(FromUtf16(text, "UTF-16LE"));
  if (bytes.starts_with("\xFE\xFF")) text = CSI_TRY(FromUtf16(text, "UTF-16BE"));
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string_view unmarked = text;
  while (unmarked.starts_with(kByteOrderMark)) unmarked.remove_prefix(kByteOrderMark.size());
  text = ReplaceAll(ReplaceAll(unmarked, "\r\n", "\n"), "\r", "\n");
  std::size_t number = 0;
  for (const std::string_view line : Split(text, '\n')) {
    ++number;
    if (line.find('\0') != std::string_view::npos) {
      return Usage("line {} holds NUL bytes", number)
          .WithHint("if it is UTF-16 with no BOM, save it as UTF-8");
    }
    if (!IsUtf8(line)) return Usage("line {} is not UTF-8", number).WithHint("save it as UTF-8");
  }
  return text;
}

std::string Printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const Character next = FirstCharacter(text);
    const std::string_view bytes = text.substr(0, std::max<std::size_t>(next.length, 1));
    if (bytes == "\n") {
      shown += "\\n";
    } else if (next.length == 0 || DisturbsDisplay(next.code)) {
      for (const unsigned char byte : bytes) shown += fmt::format("\\x{:02x}", byte);
    } else {
      shown += bytes;
    }
    text.remove_prefix(bytes.size());
  }
  return shown;
}

std::string Quoted(std::string_view text) {
  constexpr std::size_t kLongest = 120;
  return fmt::format("\"{}{}\"", Printable(text.substr(0, kLongest)),
                     text.size() > kLongest ? "..." : "");
}

std::string ShellQuoted(std::string_view text) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_-./:@%+=,").find(static_cast<char>(letter)) != std::string::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  if (Printable(text) == text) return fmt::format("'{}'", ReplaceAll(text, "'", R"('\'')"));
  return fmt::format("$'{}'", Printable(ReplaceAll(ReplaceAll(text, "\\", "\\\\"), "'", "\\'")));
}

std::string JsonEscaped(std::string_view text) {
  std::string escaped =
      nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  for (const auto& [character, code] :
       {std::pair("<", 0x3c), {">", 0x3e}, {"&", 0x26}, {"\u2028", 0x2028}, {"\u2029", 0x2029}}) {
    escaped = ReplaceAll(escaped, character, fmt::format("\\u{:04x}", code));
  }
  return escaped.substr(1, escaped.size() - 2);
}

std::optional<bool> ParseBoolean(std::string_view text) {
  const std::string word = ToLower(text);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return std::nullopt;
}

std::string_view Trim(std::string_view text) {
  const auto is_space = [](char letter) {
    return letter == ' ' || letter == '\t' || letter == '\r' || letter == '\n';
  };
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  return text;
}

std::string ToLower(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::vector<std::string_view> Split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (std::size_t end = 0; (end = text.find(separator)) != std::string_view::npos;) {
    pieces.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  pieces.push_back(text);
  return pieces;
}

std::string Join(const std::vector<std::string>& pieces, std::string_view separator) {
  std::string joined;
  for (const std::string& piece : pieces) {
    if (&piece != &pieces.front()) joined += separator;
    joined += piece;
  }
  return joined;
}

std::string ReplaceAll(std::string_view text, std::string_view from, std::string_view to) {
  std::string replaced;
  for (std::size_t at = 0; !from.empty() && (at = text.find(from)) != std::string_view::npos;) {
    replaced.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return replaced.append(text);
}

std::optional<std::string_view> Nearest(std::string_view word,
                                        const std::vector<std::string_view>& candidates) {
  constexpr std::size_t kLongestWord = 64;
  if (word.size() > kLongestWord) return std::nullopt;
  std::optional<std::string_view> nearest;
  std::size_t least = std::max<std::size_t>(word.size() / 2, 2) + 1;
  for (const std::string_view candidate : candidates) {
    const std::size_t distance = EditDistance(ToLower(word), ToLower(candidate));
    if (distance < least) {
      least = distance;
      nearest = candidate;
    }
  }
  return nearest;
}

}  // namespace csi_shim
