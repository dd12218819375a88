#include "model/options.h"

#include <fmt/format.h>
#include <grp.h>
#include <pwd.h>

#include <algorithm>

#include "base/text.h"
#include "model/owner.h"

namespace csi_shim {
namespace {

struct ModeName {
  std::string_view name;
  AccessMode mode;
};

// The first name of a mode is the one that we print and store.
constexpr auto kModeNames = std::to_array<ModeName>({
    {"SINGLE_NODE_WRITER", AccessMode::kSingleNodeWriter},
    {"SINGLE_NODE_READER_ONLY", AccessMode::kSingleNodeReaderOnly},
    {"MULTI_NODE_READER_ONLY", AccessMode::kMultiNodeReaderOnly},
    {"MULTI_NODE_SINGLE_WRITER", AccessMode::kMultiNodeSingleWriter},
    {"MULTI_NODE_MULTI_WRITER", AccessMode::kMultiNodeMultiWriter},
    {"SINGLE_NODE_SINGLE_WRITER", AccessMode::kSingleNodeSingleWriter},
    {"SINGLE_NODE_MULTI_WRITER", AccessMode::kSingleNodeMultiWriter},
    {"ReadWriteOnce", AccessMode::kReadWriteOnce},
    {"ReadWriteOncePod", AccessMode::kReadWriteOncePod},
    {"ReadOnlyMany", AccessMode::kMultiNodeReaderOnly},
    {"ReadWriteMany", AccessMode::kMultiNodeMultiWriter},
    {"RWO", AccessMode::kReadWriteOnce},
    {"RWOP", AccessMode::kReadWriteOncePod},
    {"ROX", AccessMode::kMultiNodeReaderOnly},
    {"RWX", AccessMode::kMultiNodeMultiWriter},
});

// Flags and context values can be credentials, so no message shows them.
Result<void> CheckValue(std::string_view noun, const std::string& text) {
  constexpr std::size_t kLongest = 65536;
  if (!IsUtf8(text) || text.find('\0') != std::string_view::npos) {
    return Usage("{} is not UTF-8 text", noun);
  }
  if (text.size() > kLongest) return Usage("{} is over 64 KiB", noun);
  return {};
}

Result<void> CheckValue(std::string_view noun, const std::vector<std::string>& list) {
  return CheckValue(noun, Join(list, ","));
}

Result<void> CheckValue(std::string_view noun, const StringMap& map) {
  std::string all;
  for (const auto& [key, value] : map) {
    if (key.empty()) return Usage("{} has an empty key", noun);
    all.append(key).append("=").append(value).append(",");
  }
  return CheckValue(noun, all);
}

Result<void> CheckValue(std::string_view noun, AccessMode mode) {
  if (NameOf(mode).empty()) return Usage("{} is none that we know", noun);
  return {};
}

// Takes a flag's bool too, which always passes.
Result<void> CheckValue(std::string_view /*noun*/, std::uint32_t group) {
  if (group == UINT32_MAX) return Usage("{} is not a group id", group);
  return {};
}

Result<void> CheckBlockIsBare(const VolumeOptions& options) {
  const bool has_flags = options.mount_flags && !Join(*options.mount_flags, ",").empty();
  if (options.block == true &&
      (!options.fs_type.value_or("").empty() || has_flags || options.fs_group)) {
    return Usage("a raw block volume has no filesystem type, mount flags or group");
  }
  return {};
}

// Compares one option's earlier value with what is asked. Each gives how they conflict, if they do,
// without a value that could be a credential.
struct ConflictFinder {
  using Detail = std::optional<std::string>;

  bool default_binds;
  bool driver_has_multi_writer;

  template <typename T>
  Detail operator()(const std::optional<T>& earlier, const T& asked) const {
    if ((!earlier && !default_binds) || asked == earlier.value_or(T())) return std::nullopt;
    if constexpr (std::is_same_v<T, bool>) {
      return asked ? "it is a filesystem" : "it is a raw block volume";
    } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
      return "it had other flags";
    } else {
      if (!earlier) return "it was left to the driver";
      return "it was " + Quoted(fmt::to_string(*earlier));
    }
  }

  Detail operator()(const std::optional<AccessMode>& earlier, AccessMode asked) const {
    if ((!earlier && !default_binds) ||
        ToCsiMode(asked, driver_has_multi_writer) == ToCsiMode(earlier, driver_has_multi_writer)) {
      return std::nullopt;
    }
    return fmt::format("it was {}", NameOf(earlier.value_or(AccessMode::kReadWriteOnce)));
  }

  Detail operator()(const std::optional<StringMap>& earlier, const StringMap& asked) const {
    for (const auto& [key, value] : asked) {
      if (!earlier || !earlier->contains(key)) {
        if (default_binds) return "it had no key " + Quoted(key);
      } else if (earlier->at(key) != value) {
        return "it had another value for " + Quoted(key);
      }
    }
    return std::nullopt;
  }
};

template <typename T>
Result<void> InheritOne(const VolumeOption& option, const std::optional<T>& earlier,
                        std::optional<T>& asked, Commitment commitment, bool multi_writer) {
  if (!asked) {
    asked = earlier;
    return {};
  }
  const ConflictFinder find_conflict = {commitment >= option.default_binds, multi_writer};
  if (const auto detail = find_conflict(earlier, *asked);
      detail && commitment >= option.value_binds) {
    return Refused("{} conflicts with an earlier request: {}", option.noun, *detail)
        .WithHint("give the volume back first, or inherit the option by leaving it out",
                  {.option = std::string(option.key)});
  }
  if constexpr (std::is_same_v<T, StringMap>) asked->merge(earlier.value_or(StringMap()));
  return {};
}

template <typename Entry>
Result<std::uint32_t> ParseId(std::string_view text, std::string_view noun,
                              int (*look_up)(const char*, Entry*, char*, std::size_t, Entry**),
                              std::uint32_t Entry::* id) {
  if (const auto number = ParseInteger<std::uint32_t>(text); number && *number != UINT32_MAX)
    return *number;
  Entry entry = {};
  Entry* found = nullptr;
  std::vector<char> buffer(std::size_t{1} << 20U);
  if (text.find('\0') == text.npos)
    look_up(std::string(text).c_str(), &entry, buffer.data(), buffer.size(), &found);
  if (found != nullptr) return entry.*id;
  return Usage("{0} is neither a numeric {1} id nor a {1} of this host", Quoted(text), noun);
}

}  // namespace

