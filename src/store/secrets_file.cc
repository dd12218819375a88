#include "store/secrets_file.h"

#include <glib.h>
#include <sys/stat.h>

#include <algorithm>
#include <cctype>

#include "base/document.h"
#include "base/encoding.h"
#include "base/log.h"
#include "base/text.h"
#include "base/unquoted_text.h"
#include "os/descriptor_io.h"
#include "os/reachable.h"
#include "os/resolve_path.h"
#include "os/system_disk.h"
#include "store/manifest_file.h"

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

// The word of a shell with which `text` starts. After `export` all of that syntax holds. Otherwise
// only quotes and escapes may follow each other.
std::string FirstWord(std::string_view text, bool is_exported) {
  const auto compile = [](std::string_view more) {
    const std::string word = fmt::format(R"((?:'[^']*+'|"(?:[^"\\]++|\\.)*+"|\\.{})*+)", more);
    return g_regex_new(
        word.c_str(),
        static_cast<GRegexCompileFlags>(G_REGEX_RAW | G_REGEX_ANCHORED | G_REGEX_NEWLINE_LF), {},
        nullptr);
  };
  static const GRegex* const quoted = compile("");
  static const GRegex* const exported = compile(R"(|[^ \t\n'"\\;&|<>()`]++)");
  g_autoptr(GMatchInfo) match = nullptr;
  int end = 0;
  if (g_regex_match_full(is_exported ? exported : quoted, text.data(),
                         static_cast<gssize>(text.size()), 0, {}, &match, nullptr) != 0)
    g_match_info_fetch_pos(match, 0, nullptr, &end);
  return std::string(text.substr(0, end));
}

// Takes the value after "=" off `text`, with the rest of its last line.
Result<std::string> TakeValue(std::string_view& text, bool is_exported) {
  std::string_view rest = text;
  const std::string_view line = TakeLine(rest);
  const std::string_view plain = Trim(line.substr(0, std::min(line.find(" #"), line.find("\t#"))));
  if (plain.empty() || (!is_exported && !plain.starts_with('"') && !plain.starts_with('\''))) {
    CSI_TRY(CheckUnquoted(plain));
    text = rest;
    return std::string(plain);
  }
  text.remove_prefix(text.find_first_not_of(" \t"));
  const std::string word = FirstWord(text, is_exported);
  CSI_TRY(CheckUnquoted(word.substr(0, word.find_first_of("'\""))));
  CSI_TRY(CheckUnquoted(word.substr(word.find_last_of("'\"") + 1)));
  text.remove_prefix(word.size());
  const std::string_view after = TakeLine(text);
  const g_autofree char* value = g_shell_unquote(word.c_str(), nullptr);
  if (value != nullptr && IsBlankOrComment(after)) return std::string(value);
  return Usage("{}", after.find_first_of(R"('"\)") == 0
                         ? "a quote is never closed, or a backslash joins two lines"
                     : after.find_first_of(";&|<>()`") == 0
                         ? "a shell would take one of ;&|<>()` in it for its own"
                         : "text follows the value")
      .WithHint("write one KEY=VALUE a line, with the whole value in single quotes");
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
      // To a shell "export a= b=2" sets two keys. "export a = b" can mean only one thing.
      const std::string_view before = line.substr(0, line.find('='));
      const bool is_exported = Trim(before) != *key;
      if (is_exported && before.ends_with(*key) && rest.starts_with(' ') &&
          !IsBlankOrComment(line.substr(before.size() + 1))) {
        return Usage("line {}: a shell would take the space after = for an empty value", number);
      }
      auto value = TakeValue(rest, is_exported);
      if (!value) return value.error().While(fmt::format("line {}", number));
      if (!values.emplace(*key, std::move(*value)).second) {
        return Usage("line {}: it repeats an earlier key", number);
      }
    }
    number += std::ranges::count(start.substr(0, start.size() - rest.size()), '\n');
  }
  return values;
}

Result<void> AddEntries(const DocumentNode* map, bool is_base64, StringMap& values) {
  if (map == nullptr || map->kind == DocumentNode::Kind::kNull) return {};
  if (map->kind != DocumentNode::Kind::kMap)
    return Usage("line {}: it is not KEY=VALUE, nor a JSON or YAML map", map->line);
  for (const DocumentNode& entry : map->children) {
    if (!IsSecretKey(entry.key)) return Usage("line {}: {}", entry.line, kKeyRule);
    if (entry.kind == DocumentNode::Kind::kMap) {
      return Usage("line {}: the value is a map", entry.line)
          .WithHint("put it in quotes; or, for a Kubernetes manifest, write kind: Secret");
    }
    if (entry.kind != DocumentNode::Kind::kText)
      return Usage("line {}: the value is not text", entry.line).WithHint("put it in quotes");
    const auto value = is_base64 ? DecodeBase64(entry.text) : entry.text;
    if (!value || !IsUtf8(*value)) {
      return Usage("line {}: the value is not UTF-8 text in base64", entry.line)
          .WithHint("plain text goes under stringData");
    }
    values[entry.key] = *value;
  }
  return {};
}

