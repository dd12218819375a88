// The options that several commands share.
#pragma once

#include "cli/command.h"
#include "csi_shim/volume.h"

namespace csi_shim::cli {

inline constexpr auto kOptional = Option::Count::kOptional;
inline constexpr auto kRequired = Option::Count::kRequired;
inline constexpr auto kRepeated = Option::Count::kRepeated;

// The parser answers these two itself.
inline constexpr Option kHelp = {"-h,--help", "", "Print the help"};
inline constexpr Option kVersion = {"--version", "", "Print the version"};

inline constexpr Option kRoot = {"--root", "DIR",
                                 "State root [$CSI_SHIM_ROOT, or /var/lib/csi-shim]"};
inline constexpr Option kEndpoint = {"--endpoint", "SOCKET", "The driver's socket [$CSI_ENDPOINT]"};
inline constexpr Option kDriver = {
    "--driver", "NAME", "The driver's name; loop is the built-in one", kOptional, "loop"};
inline constexpr Option kTimeout = {"--timeout", "TIME", "Deadline of one driver call [2m]"};
inline constexpr Option kFlexDir = {"--flex-dir", "DIR",
                                    "Where FlexVolume drivers live [kubelet's directory]"};
inline constexpr Option kJson = {"--json", "", "Print one JSON document"};
inline constexpr Option kIgnoreKubelet = {"--ignore-kubelet", "",
                                          "Act although a kubelet runs on the root"};
inline constexpr Option kVerbose = {"-v,--verbose", "", "Log more"};
inline constexpr Option kQuiet = {"-q,--quiet", "", "Log errors only"};

inline constexpr Option kVolume = {"VOLUME", "", "The volume's handle", kRequired};
inline constexpr Option kTarget = {"TARGET", "", "The path where a workload finds it", kRequired};

inline constexpr Option kFsType = {"--fs-type", "TYPE", "Filesystem, such as ext4", kOptional,
                                   "ext4 xfs"};
inline constexpr Option kMountFlag = {"--mount-flag", "FLAG", "Mount flag (repeats)", kRepeated};
inline constexpr Option kContext = {"--context", "K=V", "Volume context (repeats)", kRepeated};
inline constexpr Option kPublishContext = {
    "--publish-context", "K=V", "Context from another attach layer (repeats)", kRepeated};
inline constexpr Option kAccessMode = {
    "--access-mode", "MODE", "In CSI's or Kubernetes' spelling [ReadWriteOnce]", kOptional,
    "ReadWriteOnce ReadWriteOncePod ReadOnlyMany ReadWriteMany"};
inline constexpr Option kBlock = {"--block", "", "A raw block device, not a filesystem"};
inline constexpr Option kReadOnly = {"--read-only", "", "Use the volume read-only"};
inline constexpr Option kFsGroup = {"--fs-group", "GID", "Give the volume's files to this group"};
inline constexpr Option kSecrets = {
    "--secrets", "PATH", "For the driver: a JSON, YAML or KEY=VALUE file, or a directory"};
inline constexpr Option kControllerSecrets = {"--controller-secrets", "PATH",
                                              "The controller's secrets, when they differ"};
inline constexpr Option kControllerEndpoint = {"--controller-endpoint", "SOCKET",
                                               "The controller's socket, when it differs"};
inline constexpr Option kNoAttach = {"--no-attach", "", "Leave attaching to someone else"};
inline constexpr Option kNoVerify = {"--no-verify", "",
                                     "For a driver that publishes without mounting"};
inline constexpr Option kParameter = {
    "--parameter", "K=V", "For the driver, when it creates the volume (repeats)", kRepeated};
inline constexpr Option kDryRun = {"--dry-run", "", "Print the steps and change nothing"};
inline constexpr Option kForce = {
    "--force", "", "Drop a record that the driver will not confirm, if nothing is mounted"};

// Those that every command takes, before or after its name.
Options GlobalOptions();
// How a volume is to be used.
Options VolumeUseOptions();
// How to reach a volume's controller.
Options ControllerOptions();

// The K=V values of a repeated option. No error quotes a value.
Result<std::optional<StringMap>> ReadPairs(const Arguments& arguments, const Option& option);
Result<VolumeOptions> ReadVolumeOptions(const Arguments& arguments);
TargetOptions ReadTargetOptions(const Arguments& arguments);

}  // namespace csi_shim::cli