Result<AccessMode> ParseAccessMode(std::string_view text) {
  const auto plain = [](std::string_view name) {
    return ToLower(ReplaceAll(ReplaceAll(name, "_", ""), "-", ""));
  };
  for (const auto& [name, mode] : kModeNames) {
    if (plain(name) == plain(text)) return mode;
  }
  return Usage("{} is not an access mode", Quoted(text))
      .WithHint(
          "use ReadWriteOnce, ReadWriteOncePod, ReadOnlyMany, ReadWriteMany, or a CSI mode "
          "such as SINGLE_NODE_WRITER");
}

std::string_view NameOf(AccessMode mode) {
  const auto* found = std::ranges::find(kModeNames, mode, &ModeName::mode);
  return found == kModeNames.end() ? "" : found->name;
}

AccessMode ToCsiMode(std::optional<AccessMode> mode, bool driver_has_multi_writer) {
  const AccessMode given = mode.value_or(AccessMode::kReadWriteOnce);
  if (given != AccessMode::kReadWriteOnce && given != AccessMode::kReadWriteOncePod) return given;
  if (!driver_has_multi_writer) return AccessMode::kSingleNodeWriter;
  return given == AccessMode::kReadWriteOnce ? AccessMode::kSingleNodeMultiWriter
                                             : AccessMode::kSingleNodeSingleWriter;
}

Result<std::uint32_t> ParseGroupId(std::string_view text) {
  return ParseId(text, "group", getgrnam_r, &group::gr_gid);
}

Result<std::uint32_t> ParseUserId(std::string_view text) {
  return ParseId(text, "user", getpwnam_r, &passwd::pw_uid);
}

Result<void> ParseOption(std::string_view text, std::optional<std::string>& value) {
  value = text;
  return {};
}

Result<void> ParseOption(std::string_view text, std::optional<AccessMode>& value) {
  value = CSI_TRY(ParseAccessMode(text));
  return {};
}

Result<void> ParseOption(std::string_view text, std::optional<std::uint32_t>& value) {
  value = CSI_TRY(ParseGroupId(text));
  return {};
}

Result<void> CheckOptions(const VolumeOptions& options) {
  CSI_TRY(CheckBlockIsBare(options));
  return ForEachOption(options, [](const VolumeOption& option, const auto& value) {
    return value ? CheckValue(option.noun, *value) : Result<void>();
  });
}

Result<void> CheckOptions(const TargetOptions& options) {
  CSI_TRY(CheckValue("the path of the secrets", options.publish_secrets_path.value_or("")));
  return CheckValue("the target's context", options.context);
}

Result<void> CheckOwnerText(std::string_view owner) {
  constexpr std::size_t kLongest = 253;
  if (!owner.empty() && owner.size() <= kLongest && Printable(owner) == owner) return {};
  return Usage("{} is no owner's name, which is 1 to {} printable characters", Quoted(owner),
               kLongest);
}

Result<void> CheckManualOwner(std::string_view owner) {
  if (IsManual(owner)) return CheckOwnerText(owner);
  return Usage("the owner {} would be one of the daemon's", Quoted(owner))
      .WithHint("start its name with manual/");
}

Result<VolumeOptions> Inherit(const VolumeOptions& earlier, Commitment commitment,
                              const VolumeOptions& asked, bool driver_has_multi_writer) {
  // Either of these two options settles the other.
  VolumeOptions implied = earlier;
  if (earlier.fs_type && asked.block) implied.block = false;
  if (earlier.block == true && asked.fs_type) implied.fs_type = "";
  VolumeOptions merged = asked;
  for (const VolumeOption& option : kVolumeOptions) {
    const auto inherit = [&](auto member) {
      return InheritOne(option, implied.*member, merged.*member, commitment,
                        driver_has_multi_writer);
    };
    CSI_TRY(std::visit(inherit, option.member));
  }
  CSI_TRY(CheckBlockIsBare(merged));
  return merged;
}

Result<void> CheckSameTarget(const TargetOptions& earlier, const TargetOptions& asked) {
  const auto conflict = [](std::string_view detail) {
    return Refused("it conflicts with an earlier request for this target, which {}", detail);
  };
  if (earlier.read_only != asked.read_only) {
    return conflict(earlier.read_only ? "was read-only" : "was writable")
        .WithHint("unmount the target first, or ask for the same", {.option = "readOnly"});
  }
  if (asked.context.empty() || asked.context == earlier.context) return {};
  return conflict("had another target context").WithHint("unmount the target first");
}

std::string SecretsPathFor(const VolumeOptions& options, SecretsUse use) {
  if (use == SecretsUse::kController && options.controller_secrets_path) {
    return *options.controller_secrets_path;
  }
  return options.secrets_path.value_or("");
}

}  // namespace csi_shim
