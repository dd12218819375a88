#include "store/secrets_file.h"

#include <algorithm>
#include <cctype>

#include "base/document.h"
#include "base/text.h"
#include "os/descriptor_io.h"
#include "os/resolve_path.h"
#include "os/system_disk.h"

namespace csi_shim {
namespace {

constexpr std::size_t kLargestSecretsFile = std::size_t{1} << 20U;
constexpr std::string_view kKeyRule = "a key is letters, digits, '-', '_' and '.'";

bool IsSecretKey(std::string_view key) {
  return !key.empty() && std::ranges::all_of(key, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
  });
}

bool IsBlankOrComment(std::string_view line) {
  return Trim(line).empty() || Trim(line).starts_with('#');
}

// The key of a KEY=VALUE line, if it is one.
std::optional<std::string_view> AssignedKey(std::string_view line) {
  const std::size_t equals = line.find('=');
  if (equals == std::string_view::npos) return std::nullopt;
  std::string_view key = Trim(line.substr(0, equals));
  if (key.starts_with("export ") || key.starts_with("export\t")) key = Trim(key.substr(7));
  if (!IsSecretKey(key)) return std::nullopt;
  return key;
}

std::string_view TakeLine(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(text.size(), line.size() + 1));
  return line;
}

// Takes the value after "=" off `text`, with the rest of its last line. Quotes work as in a shell,
// but nothing is expanded.
Result<std::string> TakeValue(std::string_view& text) {
  const std::size_t start = text.find_first_not_of(" \t");
  if (start == std::string_view::npos || (text[start] != '"' && text[start] != '\'')) {
    const std::string_view line = TakeLine(text);
    return std::string(Trim(line.substr(0, std::min(line.find(" #"), line.find("\t#")))));
  }
  const char quote = text[start];
  std::string value;
  for (std::size_t at = start + 1; at < text.size(); ++at) {
    if (text[at] == quote) {
      text.remove_prefix(at + 1);
      if (!IsBlankOrComment(TakeLine(text))) return Usage("text follows the closing quote");
      return value;
    }
    const bool escapes = quote == '"' && text[at] == '\\' && at + 1 < text.size() &&
                         std::string_view("\"\\$`").find(text[at + 1]) != std::string_view::npos;
    if (escapes) ++at;
    value += text[at];
  }
  return Usage("a quote is never closed");
}

Result<StringMap> ParseAssignments(std::string_view text) {
  StringMap values;
  std::ptrdiff_t number = 1;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view start = rest;
    if (const std::string_view line = TakeLine(rest); !IsBlankOrComment(line)) {
      const auto key = AssignedKey(line);
      if (!key) return Usage("line {}: it is not KEY=VALUE, where {}", number, kKeyRule);
      rest = start.substr(line.find('=') + 1);
      auto value = TakeValue(rest);
      if (!value) return value.error().While(fmt::format("line {}", number));
      if (!values.emplace(*key, std::move(*value)).second) {
        return Usage("line {}: it repeats an earlier key", number);
      }
    }
    number += std::ranges::count(start.substr(0, start.size() - rest.size()), '\n');
  }
  return values;
}

Result<StringMap> ParseMap(std::string_view text) {
  const auto document = ParseYamlOrJson(text);
  if (!document) {
    const std::string& message = document.error().message;
    const bool repeats = message.find("duplicate key") != std::string::npos;
    return Usage("{}: {}", message.substr(0, message.find(':')),
                 repeats ? "it repeats an earlier key" : "it is not valid JSON, YAML or KEY=VALUE")
        .WithHint(document.error().hint);
  }
  if (document->kind != DocumentNode::Kind::kMap) {
    return Usage("line {}: it is not KEY=VALUE, nor a JSON or YAML map", document->line);
  }
  StringMap values;
  for (const DocumentNode& entry : document->children) {
    if (!IsSecretKey(entry.key)) return Usage("line {}: {}", entry.line, kKeyRule);
    if (entry.kind != DocumentNode::Kind::kText || !IsUtf8(entry.text)) {
      return Usage("line {}: the value is not text", entry.line).WithHint("put it in quotes");
    }
    values[entry.key] = entry.text;
  }
  return values;
}

Result<Secrets> ReadSecretsDirectory(const AbsolutePath& directory) {
  StringMap values;
  const auto names = CSI_TRY(SystemDisk().List(directory));
  for (const std::string& name : names) {
    if (name.starts_with("..")) continue;  // Kubernetes' own bookkeeping.
    const AbsolutePath file = directory / name;
    auto value = ReadFile(file.str(), kLargestSecretsFile);
    if (!value && value.error().os_error == EISDIR) continue;
    if (!value) return value.error();
    if (!IsSecretKey(name)) return Usage("{}: its name is no key, since {}", file, kKeyRule);
    if (!IsUtf8(*value)) return Usage("{} is not UTF-8 text, which CSI requires", file);
    values[name] = std::move(*value);
  }
  return Secrets(std::move(values));
}

Result<Secrets> ReadSecretsAt(const std::string& path) {
  const auto bytes = ReadFile(path, kLargestSecretsFile);
  if (bytes) return ParseSecrets(*bytes);
  if (bytes.error().os_error != EISDIR) return bytes.error();
  return ReadSecretsDirectory(CSI_TRY(ResolvePath(path)));
}

}  // namespace

Result<Secrets> ParseSecrets(std::string_view bytes) {
  const std::string text = CSI_TRY(DecodeTextFile(bytes));
  const auto lines = Split(text, '\n');
  const auto first = std::ranges::find_if_not(lines, IsBlankOrComment);
  if (first == lines.end()) return Usage("it is empty");
  StringMap values = CSI_TRY(AssignedKey(*first) ? ParseAssignments(text) : ParseMap(text));
  return Secrets(std::move(values));
}

Result<Secrets> ReadSecrets(const std::string& path) {
  auto secrets = ReadSecretsAt(path);
  if (secrets) return secrets;
  return secrets.error()
      .While(fmt::format("reading the secrets in {}", path))
      .As(ErrorCode::kUsage);
}

}  // namespace csi_shim
