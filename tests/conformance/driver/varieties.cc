// Ways to differ from the built-in driver that the specification allows.
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "conformance/driver/faults.h"
#include "loop_driver/attaching.h"

namespace csi_shim::test {
namespace {

using ControllerRpc = v1::ControllerServiceCapability::RPC;

std::string HiddenStagingOf(const Exchange& call) {
  std::string path = (call.directory / ("hidden-" + call.id())).str();
  std::filesystem::create_directories(path);
  return path;
}

Status MountsNothingAtStaging(Exchange& call) {
  if (!call.Get("staging_target_path").empty())
    call.Set("staging_target_path", HiddenStagingOf(call));
  return call.forward();
}

Status MountsBelowStaging(Exchange& call) {
  const std::string staging = call.Get("staging_target_path");
  if (staging.empty()) return call.forward();
  call.Set("staging_target_path", staging + "/below");
  if (call.Is(kStage)) mkdir((staging + "/below").c_str(), 0755);
  Status status = call.forward();
  if (call.Is(kUnstage) || (call.Is(kStage) && !status.ok())) rmdir((staging + "/below").c_str());
  return status;
}

Status DoesNotStage(Exchange& call) {
  if (call.Is(kStage) || call.Is(kUnstage)) return Absent();
  if (call.Is(kPublish) && call.capability() != nullptr) {
    v1::NodeStageVolumeRequest stage;
    v1::NodeStageVolumeResponse staged;
    stage.set_volume_id(call.id());
    stage.set_staging_target_path(HiddenStagingOf(call));
    *stage.mutable_volume_capability() = *call.capability();
    call.node.NodeStageVolume(&call.context, &stage, &staged);
    call.Set("staging_target_path", stage.staging_target_path());
  } else if (call.Is(kDetach)) {
    v1::NodeUnstageVolumeRequest unstage;
    v1::NodeUnstageVolumeResponse unstaged;
    unstage.set_volume_id(call.id());
    unstage.set_staging_target_path(HiddenStagingOf(call));
    call.node.NodeUnstageVolume(&call.context, &unstage, &unstaged);
  }
  Status status = call.forward();
  Withhold(call, v1::NodeServiceCapability::RPC::STAGE_UNSTAGE_VOLUME);
  return status;
}

Status DoesNotAttach(Exchange& call) {
  if (call.Is(kAttach) || call.Is(kDetach)) return Absent();
  Status status = call.forward();
  Withhold(call, ControllerRpc::PUBLISH_UNPUBLISH_VOLUME);
  return status;
}

Status HasNoController(Exchange& call) {
  if (call.Is("GetPluginCapabilities")) return Status::OK;
  return call.method.starts_with("Node") || call.Is("GetPluginInfo") || call.Is("Probe")
             ? call.forward()
             : Absent();
}

Status AbortsOverlappingCalls(Exchange& call) {
  const bool overlaps = call.memory.Add(call.id()) > 1;
  // Long enough for calls that are sent at once to meet.
  if (call.IsAbout("timing")) usleep(5000);
  Status status = overlaps ? Status(grpc::ABORTED, "an operation is pending") : call.forward();
  call.memory.Add(call.id(), -1);
  return status;
}

Status AttachesReadOnlyWithinLimit(Exchange& call) {
  constexpr std::size_t kLimit = 2;
  const std::string key = "attached " + call.id();
  int kind = 0;
  if (call.Is(kAttach)) {
    auto& request = call.In<v1::ControllerPublishVolumeRequest>();
    kind = request.readonly() ? 2 : 1;
    request.set_readonly(false);
    const int earlier = call.memory.Count(key);
    if (earlier != 0 && earlier != kind) return {grpc::ALREADY_EXISTS, ""};
    if (earlier == 0 && call.memory.After("attached ").size() >= kLimit) {
      return {grpc::RESOURCE_EXHAUSTED, ""};
    }
  }
  Status status = call.forward();
  if (status.ok() && call.Is(kAttach) && call.memory.Add("once " + call.id()) == 1) {
    call.memory.Add(key, kind);
  }
  if (status.ok() && call.Is(kDetach)) {
    call.memory.Forget(key);
    call.memory.Forget("once " + call.id());
  }
  if (call.Is("NodeGetInfo")) call.Out<v1::NodeGetInfoResponse>().set_max_volumes_per_node(kLimit);
  if (call.Is("ControllerGetCapabilities")) {
    call.Out<v1::ControllerGetCapabilitiesResponse>().add_capabilities()->mutable_rpc()->set_type(
        ControllerRpc::PUBLISH_READONLY);
  }
  return status;
}

// Ways in which real drivers differ, none of which breaks a rule.
Status IsLikeRealDrivers(Exchange& call) {
  if (call.Is(kCreate) &&
      call.In<v1::CreateVolumeRequest>().accessibility_requirements().preferred().empty()) {
    return {grpc::INVALID_ARGUMENT, "no preferred topology"};
  }
  if ((call.Is(kStage) || call.Is(kPublish)) && call.IsAbout("no-such-volume"))
    return {grpc::INVALID_ARGUMENT, "no context"};
  Status status = call.forward();
  if (call.Is("NodeGetCapabilities"))
    call.Out<v1::NodeGetCapabilitiesResponse>().add_capabilities()->mutable_rpc();
  if (call.Is(kStats)) call.Out<v1::NodeGetVolumeStatsResponse>().clear_usage();
  if (call.Is(kSnapshot))
    call.Out<v1::CreateSnapshotResponse>().mutable_snapshot()->set_ready_to_use(
        call.memory.Add(call.Get("name")) > 2);
  return status;
}

void ReportQuota(Exchange& call) {
  v1::VolumeUsage& bytes = *call.Out<v1::NodeGetVolumeStatsResponse>().mutable_usage(0);
  bytes.set_total(32 << 20);
  bytes.set_used(4096);
  bytes.set_available(bytes.total() - bytes.used());
}

// It lists neither ONLINE nor OFFLINE.
Status ExpandsOfflineOnly(Exchange& call) {
  if (call.Is(kDetach)) call.memory.Forget(call.id());
  if (call.Is("ControllerExpandVolume") && call.memory.Count(call.id()) > 0) {
    return {grpc::FAILED_PRECONDITION, "it is attached"};
  }
  Status status = call.forward();
  if (status.ok() && call.Is(kAttach)) call.memory.Add(call.id());
  if (call.Is("GetPluginCapabilities"))
    call.Out<v1::GetPluginCapabilitiesResponse>().mutable_capabilities()->RemoveLast();
  return status;
}

}  // namespace

std::vector<Quirk> Varieties() {
  const Behaviour plain = [](Exchange& call) { return call.forward(); };
  return {
      {"Plain", "", plain},
      {"HasEveryCapability", "", WithEveryCapability(plain)},
      {"IsLikeRealDrivers", "", WithEveryCapability(IsLikeRealDrivers)},
      {"ServesThroughFuse", "", ServesThroughFuse, Quirk::Needs::kOwnProcess},
      {"HasQuotas", "", After(kStats, ReportQuota)},
      {"NamesNodesTooMany", "",
       After(kGetVolume,
             [](Exchange& call) {
               call.Out<v1::ControllerGetVolumeResponse>().mutable_status()->add_published_node_ids(
                   loop::ThisNodeId());
             })},
      {"RefusesClaimNames", "",
       On(kCreate,
          [](Exchange& call) {
            return call.In<v1::CreateVolumeRequest>().parameters().count(
                       "csi.storage.k8s.io/pvc/name") > 0
                       ? Status(grpc::INVALID_ARGUMENT, "unknown parameter")
                       : call.forward();
          })},
      {"MountsNothingAtStaging", "", MountsNothingAtStaging},
      {"MountsBelowStaging", "", MountsBelowStaging},
      {"RemovesStagingDirectory", "",
       After(kUnstage, [](Exchange& call) { rmdir(call.path().c_str()); })},
      {"DoesNotStage", "", DoesNotStage},
      {"DoesNotAttach", "", DoesNotAttach},
      {"HasNoController", "", HasNoController},
      {"AbortsOverlappingCalls", "", AbortsOverlappingCalls},
      {"LeavesReadyUnset", "", On("Probe", [](Exchange&) { return Status::OK; })},
      {"StartsSlowly", "",
       After("Probe",
             [](Exchange& call) {
               call.Out<v1::ProbeResponse>().mutable_ready()->set_value(call.memory.Add("probes") >
                                                                        3);
             })},
      {"AttachesReadOnlyWithinLimit", "", AttachesReadOnlyWithinLimit},
      {"ExpandsOfflineOnly", "", ExpandsOfflineOnly, Quirk::Needs::kLoopDevices},
  };
}

}  // namespace csi_shim::test
