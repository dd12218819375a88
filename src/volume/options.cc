#include "volume/options.h"

#include <algorithm>
#include <array>

#include "base/text.h"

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
Result<void> CheckText(std::string_view what, std::string_view text) {
  constexpr std::size_t kLongest = 65536;
  if (!IsUtf8(text) || text.find('\0') != std::string_view::npos) {
    return Usage("{} is not UTF-8 text", what);
  }
  if (text.size() > kLongest) return Usage("{} is over 64 KiB", what);
  return {};
}

Result<void> CheckContext(std::string_view what, const StringMap& context) {
  std::string all;
  for (const auto& [key, value] : context) {
    if (key.empty()) return Usage("{} has an empty key", what);
    all.append(key).append("=").append(value).append(",");
  }
  return CheckText(what, all);
}

Error Conflict(std::string_view option, std::string_view detail) {
  return Refused("{} conflicts with an earlier request: {}", option, detail)
      .WithHint("leave the option out to inherit it, or give the volume back first");
}

// Whether `asked` goes against `earlier`, which counts as `fallback` when unset and `binds_unset`.
template <typename T>
bool Differs(const std::optional<T>& earlier, const std::optional<T>& asked, bool binds_unset,
             const T& fallback = T()) {
  return asked && (earlier || binds_unset) && *asked != earlier.value_or(fallback);
}

Result<std::optional<StringMap>> InheritContext(std::string_view option,
                                                const std::optional<StringMap>& earlier,
                                                const std::optional<StringMap>& asked,
                                                bool may_add) {
  if (!asked) return earlier;
  StringMap merged = earlier.value_or(StringMap());
  for (const auto& [key, value] : *asked) {
    const auto [entry, added] = merged.emplace(key, value);
    if (added && !may_add) return Conflict(option, fmt::format("it had no key {}", Quoted(key)));
    if (entry->second != value) {
      return Conflict(option, fmt::format("it had another value for {}", Quoted(key)));
    }
  }
  return merged;
}

Result<void> CheckForConflicts(const VolumeOptions& earlier, Commitment commitment,
                               const VolumeOptions& asked, bool multi_writer) {
  const bool staged = commitment == Commitment::kStaged;
  const bool was_block = earlier.block.value_or(false);
  if (Differs(earlier.block, asked.block, staged || earlier.fs_type)) {
    return Conflict("--block", was_block ? "it is a raw block volume" : "it is a filesystem");
  }
  if (Differs(earlier.fs_type, asked.fs_type, staged || was_block)) {
    return Conflict("--fs-type", was_block         ? "it is a raw block volume"
                                 : earlier.fs_type ? "it was " + Quoted(*earlier.fs_type)
                                                   : "it was left to the driver");
  }
  if (commitment == Commitment::kCreated) return {};
  if (Differs(earlier.mount_flags, asked.mount_flags, staged)) {
    return Conflict("--mount-flag", "it had other flags");
  }
  if (asked.access_mode && (earlier.access_mode || staged) &&
      ToCsiMode(asked.access_mode, multi_writer) != ToCsiMode(earlier.access_mode, multi_writer)) {
    const AccessMode mode = earlier.access_mode.value_or(AccessMode::kReadWriteOnce);
    return Conflict("--access-mode", fmt::format("it was {}", NameOf(mode)));
  }
  if (Differs(earlier.fs_group, asked.fs_group, false)) {
    return Conflict("--fs-group", fmt::format("it was {}", earlier.fs_group.value_or(0)));
  }
  return {};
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
  const auto group = ParseInteger<std::uint32_t>(text);
  if (!group || *group == UINT32_MAX) return Usage("{} is not a numeric group id", Quoted(text));
  return *group;
}

Result<void> CheckOptions(const VolumeOptions& options) {
  if (options.access_mode && NameOf(*options.access_mode).empty()) {
    return Usage("the access mode is none that we know");
  }
  if (options.fs_group == UINT32_MAX) return Usage("{} is not a group id", UINT32_MAX);
  const std::string fs_type = options.fs_type.value_or("");
  const std::string flags = options.mount_flags ? Join(*options.mount_flags, ",") : "";
  if (options.block.value_or(false) && (!fs_type.empty() || !flags.empty() || options.fs_group)) {
    return Usage("a raw block volume has no filesystem type, mount flags or group");
  }
  CSI_TRY(CheckText("the filesystem type", fs_type));
  CSI_TRY(CheckText("a mount flag", flags));
  CSI_TRY(CheckText("the path of the secrets", options.secrets_path.value_or("")));
  CSI_TRY(CheckText("the path of the secrets", options.controller_secrets_path.value_or("")));
  CSI_TRY(CheckContext("the context", options.context.value_or(StringMap())));
  return CheckContext("the publish context", options.publish_context.value_or(StringMap()));
}

Result<void> CheckOptions(const TargetOptions& options) {
  return CheckContext("the target's context", options.context);
}

Result<VolumeOptions> Inherit(const VolumeOptions& earlier, Commitment commitment,
                              const VolumeOptions& asked, bool driver_has_multi_writer) {
  CSI_TRY(CheckForConflicts(earlier, commitment, asked, driver_has_multi_writer));
  const bool may_add = commitment != Commitment::kStaged;
  VolumeOptions merged = asked;
  merged.context = CSI_TRY(InheritContext("--context", earlier.context, asked.context, may_add));
  merged.publish_context = CSI_TRY(
      InheritContext("--publish-context", earlier.publish_context, asked.publish_context, may_add));
  const auto inherit = [&](auto option) {
    if (!(merged.*option)) merged.*option = earlier.*option;
  };
  inherit(&VolumeOptions::block);
  inherit(&VolumeOptions::fs_type);
  inherit(&VolumeOptions::mount_flags);
  inherit(&VolumeOptions::access_mode);
  inherit(&VolumeOptions::fs_group);
  inherit(&VolumeOptions::attach);
  inherit(&VolumeOptions::secrets_path);
  inherit(&VolumeOptions::controller_secrets_path);
  CSI_TRY(CheckOptions(merged));
  return merged;
}

Result<void> CheckSameTarget(const TargetOptions& earlier, const TargetOptions& asked) {
  std::string_view difference;
  if (!asked.context.empty() && asked.context != earlier.context) difference = "other pod details";
  if (earlier.read_only != asked.read_only) {
    difference = earlier.read_only ? "--read-only" : "no --read-only";
  }
  if (difference.empty()) return {};
  return Refused("it conflicts with an earlier request for this target, which had {}", difference)
      .WithHint("unmount the target first");
}

}  // namespace csi_shim
