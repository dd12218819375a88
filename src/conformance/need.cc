#include "conformance/need.h"

#include <algorithm>

#include "conformance/steps.h"

namespace csi_shim::conformance::needs {
namespace {

bool IsBlockRun(const Trial& trial) { return trial.options().volume_options.block.value_or(false); }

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
    [](const Trial& trial) { return trial.options().volume || trial.abilities().creates; }};
constexpr Need kOwnVolume = {"CREATE_DELETE_VOLUME", "this run creates no volumes",
                             [](const Trial& trial) { return Takes(trial, Rpc::kCreate); }};
constexpr Need kAttach = {"PUBLISH_UNPUBLISH_VOLUME", "this run does not attach",
                          [](const Trial& trial) { return Takes(trial, Rpc::kAttach); }};
constexpr Need kAttachReadOnly = {
    "PUBLISH_READONLY", "the driver has no PUBLISH_READONLY",
    [](const Trial& trial) { return trial.abilities().attaches_read_only; }};
constexpr Need kListedNodes = {"LIST_VOLUMES_PUBLISHED_NODES",
                               "the driver does not list published nodes",
                               [](const Trial& trial) { return trial.abilities().lists_nodes; }};
constexpr Need kStage = {"STAGE_UNSTAGE_VOLUME", "the driver does not stage",
                         [](const Trial& trial) { return Takes(trial, Rpc::kStage); }};
constexpr Need kStats = {"GET_VOLUME_STATS", "the driver has no GET_VOLUME_STATS",
                         [](const Trial& trial) { return trial.abilities().node.reports_stats; }};
constexpr Need kCondition = {
    "VOLUME_CONDITION", "the driver has no VOLUME_CONDITION",
    [](const Trial& trial) { return trial.abilities().reports_condition; }};
constexpr Need kExpansion = {
    "EXPAND_VOLUME", "the driver does not expand volumes", [](const Trial& trial) {
      return Takes(trial, Rpc::kExpandStorage) || Takes(trial, Rpc::kExpandOnNode);
    }};
constexpr Need kNodeExpansion = {
    "the node's EXPAND_VOLUME", "the driver does not expand on the node",
    [](const Trial& trial) { return Takes(trial, Rpc::kExpandOnNode); }};
constexpr Need kMultiWriter = {
    "SINGLE_NODE_MULTI_WRITER", "the driver has no SINGLE_NODE_MULTI_WRITER",
    [](const Trial& trial) { return trial.abilities().node.has_multi_writer; }};
constexpr Need kMountGroup = {
    "VOLUME_MOUNT_GROUP", "the driver has no VOLUME_MOUNT_GROUP",
    [](const Trial& trial) { return trial.abilities().node.applies_group; }};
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
constexpr Need kDriverCommand = {
    "--driver-command", "it needs --driver-command",
    [](const Trial& trial) { return !trial.options().driver_command.empty(); }};
constexpr Need kByName = {
    "--only with its id", "it runs only when --only names it",
    [](const Trial& trial) { return std::ranges::count(trial.options().only, trial.check()) > 0; }};

}  // namespace csi_shim::conformance::needs
