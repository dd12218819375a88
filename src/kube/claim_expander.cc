#include "kube/claim_expander.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <tuple>

#include "base/units.h"
#include "kube/cluster_secrets.h"
#include "kube/wire.h"
#include "model/grpc_status.h"
#include "store/volume_reader.h"

namespace csi_shim::kube {
namespace {

constexpr const char* kResizeState = "status.allocatedResourceStatuses.storage";

VolumeId VolumeOf(const Json& persistent_volume) {
  return {TextAt(persistent_volume, "spec.csi.driver"),
          TextAt(persistent_volume, "spec.csi.volumeHandle")};
}

// Zero if there is none.
std::int64_t BytesAt(const Json& object, std::string_view path) {
  const auto bytes = ParseQuantity(TextAt(object, path));
  return bytes ? *bytes : 0;
}

// Another node may have finished the claim, and each must still grow its own mount.
bool GrowsOnEveryNode(const Json& claim) {
  return std::ranges::count(TextsAt(claim, "spec.accessModes"), "ReadWriteMany") > 0 &&
         !At(claim, "metadata.annotations")
              .contains("volume.kubernetes.io/node-expansion-not-required");
}

// A resizer from before Kubernetes 1.31 sets no state.
bool AwaitsNode(const Json& claim) {
  const std::string state = TextAt(claim, kResizeState);
  return state.empty() || state == "NodeResizePending" || state == "NodeResizeInProgress";
}

Json StatusOfSuccess(const Json& claim, const std::string& size) {
  Json status = {{"capacity", {{"storage", size}}}, {"allocatedResourceStatuses", nullptr}};
  for (const Json& condition : ListAt(claim, "status.conditions")) {
    const std::string type = TextAt(condition, "type");
    if (type.find("Resiz") != std::string::npos)
      status["conditions"].push_back({{"type", type}, {"$patch", "delete"}});
  }
  return status;
}

Json StatusOfFailure(const Json& claim, const Error& error, std::int64_t bytes) {
  Json status;
  status["conditions"].push_back(
      {{"type", "NodeResizeError"}, {"status", "True"}, {"message", error.message}});
  // INVALID_ARGUMENT, NOT_FOUND and OUT_OF_RANGE. That state also lets the resizer take up a
  // request that the user has changed since.
  const bool is_infeasible = error.grpc_status == 3 || error.grpc_status == 5 ||
                             error.grpc_status == 11 ||
                             (!At(claim, "status.allocatedResources").is_null() &&
                              BytesAt(claim, "spec.resources.requests.storage") != bytes);
  if (is_infeasible) status["allocatedResourceStatuses"]["storage"] = "NodeResizeInfeasible";
  return status;
}

}  // namespace

ClaimExpander::Known& ClaimExpander::KnownOf(const Json& persistent_volume) {
  return known_[VolumeOf(persistent_volume)];
}

void ClaimExpander::Forget(const VolumeId& volume) {
  const MutexLock lock(mutex_);
  known_.erase(volume);
}

Result<void> ClaimExpander::Expand(const Json& pod, const Json& claim,
                                   const Json& persistent_volume, const Call& call) {
  const std::int64_t capacity = BytesAt(persistent_volume, "spec.capacity.storage");
  const std::int64_t reported = BytesAt(claim, "status.capacity.storage");
  MutexLock lock(mutex_);
  Known& known = KnownOf(persistent_volume);
  if (known.bytes == 0) known.bytes = reported;
  const bool is_due = capacity > reported && AwaitsNode(claim);
  const bool lags_behind = GrowsOnEveryNode(claim) && reported > known.bytes;
  lock.unlock();
  if (reported == 0 || (!is_due && !lags_behind)) return {};

  const auto driver = CSI_TRY(
      mounter_.parts().drivers.FindDriver({.name = VolumeOf(persistent_volume).driver}, call));
  if (!driver->traits().expands) return {};
  Result<void> result;
  if (is_due) {
    result = GrowAndReport(pod, claim, persistent_volume, call);
  } else if (const auto grown = Grow(persistent_volume, reported, call); !grown) {
    result = grown.error();
  }
  // After a conflict the claim is simply read again.
  if (!result && !FailedWith(result, kConflict) && !call.stop.stop_requested()) {
    events_.Warn(
        pod, "VolumeResizeFailed",
        fmt::format("claim {}: {}", TextAt(claim, "metadata.name"), result.error().message));
  }
  return result;
}

Result<void> ClaimExpander::GrowAndReport(const Json& pod, const Json& claim,
                                          const Json& persistent_volume, const Call& call) {
  const std::string state = TextAt(claim, kResizeState);
  std::string size = state.empty() ? "" : TextAt(claim, "status.allocatedResources.storage");
  if (size.empty()) size = TextAt(persistent_volume, "spec.capacity.storage");
  const std::int64_t bytes = CSI_TRY(ParseQuantity(size));
  Json current = claim;
  if (state == "NodeResizePending") {
    current = CSI_TRY(PatchStatus(
        claim, {{"allocatedResourceStatuses", {{"storage", "NodeResizeInProgress"}}}}, true, call));
  }
  const Result<bool> grown = Grow(persistent_volume, bytes, call);
  if (!grown && !state.empty() && IsFinalAnswer(grown.error().grpc_status)) {
    std::ignore = PatchStatus(current, StatusOfFailure(current, grown.error(), bytes), false, call);
  }
  if (!CSI_TRY(grown)) return {};
  CSI_TRY(PatchStatus(current, StatusOfSuccess(current, size), true, call));
  const std::string message = fmt::format("the filesystem of the claim {} has grown to {}",
                                          TextAt(claim, "metadata.name"), size);
  for (const Json* object : {&pod, &claim})
    events_.Tell(*object, "FileSystemResizeSuccessful", message);
  return {};
}

Result<bool> ClaimExpander::Grow(const Json& persistent_volume, std::int64_t bytes,
                                 const Call& call) {
  const VolumeId volume = VolumeOf(persistent_volume);
  const VolumeState state =
      CSI_TRY(ReadVolume(mounter_.parts().root, CSI_TRY(VolumeKey::Of(volume))));
  MutexLock lock(mutex_);
  Known known = KnownOf(persistent_volume);
  lock.unlock();
  // Only a growth that succeeds takes the pending size away.
  if (known.awaited == bytes && !state.pending_size) known.bytes = bytes;
  // The specification forbids asking again while a volume that was refused stays in use.
  Result<ExpandOutcome> outcome = ExpandOutcome{.waits_for_stage = known.bytes < bytes};
  const bool was_refused = known.awaited == bytes && known.is_refused;
  if (known.bytes < bytes && !was_refused) {
    const VolumeOptions options = {.secrets_path =
                                       SecretsReferenceOf(At(persistent_volume, "spec.csi"))};
    outcome = mounter_.ExpandOnNode(volume, bytes, options, {call});
    known.awaited = outcome && outcome->waits_for_stage ? bytes : 0;
    known.is_refused = known.awaited != 0 && state.stage.phase == Phase::kDone;
    if (outcome && !outcome->waits_for_stage) known.bytes = bytes;
  }
  lock.lock();
  KnownOf(persistent_volume) = known;
  return !CSI_TRY(outcome).waits_for_stage;
}

Result<Json> ClaimExpander::PatchStatus(const Json& claim, Json status, bool only_if_unchanged,
                                        const Call& call) {
  Json patch = {{"status", std::move(status)}};
  if (only_if_unchanged)
    patch["metadata"]["resourceVersion"] = TextAt(claim, "metadata.resourceVersion");
  const std::string path =
      PathOf(kCoreApi, "persistentvolumeclaims", TextAt(claim, "metadata.name"),
             TextAt(claim, "metadata.namespace"));
  return api_.Patch(path + "/status", patch, call);
}

}  // namespace csi_shim::kube
