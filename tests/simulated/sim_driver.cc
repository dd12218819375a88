#include "simulated/sim_driver.h"

#include <sys/sysmacros.h>

namespace csi_shim::test {
namespace {

Error TurnedDown(std::string message) { return {.message = std::move(message), .grpc_status = 9}; }

}  // namespace

SimVolume& SimDriver::volume(const std::string& handle) {
  const dev_t device = makedev(8, static_cast<unsigned>(volumes_.size()));
  return volumes_.try_emplace(handle, SimVolume{.device = device}).first->second;
}

std::string SimDriver::Describe(const SimCall& call, Fault fault) {
  constexpr std::array kNames = {"answered", "turned down",
                                 "failed",   "done, and failed",
                                 "lost",     "done, and its reply lost",
                                 "late",     "falsely confirmed"};
  return fmt::format("    {} {} {}: {}", NameOf(call.step), call.handle, call.path.Name(),
                     kNames.at(static_cast<std::size_t>(fault)));
}

void SimDriver::FinishLateCalls() {
  for (auto& [handle, state] : volumes_) {
    if (std::exchange(state.late_step, std::nullopt)) state.late_effect();
  }
}

void SimDriver::Upgrade(bool now_attaches, bool now_stages) {
  FinishLateCalls();
  attaches = now_attaches;
  stages = now_stages;
  for (auto& [handle, state] : volumes_) state.staged &= stages;
}

void SimDriver::Reboot() {
  for (auto& [handle, state] : volumes_) {
    if (state.late_step != Step::kAttach && state.late_step != Step::kDetach) {
      state.late_step.reset();
    }
  }
}

Result<void> SimDriver::Answer(const SimCall& call, const std::function<void(SimVolume&)>& effect) {
  journal_.push_back(call);
  Fault fault = on_call(call);
  // What a driver keeps in its own books, no caller can check. A lie is one about a mount.
  const bool is_about_a_mount =
      call.step == Step::kStage || call.step == Step::kPublish || kernel_.MountAt(call.path);
  if (fault == Fault::kFalseOk && !is_about_a_mount) fault = Fault::kNone;
  SimVolume& state = volume(call.handle);
  if (state.late_step) return Retry("ABORTED");
  const bool needs_device = call.step == Step::kStage || call.step == Step::kPublish;
  if (needs_device && attaches && !state.attached) return TurnedDown("it is not attached");

  if (fault == Fault::kLateCompletion) {
    state.late_step = call.step;
    state.late_effect = [effect, &state] { effect(state); };
  } else if (fault == Fault::kNone || fault == Fault::kActsAndFails || fault == Fault::kLostReply) {
    effect(state);
  }
  if (call.step == Step::kStage && fault == Fault::kFalseOk) state.has_feigned_a_stage = true;
  before_reply();
  if (fault == Fault::kNone || fault == Fault::kFalseOk) return {};
  if (fault == Fault::kRefusal) return TurnedDown("FAILED_PRECONDITION");
  if (fault == Fault::kFails || fault == Fault::kActsAndFails) {
    return Error{.message = "INTERNAL", .grpc_status = 13};
  }
  return Retry("no reply");
}

Result<void> SimDriver::Stage(const VolumeRequest& request, const AbsolutePath& staging,
                              const Call& /*call*/) {
  return Answer({Step::kStage, request.volume.handle, staging}, [this, staging](SimVolume& state) {
    state.staged = true;
    state.has_feigned_a_stage = false;
    if (!kernel_.MountAt(staging)) kernel_.Mount(state.device, staging, /*read_only=*/false);
  });
}

Result<void> SimDriver::Unstage(const VolumeId& id, const AbsolutePath& staging,
                                const Call& /*call*/) {
  return Answer({Step::kUnstage, id.handle, staging}, [this, staging](SimVolume& state) {
    state.staged = false;
    kernel_.Unmount(staging);
  });
}

Result<void> SimDriver::Publish(const VolumeRequest& request, const VolumePaths& target,
                                const Call& /*call*/) {
  return Answer({Step::kPublish, request.volume.handle, target.path},
                [this, path = target.path, staging = target.staging,
                 read_only = request.read_only](SimVolume& state) {
                  state.targets.insert(path);
                  disk_.PutDirectory(path);
                  if (kernel_.MountAt(path)) return;
                  const bool is_bare =
                      staging && !kernel_.MountAt(*staging) && state.has_feigned_a_stage;
                  kernel_.Mount(is_bare ? kHostDisk : state.device, path, read_only,
                                is_bare ? *staging : AbsolutePath());
                });
}

Result<void> SimDriver::Unpublish(const VolumeId& id, const AbsolutePath& target,
                                  const Call& /*call*/) {
  CSI_TRY(Answer({Step::kUnpublish, id.handle, target}, [this, target](SimVolume& state) {
    state.targets.erase(target);
    kernel_.Unmount(target);
    if (!kernel_.MountAt(target)) disk_.Erase(target);
  }));
  // As Kubernetes' mount-utils does.
  const bool is_stuck = !kernel_.MountAt(target) && disk_.IsSealed(target);
  if (is_stuck) return Error{.message = "remove: operation not permitted", .grpc_status = 13};
  return {};
}

Result<VolumeStats> SimDriver::Stats(const VolumeId&, const VolumePaths&, const Call&) {
  return Failed("this driver does not report usage");
}

Result<void> SimDriver::ExpandFilesystem(const VolumeRequest&, const VolumePaths&, std::int64_t,
                                         const Call&) {
  return Failed("this driver does not expand");
}

Result<NodeInfo> SimDriver::ThisNode(const Call& /*call*/) {
  return NodeInfo{std::string(kNodeId)};
}

Result<StringMap> SimDriver::Attach(const VolumeRequest& request, const std::string& node_id,
                                    const Call& /*call*/) {
  if (node_id != kNodeId) return Failed("no such node");
  CSI_TRY(Answer({Step::kAttach, request.volume.handle},
                 [](SimVolume& state) { state.attached = true; }));
  return StringMap{{"slot", request.volume.handle}};
}

Result<void> SimDriver::Detach(const VolumeId& id, const std::string& node_id,
                               const Secrets& /*secrets*/, const Call& /*call*/) {
  if (node_id != kNodeId) return Failed("no such node");
  return Answer({Step::kDetach, id.handle}, [](SimVolume& state) { state.attached = false; });
}

Result<std::map<std::string, bool>> SimDriver::AreAttached(
    const std::vector<VolumeRequest>& requests, const std::string& node_id, const Call& /*call*/) {
  std::map<std::string, bool> verdicts;
  for (const VolumeRequest& request : requests) {
    verdicts[request.volume.handle] = node_id == kNodeId && volume(request.volume.handle).attached;
  }
  return verdicts;
}

Result<std::shared_ptr<SimDriver>> SimDriver::Reach(const DriverQuery& query) {
  if (!reachable || query.name != kName) return Retry("no driver named {} listens", query.name);
  return std::shared_ptr<SimDriver>(std::shared_ptr<void>(), this);  // It owns nothing.
}

Result<std::shared_ptr<Driver>> SimDriver::FindDriver(const DriverQuery& query, const Call&) {
  return CSI_TRY(Reach(query));
}

Result<std::shared_ptr<Attacher>> SimDriver::FindAttacher(const DriverQuery& query, const Call&) {
  auto self = CSI_TRY(Reach(query));
  return attaches ? self : nullptr;
}

Result<std::shared_ptr<Provisioner>> SimDriver::FindProvisioner(const DriverQuery& query,
                                                                const Call&) {
  CSI_TRY(Reach(query));
  return nullptr;
}

}  // namespace csi_shim::test
