// A volume's options: their names, what is valid, what is inherited and what conflicts.
#pragma once

#include <array>
#include <string_view>
#include <variant>

#include "base/error.h"
#include "csi_shim/volume.h"

namespace csi_shim {

// How far earlier options bind a later request.
enum class Commitment {
  kCreated,   // Only what is in the storage itself.
  kAttached,  // All that was said. What was left unset can still be chosen.
  kStaged,    // The defaults too, since the driver has acted on them.
  kNever,     // For an option that may change at any time.
};

// All that is said of one option. The command line, files of mounts, the daemon's API, the records
// and the rules below are all made from these rows.
struct VolumeOption {
  template <typename T>
  using Member = std::optional<T> VolumeOptions::*;

  std::variant<Member<bool>, Member<std::string>, Member<std::vector<std::string>>,
               Member<AccessMode>, Member<std::uint32_t>, Member<StringMap>>
      member;
  std::string_view key;    // In records and files, and the JSON name of the API's field.
  std::string_view flag;   // One that starts with --no- sets false.
  std::string_view value;  // What help calls the flag's value. PATH makes it a path.
  std::string_view help;
  std::string_view noun;  // For messages.
  Commitment value_binds = Commitment::kNever;
  Commitment default_binds = Commitment::kNever;
  std::string_view suggestions;  // For a shell's completion.

  bool IsPath() const { return value == "PATH"; }
};

inline constexpr auto kVolumeOptions = std::to_array<VolumeOption>({
    {&VolumeOptions::block, "block", "--block", "", "A raw block device, not a filesystem",
     "the choice of raw block or filesystem", Commitment::kCreated, Commitment::kStaged},
    {&VolumeOptions::fs_type, "fsType", "--fs-type", "TYPE", "Filesystem, such as ext4",
     "the filesystem type", Commitment::kCreated, Commitment::kStaged, "ext4 xfs"},
    {&VolumeOptions::mount_flags, "mountFlags", "--mount-flag", "FLAG", "Mount flag (repeats)",
     "a mount flag", Commitment::kAttached, Commitment::kStaged},
    {&VolumeOptions::context, "context", "--context", "K=V", "Volume context (repeats)",
     "the context", Commitment::kAttached, Commitment::kStaged},
    {&VolumeOptions::publish_context, "publishContext", "--publish-context", "K=V",
     "Context from another attach layer (repeats)", "the publish context", Commitment::kAttached,
     Commitment::kStaged},
    {&VolumeOptions::access_mode, "accessMode", "--access-mode", "MODE",
     "In CSI's or Kubernetes' spelling [ReadWriteOnce]", "the access mode", Commitment::kAttached,
     Commitment::kStaged, "ReadWriteOnce ReadWriteOncePod ReadOnlyMany ReadWriteMany"},
    {&VolumeOptions::fs_group, "fsGroup", "--fs-group", "GID",
     "Give the volume's files to this group, by number or name", "the group",
     Commitment::kAttached},
    {&VolumeOptions::attach, "attach", "--no-attach", "", "Leave attaching to someone else"},
    {&VolumeOptions::secrets_path, "secrets", "--secrets", "PATH",
     "For the driver: a JSON, YAML or KEY=VALUE file, or a directory", "the path of the secrets"},
    {&VolumeOptions::controller_secrets_path, "controllerSecrets", "--controller-secrets", "PATH",
     "The controller's secrets, when they differ", "the path of the secrets"},
});

// The same for what each target chooses alone.
struct TargetOption {
  std::variant<bool TargetOptions::*, std::optional<bool> TargetOptions::*,
               StringMap TargetOptions::*, std::optional<std::string> TargetOptions::*>
      member;
  std::string_view key;
  std::string_view flag;
  std::string_view value;
  std::string_view help;

  bool IsPath() const { return value == "PATH"; }
};

inline constexpr auto kTargetOptions = std::to_array<TargetOption>({
    {&TargetOptions::read_only, "readOnly", "--read-only", "", "Use the volume read-only"},
    {&TargetOptions::verify, "verify", "--no-verify", "",
     "For a driver that publishes without mounting"},
    {&TargetOptions::seal, "seal", "--no-seal", "",
     "Let writes reach the host's disk while the mount is missing"},
    {&TargetOptions::context, "targetContext", "--target-context", "K=V",
     "Context for this target's publish alone (repeats)"},
    {&TargetOptions::publish_secrets_path, "publishSecrets", "--publish-secrets", "PATH",
     "Secrets for this target's publish alone"},
});

// As ForEachOption. A member that always has a value is shown as a std::optional too.
template <typename Options>
Result<void> ForEachTargetOption(Options& options, const auto& visit) {
  for (const TargetOption& option : kTargetOptions) {
    const auto show = [&](auto member) -> Result<void> {
      std::optional value = options.*member;
      CSI_TRY(visit(option, value));
      if constexpr (!std::is_const_v<Options>) {
        if (value) options.*member = *value;  // NOLINT(bugprone-optional-value-conversion)
      }
      return {};
    };
    CSI_TRY(std::visit(show, option.member));
  }
  return {};
}

// Calls `visit` with each row and its member of `options`, a std::optional, until one fails.
Result<void> ForEachOption(auto& options, const auto& visit) {
  for (const VolumeOption& option : kVolumeOptions) {
    CSI_TRY(std::visit([&](auto member) -> Result<void> { return visit(option, options.*member); },
                       option.member));
  }
  return {};
}

// The CSI or the Kubernetes spelling, or its short form such as RWO, in any case.
Result<AccessMode> ParseAccessMode(std::string_view text);
std::string_view NameOf(AccessMode mode);

// The CSI mode that kubelet would send to such a driver.
AccessMode ToCsiMode(std::optional<AccessMode> mode, bool driver_has_multi_writer);

// A number, or a name that this host knows.
Result<std::uint32_t> ParseGroupId(std::string_view text);
Result<std::uint32_t> ParseUserId(std::string_view text);

// For the options that users give as one piece of text.
Result<void> ParseOption(std::string_view text, std::optional<std::string>& value);
Result<void> ParseOption(std::string_view text, std::optional<AccessMode>& value);
Result<void> ParseOption(std::string_view text, std::optional<std::uint32_t>& value);

// For what a user asks. What a driver gave is passed on as it is.
Result<void> CheckOptions(const VolumeOptions& options);
Result<void> CheckOptions(const TargetOptions& options);

// Of any owner, and of one that the library or a command acts for.
Result<void> CheckOwnerText(std::string_view owner);
Result<void> CheckManualOwner(std::string_view owner);

// `asked`, with what it omits taken from `earlier`. A conflict is kRefused and names the option.
Result<VolumeOptions> Inherit(const VolumeOptions& earlier, Commitment commitment,
                              const VolumeOptions& asked, bool driver_has_multi_writer);

// Refuses a repeated request for one target that differs from the first.
Result<void> CheckSameTarget(const TargetOptions& earlier, const TargetOptions& asked);

// Where the secrets for that use are. Empty if the options name none.
std::string SecretsPathFor(const VolumeOptions& options, SecretsUse use);

}  // namespace csi_shim
