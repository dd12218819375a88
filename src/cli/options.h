// The options that several commands share.
#pragma once

#include "cli/command.h"
#include "model/options.h"

namespace csi_shim::cli {

inline constexpr auto kOptional = Option::Count::kOptional;
inline constexpr auto kRequired = Option::Count::kRequired;
inline constexpr auto kRepeated = Option::Count::kRepeated;

inline constexpr std::string_view kTcpScheme = "tcp://";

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
inline constexpr Option kEnter = {"--enter", "PID",
                                  "Work in that process's mount namespace; 1 is the host's"};
inline constexpr Option kPodLogs = {"--pod-logs", "DIR",
                                    "Where kubelet keeps its pods' logs [/var/log/pods]"};
inline constexpr Option kReveal = {"--reveal", "",
                                   "Show context values and mount flags, but never secrets"};
inline constexpr Option kVerbose = {"-v,--verbose", "", "Log more"};
inline constexpr Option kQuiet = {"-q,--quiet", "", "Log errors only"};

inline constexpr Option kVolume = {"VOLUME", "", "The volume's handle, or its name", kRequired};
inline constexpr Option kTarget = {"TARGET", "", "The path where a workload finds it", kRequired};

inline constexpr Option kControllerEndpoint = {"--controller-endpoint", "SOCKET",
                                               "The controller's socket, when it differs"};
inline constexpr Option kParameter = {
    "--parameter", "K=V", "For the driver, when it creates the volume (repeats)", kRepeated};
inline constexpr Option kSnapshotParameter = {
    "--snapshot-parameter", "K=V", "For the driver, when it takes a snapshot (repeats)", kRepeated};
inline constexpr Option kNewName = {
    "NAME", "", "A name of your choice; repeating it creates nothing new", kRequired};
inline constexpr Option kFirstSize = {"--size", "SIZE", "At least this large, such as 1Gi"};
inline constexpr Option kTopology = {
    "--topology", "K=V", "Where it must be accessible (repeats) [this node]", kRepeated};
inline constexpr Option kFrom = {"--from", "VOLUME", "Make it a clone of this one"};
inline constexpr Option kFromSnapshot = {"--from-snapshot", "SNAPSHOT", "Restore this one into it"};
inline constexpr Option kManifest = {"--manifest", "FILE",
                                     "Kubernetes YAML that says what other options leave out"};
inline constexpr Option kOfKubelet = {"--kubelet", "",
                                      "Use the running kubelet's root, whatever others there are"};
inline constexpr Option kObjects = {
    "--objects", "FILE",
    "What kubectl get pods,pvc,pv,volumeattachments,events -A -o json prints; - is standard input"};
inline constexpr Option kDryRun = {"--dry-run", "", "Print the steps and change nothing"};
inline constexpr Option kAgent = {"--owner", "NAME",
                                  "Act for an agent that embeds the library, such as manual/NAME"};
inline constexpr Option kForce = {
    "--force", "", "Drop a record that the driver will not confirm, if nothing is mounted"};

// The command line's option for a row of kVolumeOptions, by its key.
Option VolumeOptionNamed(std::string_view key);

// Those that every command takes, before or after its name.
Options GlobalOptions();
// How a volume is to be used.
Options VolumeUseOptions();
// Those, and what goes with one target's publish.
Options PublishOptions();
// How to reach a volume's controller.
Options ControllerOptions();

// The K=V values of a repeated option. No error quotes a value.
Result<std::optional<StringMap>> ReadPairs(const Arguments& arguments, const Option& option);
Result<VolumeOptions> ReadVolumeOptions(const Arguments& arguments);
Result<TargetOptions> ReadTargetOptions(const Arguments& arguments);

}  // namespace csi_shim::cli
