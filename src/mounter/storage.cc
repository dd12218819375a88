// Mounter's operations on storage that exists: expand and stats.
#include <tuple>

#include "model/grpc_status.h"
#include "model/options.h"
#include "mounter/driver_health.h"
#include "mounter/mounter.h"
#include "mounter/steps.h"
#include "planner/expansion.h"
#include "store/volume_reader.h"

namespace csi_shim {
namespace {

// Only `list` shows the size, so it may fail.
void RememberSize(Job& job, std::int64_t bytes) {
  auto record = job.state().creation.body;
  if (!record || record->bytes >= bytes) return;
  record->bytes = bytes;
  std::ignore = job.records().SaveCreation(*record);
}

// Nothing if the controller has no such step. Once the storage has grown, a repeated call may no
// longer ask for the node's step, so that is noted as pending before the first.
Result<std::optional<Growth>> GrowStorage(Job& job, Provisioner& controller, std::int64_t bytes,
                                          bool node_expands) {
  const VolumeRequest request = CSI_TRY(job.driver().BuildRequest(SecretsUse::kController));
  const std::optional<std::int64_t> was_pending = job.state().pending_size;
  if (node_expands && !was_pending) CSI_TRY(job.records().SavePendingSize(bytes));
  auto growth = job.driver().Send(
      "expand", [&](const Call& call) { return controller.ExpandStorage(request, bytes, call); });
  if (!growth && !IsTurnedDown(growth.error().grpc_status)) return growth;
  if (!growth || !*growth || !(*growth)->needs_node_expansion)
    CSI_TRY(job.records().SavePendingSize(was_pending));
  return growth;
}

Result<void> GrowOnNode(Job& job, ExpandOutcome& expansion) {
  expansion.bytes = std::max(expansion.bytes, job.state().pending_size.value_or(0));
  CSI_TRY(job.records().SavePendingSize(expansion.bytes));
  expansion.waits_for_stage = !CSI_TRY(GrowFilesystem(job, expansion.bytes));
  return {};
}

Result<void> RunExpand(Job& job, Provisioner* controller, ExpandOutcome& expansion) {
  const auto driver = job.driver().FindDriver();
  ExpansionFacts facts = {
      .volume = job.driver().volume(),
      .is_on_node = job.state().HasRecords(),
      .is_created_here = job.state().creation.Exists(),
      .has_controller = controller != nullptr,
      .is_offline_only =
          controller != nullptr && controller->controller_traits().expands_only_offline,
      .node_expands = driver ? Result<bool>((*driver)->traits().expands) : driver.error()};
  while (true) {
    facts.is_pending = job.state().pending_size.has_value();
    const ExpansionStep step = CSI_TRY(NextExpansionStep(facts));
    if (step == ExpansionStep::kDone || job.operation().dry_run) return {};
    if (step == ExpansionStep::kGrowStorage) {
      const auto growth =
          CSI_TRY(GrowStorage(job, *controller, expansion.bytes, !driver || *facts.node_expands));
      facts.has_grown_storage = growth.has_value();
      if (growth) RememberSize(job, expansion.bytes = std::max(expansion.bytes, growth->bytes));
      continue;
    }
    facts.has_tried_filesystem = true;
    if (const Result<void> grown = GrowOnNode(job, expansion); !grown) {
      return facts.has_grown_storage == true
                 ? grown.error().While("the storage has grown, and its filesystem has not")
                 : grown;
    }
  }
}

}  // namespace

Result<bool> GrowFilesystem(Job& job, std::int64_t bytes) {
  const auto paths = CSI_TRY(LivePathsOf(job.parts(), job.state(), job.driver()));
  if (!paths) return false;
  Driver* driver = CSI_TRY(job.driver().FindDriver());
  const VolumeRequest request = CSI_TRY(job.driver().BuildRequest(SecretsUse::kNodeExpand));
  const auto grown = job.driver().Send("grow", [&](const Call& call) {
    return driver->ExpandFilesystem(request, *paths, bytes, call);
  });
  // Only a driver that stages has a better moment to wait for.
  if (!grown && grown.error().grpc_status == kFailedPrecondition && paths->staging) return false;
  CSI_TRY(grown);
  CSI_TRY(job.records().SavePendingSize(std::nullopt));
  RememberSize(job, bytes);
  return true;
}

Result<ExpandOutcome> Mounter::Expand(const VolumeId& volume, std::int64_t bytes,
                                      const VolumeOptions& options,
                                      const Operation& operation) const {
  if (bytes <= 0) return Usage("a size must be above 0 bytes, and {} is not", bytes);
  ExpandOutcome expansion = {.bytes = bytes};
  CSI_TRY(RunLocked("expanding", {volume, options}, operation, [&](Job& job) -> Result<void> {
    const auto controller = CSI_TRY(job.driver().FindProvisioner());
    CSI_TRY(controller ? job.driver().ResolveOptionsFor(*controller, options)
                       : job.driver().ResolveOptions(options));
    return RunExpand(job, controller.get(), expansion);
  }));
  return expansion;
}

Result<ExpandOutcome> Mounter::ExpandOnNode(const VolumeId& volume, std::int64_t bytes,
                                            const VolumeOptions& options,
                                            const Operation& operation) const {
  ExpandOutcome expansion = {.bytes = bytes};
  CSI_TRY(RunLocked("expanding", {volume, options}, operation, [&](Job& job) -> Result<void> {
    job.driver().ResolveSecrets(options);
    Result<void> grown = GrowOnNode(job, expansion);
    // Whoever asked may settle for less, so a size that is turned down must not stay the goal.
    if (!grown && IsTurnedDown(grown.error().grpc_status))
      CSI_TRY(job.records().SavePendingSize(std::nullopt));
    return grown;
  }));
  return expansion;
}

Result<VolumeStats> Mounter::Stats(const VolumeId& volume, const Operation& operation) const {
  CSI_TRY(parts_.root.CheckFormat());
  auto stats =
      Stats(volume, CSI_TRY(ReadVolume(parts_.root, CSI_TRY(VolumeKey::Of(volume)))), operation);
  return stats ? stats : stats.error().While("measuring " + DisplayName(volume));
}

Result<VolumeStats> Mounter::Stats(const VolumeId& volume, VolumeState state,
                                   const Operation& operation) const {
  LockedVolume records = LockedVolume::Peek(parts_.root, std::move(state));
  Job job(parts_, operation, records, {volume});
  const auto paths = CSI_TRY(LivePathsOf(parts_, job.state(), job.driver()));
  if (!paths) return Refused("it is not staged or published").WithHint("mount it first");
  Driver* driver = CSI_TRY(job.driver().FindDriver());
  if (!driver->traits().reports_stats) return Failed("the driver does not report usage");
  VolumeStats stats = CSI_TRY(job.driver().Send(
      "stats", [&](const Call& call) { return driver->Stats(volume, *paths, call); }));
  if (stats.condition) {
    stats.condition->message = job.driver().Redact(stats.condition->message);
  } else if (const auto health = AskHealth(parts_, job.state(), operation)) {
    stats.condition = *health;
  }
  return stats;
}

}  // namespace csi_shim
