#include "volume_plugin/options.h"

#include <algorithm>

#include "base/text.h"
#include "base/units.h"
#include "library/mounts_file.h"
#include "library/user_input.h"
#include "model/options.h"

namespace csi_shim::plugin {
namespace {

using NodeKind = DocumentNode::Kind;

bool IsOneOf(std::string_view key, std::initializer_list<std::string_view> keys) {
  return std::ranges::count(keys, key) > 0;
}

bool IsMap(std::string_view key) {
  return IsOneOf(key, {"context", "publishContext", "targetContext", "parameter"});
}

bool IsPath(std::string_view key) {
  return IsOneOf(
      key, {"secrets", "controllerSecrets", "publishSecrets", "endpoint", "controllerEndpoint"});
}

// Those of a declared mount, but for what an engine's volume leaves no choice of.
std::vector<std::string_view> KnownKeys() {
  std::vector<std::string_view> keys = MountKeys();
  std::erase_if(
      keys, [](std::string_view key) { return IsOneOf(key, {"target", "block", "thisBootOnly"}); });
  keys.insert(keys.begin() + 2,
              {"size", "parameter", "from", "fromSnapshot", "protect", "uid", "gid", "whole"});
  return keys;
}

Error UnknownOption(std::string_view option) {
  std::vector<std::string> known;
  for (const std::string_view key : KnownKeys())
    known.push_back(fmt::format("{}{}", key, IsMap(key) ? ".KEY" : ""));
  return Usage("unknown option {}", Quoted(option))
      .WithHint("the options are " + Join(known, ", "));
}

// Podman takes the owner as -o o=uid=1,gid=2, and sends that along with UID=1 and GID=2.
StringMap WithoutPodmansSpellings(const StringMap& options) {
  StringMap plain;
  for (const auto& [key, value] : options) {
    if (key != "o") {
      plain[IsOneOf(key, {"UID", "GID", "SIZE"}) ? ToLower(key) : key] = value;
      continue;
    }
    for (const std::string_view pair : Split(value, ',')) {
      const std::string_view inner = pair.substr(0, pair.find('='));
      if (IsOneOf(inner, {"", "timeout"})) continue;  // That one is for Podman itself.
      plain[IsOneOf(inner, {"uid", "gid", "size"}) ? std::string(inner)
                                                   : fmt::format("o={}", inner)] =
          pair.substr(std::min(inner.size() + 1, pair.size()));
    }
  }
  return plain;
}

// "context.a=1" and "mountFlags=a,b" as a file of mounts would have them.
Result<std::map<std::string, DocumentNode>> AsFields(const StringMap& options) {
  static const std::vector<std::string_view> known = KnownKeys();
  std::map<std::string, DocumentNode> fields;
  for (const auto& [option, value] : options) {
    const std::string key = option.substr(0, option.find('.'));
    if (std::ranges::count(known, key) == 0 || IsMap(key) != (key != option))
      return UnknownOption(option);
    if (IsPath(key) && !value.starts_with('/') && !value.starts_with("unix:///")) {
      return Usage("{} takes an absolute path", key)
          .WithHint("engines show options, so none may hold a secret");
    }
    DocumentNode& field = fields[key];
    field.key = key;
    if (IsMap(key)) {
      field.kind = NodeKind::kMap;
      field.children.push_back(
          {.kind = NodeKind::kText, .key = option.substr(key.size() + 1), .text = value});
    } else if (key == "mountFlags") {
      field.kind = NodeKind::kList;
      for (const std::string_view flag : Split(value, ','))
        field.children.push_back({.kind = NodeKind::kText, .text = std::string(flag)});
    } else {
      field.kind = NodeKind::kText;
      field.text = value;
    }
  }
  return fields;
}

}  // namespace

Result<VolumeSpec> ParseVolumeOptions(const StringMap& options) {
  VolumeSpec spec;

  const auto fields = CSI_TRY(AsFields(WithoutPodmansSpellings(options)));
  for (const auto& [key, field] : fields) {
    if (key == "size") {
      spec.storage.bytes = CSI_TRY(ParseSize(field.text));
    } else if (key == "whole") {
      spec.is_whole = ParseBoolean(field.text);
      if (!spec.is_whole || !(fields.contains("volume") || fields.contains("from") ||
                              fields.contains("fromSnapshot"))) {
        return Usage("whole is true or false, and is for a volume that is adopted or copied");
      }
    } else if (key == "from" || key == "fromSnapshot") {
      (key == "from" ? spec.from : spec.from_snapshot) = field.text;
    } else if (key == "protect") {
      const auto protects = ParseBoolean(field.text.empty() ? "true" : field.text);
      if (!protects) return Usage("protect is true or false");
      spec.storage.protects = *protects;
    } else if (key == "uid") {
      spec.owner.user = CSI_TRY(ParseUserId(field.text));
    } else if (key == "gid") {
      spec.owner.group = CSI_TRY(ParseGroupId(field.text));
    } else if (key == "parameter") {
      for (const DocumentNode& parameter : field.children)
        spec.storage.parameters[parameter.key] = parameter.text;
    } else {
      CSI_TRY(ReadMountKey(field, AbsolutePath(), spec.mount));
    }
  }
  if (spec.Adopts() && (fields.contains("size") || fields.contains("parameter") || spec.IsCopy())) {
    return Usage(
        "size, parameter.KEY, from and fromSnapshot are for a new volume, and volume adopts one "
        "that exists");
  }
  if (!spec.Adopts() && !spec.IsCopy() && spec.mount.request.target_options.read_only) {
    return Usage("a new volume that is readOnly would stay empty")
        .WithHint("add :ro where a container mounts it");
  }
  spec.mount = CSI_TRY(Normalize(spec.mount));
  return spec;
}

}  // namespace csi_shim::plugin