// No map of plain secrets has a map in it, so none can pass for a manifest.
bool IsSecretManifest(const DocumentNode& document) {
  const DocumentNode* kind = document.Find("kind");
  return kind != nullptr && kind->text == "Secret" &&
         std::ranges::count(document.children, DocumentNode::Kind::kMap, &DocumentNode::kind) > 0;
}

Result<StringMap> ValuesOfSecret(const DocumentNode& secret) {
  StringMap values;
  CSI_TRY(AddEntries(secret.Find("data"), /*is_base64=*/true, values));
  CSI_TRY(AddEntries(secret.Find("stringData"), /*is_base64=*/false, values));
  if (values.empty())
    return Usage("line {}: the Secret has neither data nor stringData", secret.line);
  return values;
}

Result<StringMap> ParseMap(std::string_view text) {
  const DocumentNode document = CSI_TRY(ParseYamlOrJson(text));
  if (document.kind == DocumentNode::Kind::kNull) return Usage("it is empty");
  if (IsSecretManifest(document)) return ValuesOfSecret(document);
  StringMap values;
  CSI_TRY(AddEntries(&document, /*is_base64=*/false, values));
  return values;
}

Result<Secrets> ReadSecretOfManifest(const std::string& file, std::string_view reference) {
  const std::vector<DocumentNode> objects =
      CSI_TRY(ParseManifest(CSI_TRY(ReadFile(file, kLargestManifest))));
  const DocumentNode* secret = CSI_TRY(FindSecret(objects, reference));
  if (secret == nullptr) return Usage("it has no such Secret");
  return Secrets(CSI_TRY(ValuesOfSecret(*secret)));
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
  if (values.empty())
    Log(LogLevel::kWarning, "the directory of secrets {} has none in it", directory);
  return Secrets(std::move(values));
}

Result<Secrets> ReadSecretsAt(const std::string& path) {
  const auto bytes = ReadFile(path, kLargestSecretsFile);
  if (bytes) return ParseSecrets(*bytes);
  if (const std::size_t mark = path.rfind('#');
      bytes.error().os_error == ENOENT && mark != std::string::npos)
    return ReadSecretOfManifest(path.substr(0, mark), path.substr(mark + 1));
  if (bytes.error().os_error != EISDIR) return bytes.error();
  return ReadSecretsDirectory(CSI_TRY(ResolvePath(path)));
}

}  // namespace

Result<Secrets> ParseSecrets(std::string_view bytes) {
  const std::string text = CSI_TRY(DecodeTextFile(bytes));
  const auto lines = Split(text, '\n');
  const auto first = std::ranges::find_if_not(lines, IsBlankOrComment);
  if (first == lines.end()) return Usage("it is empty");
  if (Trim(*first).starts_with('[') && Trim(*first).ends_with(']')) {
    return Usage("line {}: it is a list, or the section of an INI file", first - lines.begin() + 1)
        .WithHint("keep only the KEY=VALUE lines of one section");
  }
  StringMap values = CSI_TRY(AssignedKey(*first) ? ParseAssignments(text) : ParseMap(text));
  return Secrets(std::move(values));
}

Result<std::map<std::string, Secrets>> ReadSecretsByMethod(const std::string& path) {
  constexpr std::string_view kSuffix = "Secret";
  std::map<std::string, Secrets> by_method;
  // A pipe can be read only once, and ReadSecrets must get it.
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return by_method;
  const auto bytes = ReadFile(path, kLargestSecretsFile);
  const auto document = bytes ? ParseYamlOrJson(*bytes) : bytes.error();
  if (!document) return by_method;
  for (const DocumentNode& call : document->children) {
    if (!call.key.ends_with(kSuffix) || call.kind == DocumentNode::Kind::kText) continue;
    StringMap values;
    if (const auto added = AddEntries(&call, /*is_base64=*/false, values); !added)
      return added.error().While(fmt::format("reading the secrets in {}", path));
    const std::string method = call.key.substr(0, call.key.size() - kSuffix.size());
    by_method[ReplaceAll(method, "ControllerValidate", "Validate")] = Secrets(std::move(values));
  }
  return by_method;
}

Result<Secrets> ReadSecrets(const std::string& path) {
  if (const auto absolute = AbsolutePath::Parse(path)) CSI_TRY(CheckReachable(*absolute));
  auto secrets = ReadSecretsAt(path);
  if (secrets) return secrets;
  return secrets.error()
      .While(fmt::format("reading the secrets in {}", path))
      .As(ErrorCode::kUsage);
}

}  // namespace csi_shim
