#include "model/redaction.h"

#include <algorithm>
#include <cctype>

#include "base/encoding.h"
#include "base/text.h"

namespace csi_shim {
namespace {

// Anything shorter turns up by chance inside other words.
constexpr std::size_t kDistinctiveLength = 6;
constexpr char kMaskMark = '\x1A';

bool IsWordAt(std::string_view text, std::size_t start, std::size_t end) {
  const auto is_letter = [&](std::size_t at) {
    return at < text.size() && std::isalnum(static_cast<unsigned char>(text[at])) != 0;
  };
  return !is_letter(start - 1) && !is_letter(end);
}

std::string MaskOf(std::string_view key) { return fmt::format("{0}secret:{1}{0}", kMaskMark, key); }

}  // namespace

void Redactor::Add(std::string_view value, bool is_secret) {
  const std::string go_quoted =
      ReplaceAll(ReplaceAll(ReplaceAll(value, "\\", "\\\\"), "\"", "\\\""), "\n", "\\n");
  for (std::string spelling : {std::string(value), std::string(Trim(value)), go_quoted,
                               JsonEscaped(value), PercentEncoded(value), Base64(value)}) {
    if (!spelling.empty()) needles_.push_back({std::move(spelling), is_secret});
  }
}

void Redactor::AddSecrets(const Secrets& secrets) {
  for (const auto& [key, value] : secrets.Reveal()) {
    Add(value, true);
    // A key file may be quoted a line at a time.
    for (const std::string_view line : Split(value, '\n')) {
      if (line.size() >= kDistinctiveLength && line != value) Add(line, true);
    }
  }
}

void Redactor::AddMountFlags(const std::vector<std::string>& flags) {
  for (const std::string& list : flags) {
    for (const std::string_view flag : Split(list, ',')) {
      Add(flag, false);
      const std::string_view value = flag.substr(flag.find('=') + 1);
      if (value.size() >= kDistinctiveLength) Add(value, false);
    }
  }
}

void Redactor::AddContext(const StringMap& context) {
  for (const auto& [key, value] : context) {
    // A device's name is no credential, and a message about the device is useless without it.
    if (value.size() >= kDistinctiveLength && !value.starts_with("/dev/")) Add(value, false);
  }
}

std::string Redactor::Redact(std::string_view text, std::string_view harmless) const {
  // Mark first and replace after, so that overlapping values leave no piece of either.
  std::vector<bool> hidden(text.size());
  for (const auto& [needle, is_secret] : needles_) {
    if (!is_secret && needle == harmless) continue;
    for (auto at = text.find(needle); at != std::string::npos; at = text.find(needle, at + 1)) {
      const std::size_t end = at + needle.size();
      if (needle.size() < kDistinctiveLength && !IsWordAt(text, at, end)) continue;
      for (std::size_t i = at; i < end; ++i) hidden[i] = true;
    }
  }
  std::string redacted;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (!hidden[i]) {
      redacted += text[i];
    } else if (i == 0 || !hidden[i - 1]) {
      redacted += "[redacted]";
    }
  }
  return redacted;
}

StringMap MaskSecrets(StringMap context, const Secrets& secrets) {
  std::vector<std::pair<std::string, std::string>> longest_first(secrets.Reveal().begin(),
                                                                 secrets.Reveal().end());
  std::ranges::stable_sort(longest_first, std::greater(),
                           [](const auto& secret) { return secret.second.size(); });
  for (auto& [name, text] : context) {
    std::string masked;
    for (std::string_view rest = text; !rest.empty();) {
      const auto found = std::ranges::find_if(longest_first, [&](const auto& secret) {
        return secret.second.size() >= kDistinctiveLength && rest.starts_with(secret.second);
      });
      const bool is_secret = found != longest_first.end();
      masked += is_secret ? MaskOf(found->first) : std::string(1, rest.front());
      rest.remove_prefix(is_secret ? found->second.size() : 1);
    }
    text = std::move(masked);
  }
  return context;
}

bool HasMaskedSecrets(const StringMap& context) {
  const std::string opening = fmt::format("{}secret:", kMaskMark);
  return std::ranges::any_of(
      context, [&](const auto& entry) { return entry.second.find(opening) != std::string::npos; });
}

Result<StringMap> UnmaskSecrets(StringMap context, const Secrets& secrets) {
  for (auto& [name, text] : context) {
    for (const auto& [key, value] : secrets.Reveal()) text = ReplaceAll(text, MaskOf(key), value);
  }
  if (HasMaskedSecrets(context)) {
    return Usage("the driver's context for this volume repeats a secret that is no longer given");
  }
  return context;
}

}  // namespace csi_shim
