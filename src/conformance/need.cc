#include "conformance/need.h"

#include <algorithm>

#include "conformance/steps.h"

namespace csi_shim::conformance {

std::optional<std::string> Need::Lack(const Trial& trial) const {
  if (is_met != nullptr)
    return is_met(trial) ? std::nullopt : std::optional(std::string(otherwise));
  return trial.abilities().Has(name) ? std::nullopt
                                     : std::optional(fmt::format("the driver lacks {}", name));
}

namespace needs {
namespace {

bool IsBlockRun(const Trial& trial) { return trial.kind().block; }

bool MayRiskData(const Trial& trial) {
  return !trial.options().volume || trial.options().destructive;
}

bool MayWrite(const Trial& trial) {
  const auto mode = trial.options().volume_options.access_mode;
  return !trial.options().target_options.read_only && mode != AccessMode::kSingleNodeReaderOnly &&
         mode != AccessMode::kMultiNodeReaderOnly && (!IsBlockRun(trial) || MayRiskData(trial));
}

}  // namespace

constexpr Need kVolume = {
    "a volume", "the driver cannot create volumes: name one with --volume",
    [](const Trial& trial) { return trial.options().volume || Takes(trial, Rpc::kCreate); }};
constexpr Need kOwnVolume = {"CREATE_DELETE_VOLUME", "this run creates no volumes",
                             [](const Trial& trial) { return Takes(trial, Rpc::kCreate); }};
constexpr Need kAttach = {"PUBLISH_UNPUBLISH_VOLUME", "this run does not attach",
                          [](const Trial& trial) { return Takes(trial, Rpc::kAttach); }};
constexpr Need kExpansion = {
    "EXPAND_VOLUME", "the driver does not expand volumes", [](const Trial& trial) {
      return Takes(trial, Rpc::kExpandStorage) || Takes(trial, Rpc::kExpandOnNode);
    }};
constexpr Need kHealth = {"VOLUME_CONDITION or GET_VOLUME_HEALTH", "the driver reports no health",
                          [](const Trial& trial) {
                            return trial.abilities().Has("the node's VOLUME_CONDITION") ||
                                   Takes(trial, Rpc::kHealth);
                          }};
constexpr Need kTwoVolumes = {
    "two volumes", "the node takes one volume only",
    [](const Trial& trial) { return trial.abilities().this_node.max_volumes != 1; }};
constexpr Need kMutableParameters = {
    "--mutable-parameter", "it needs --mutable-parameter",
    [](const Trial& trial) { return !trial.options().mutable_parameters.empty(); }};
constexpr Need kOutput = {"the driver's output", "it needs --driver-command or --driver-log",
                          [](const Trial& trial) {
                            return trial.options().StartsDriver() || trial.options().driver_log;
                          }};
constexpr Need kFilesystem = {"a filesystem", "this run uses raw block volumes",
                              [](const Trial& trial) { return !IsBlockRun(trial); }};
constexpr Need kBlock = {"raw block", "the volume is a filesystem", [](const Trial& trial) {
                           return !trial.options().volume || IsBlockRun(trial);
                         }};
constexpr Need kMounts = {"mounts", "--no-verify says that the driver does not mount",
                          [](const Trial& trial) { return trial.options().target_options.verify; }};
constexpr Need kWrites = {
    "writing", "the volume is read-only, or it is raw and --destructive is not given", MayWrite};
constexpr Need kRisk = {
    "data to risk", "a faulty driver could destroy the volume's data: allow it with --destructive",
    MayRiskData};
constexpr Need kDriverCommand = {"--driver-command", "it needs --driver-command",
                                 [](const Trial& trial) { return trial.options().StartsDriver(); }};
constexpr Need kByName = {
    "--only with its id", "it runs only when --only names it",
    [](const Trial& trial) { return std::ranges::count(trial.options().only, trial.check()) > 0; }};

}  // namespace needs
}  // namespace csi_shim::conformance
