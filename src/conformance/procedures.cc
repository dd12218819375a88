#include "conformance/procedures.h"

#include <map>

#include "conformance/compare.h"
#include "conformance/steps.h"
#include "csi.pb.h"
#include "kernel_view/health.h"

namespace csi_shim::conformance {
namespace {

Verdict GrowStorage(Trial& trial, const Subject& volume, bool& needs_node) {
  const Reply reply = trial.Send(Rpc::kExpandStorage, volume);
  CSI_TRY(ExpectOk(reply));
  const auto& grown = reply.As<csi::v1::ControllerExpandVolumeResponse>();
  needs_node = grown.node_expansion_required();
  if (grown.capacity_bytes() >= volume.bytes || !trial.Enforces("expand.capacity"))
    return CompareWithModel(trial);
  return Verdict::Fail(
      "a reply with the new capacity",
      fmt::format("it has {} bytes in place of {}", grown.capacity_bytes(), volume.bytes));
}

Verdict GrowOnNode(Trial& trial, Subject& user) {
  Verdict grown = Do(trial, Rpc::kExpandOnNode, user);
  if (grown.code() == grpc::FAILED_PRECONDITION && user.staging) {
    // The driver cannot grow a filesystem that is in use, so it gets a new stage to do it in.
    grown = WhileDown(trial, user, Rpc::kUnstage, [&] {
      Subject staged = user;
      staged.target = *user.staging;
      CSI_TRY(Do(trial, Rpc::kStage, user));
      return Do(trial, Rpc::kExpandOnNode, staged);
    });
  }
  return grown.code() == grpc::FAILED_PRECONDITION ? Verdict::Skip(grown.seen()) : grown;
}

}  // namespace

Verdict WhileDown(Trial& trial, Subject& volume, Rpc deepest,
                  const std::function<Verdict()>& work) {
  std::vector<Model::Place> targets;
  for (const auto& [path, place] : trial.model().places()) {
    if (place.is_target && place.subject.id() == volume.id() && place.state != Model::State::kGone)
      targets.push_back(place);
  }
  for (Model::Place& target : targets) CSI_TRY(Do(trial, Rpc::kUnpublish, target.subject));
  CSI_TRY(DoSteps(trial, Rpc::kUnstage, deepest, volume));
  Verdict worked = work();
  // After a refusal the volume is as it was, and its users want it back.
  if (!worked && worked.code() == grpc::OK) return worked;
  CSI_TRY(DoSteps(trial, OppositeOf(deepest), Rpc::kStage, volume));
  for (Model::Place& target : targets) {
    target.subject.request.publish_context = volume.request.publish_context;
    if (target.state != Model::State::kUnknown) CSI_TRY(Do(trial, Rpc::kPublish, target.subject));
  }
  return worked;
}

Verdict Expand(Trial& trial, Subject& user, bool offline) {
  bool needs_node = true;
  bool is_excused = false;
  std::int64_t granted = 0;
  if (Takes(trial, Rpc::kExpandStorage)) {
    const auto grow = [&]() -> Verdict {
      CSI_TRY(GrowStorage(trial, user, needs_node));
      if (!needs_node || !trial.Enforces("repeat.expand")) return {};
      // A caller that has lost the first answer obeys the second.
      const Reply again = trial.Send(Rpc::kExpandStorage, user);
      if (!ExpectOk(again)) return {};
      const auto& answer = again.As<csi::v1::ControllerExpandVolumeResponse>();
      is_excused = !answer.node_expansion_required();
      granted = answer.capacity_bytes();
      return {};
    };
    CSI_TRY(offline || !trial.abilities().Has("ONLINE") ? WhileDown(trial, user, Rpc::kDetach, grow)
                                                        : grow());
  }
  const Verdict grown = needs_node && !is_excused ? GrowOnNode(trial, user) : Verdict();
  // Without its code this cannot pass for a size that the driver may turn down.
  if (grown.code() == grpc::OUT_OF_RANGE && granted == user.bytes)
    return Verdict::Fail("a node that takes the size which its controller has granted",
                         grown.seen());
  CSI_TRY(grown);
  Model::Volume& volume = trial.model().volume(user.id());
  volume.promised_bytes = user.bytes;
  volume.capacity = std::max(volume.capacity, user.bytes);
  volume.size_check = is_excused ? "repeat.expand" : "expand.grows";
  return CompareWithModel(trial);
}

Verdict CreateCopy(Trial& trial, Subject& copy) {
  const bool is_clone = copy.snapshots.empty();
  const std::string_view owner = is_clone ? "clone.copies" : "snapshot.restores";
  const Reply reply = trial.Send(Rpc::kCreate, copy);
  CSI_TRY(ExpectCode(reply, {grpc::OK}).PreventedBy(owner));
  Absorb(reply, copy);
  // Without it external-provisioner deletes the volume again.
  const auto& source = reply.As<csi::v1::CreateVolumeResponse>().volume().content_source();
  if (is_clone ? source.volume().volume_id() == copy.source_volumes.front()
               : source.snapshot().snapshot_id() == copy.snapshots.front())
    return CompareWithModel(trial);
  return Verdict::Fail("a reply that names the content source", "it does not").PreventedBy(owner);
}

Verdict RemountWhatDied(Trial& trial) {
  std::map<std::string, Subject> dead;
  for (const auto& [path, place] : trial.model().places()) {
    const auto mount = place.state == Model::State::kLive
                           ? CSI_TRY(trial.session().mounts.Find(path))
                           : std::nullopt;
    if (!mount || !mount->fs_type.starts_with("fuse")) continue;
    const auto health = CSI_TRY(CheckHealth(trial.session().kernel(), {path},
                                            {.timeout = trial.session().patience.limit()}));
    if (health.front().state == MountState::kBroken)
      dead.emplace(place.subject.id(), place.subject);
  }
  for (const auto& [id, volume] : dead) trial.model().Mark(id, Model::State::kDead);
  for (auto& [id, volume] : dead) {
    trial.session().warnings.insert(
        "its FUSE servers die with the driver, so each upgrade of it takes the volumes from their "
        "workloads");
    CSI_TRY(WhileDown(trial, volume, Rpc::kUnstage, [] { return Verdict(); })
                .When("once its FUSE server had died with the driver,")
                .PreventedBy("helper.teardown"));
  }
  return {};
}

}  // namespace csi_shim::conformance
