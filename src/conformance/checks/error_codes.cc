// Requests that a driver has to turn down, and how.
#include "base/text.h"
#include "conformance/check.h"
#include "conformance/discovery.h"
#include "conformance/steps.h"

namespace csi_shim::conformance {
namespace {

// With a volume of its own the check gets all else right, so that only one answer is possible. The
// user's volume is never named in a malformed request.
Verdict RequiresFields(Trial& trial, Rpc rpc, const std::vector<std::string>& fields) {
  CSI_TRY(Discover(trial));
  const bool has_volume = Takes(trial, Rpc::kCreate);
  Subject subject = has_volume ? NewSubject(trial) : UnknownSubject(trial);
  if (has_volume) CSI_TRY(DoStepsBefore(trial, IsReverse(rpc) ? OppositeOf(rpc) : rpc, subject));
  if (rpc == Rpc::kModify) subject.mutable_parameters = trial.options().mutable_parameters;
  if (Makes(rpc) && rpc != Rpc::kCreate) subject = SnapshotOf(trial, {subject.id()});
  for (const std::string& field : fields) {
    subject.omitted_field = field;
    const Reply reply = trial.Send(rpc, subject);
    if (!has_volume && field != fields.front() && reply.code == grpc::NOT_FOUND) continue;
    CSI_TRY(ExpectCode(reply, {grpc::INVALID_ARGUMENT}).When("without " + field));
  }
  return {};
}

Check ArgumentsCheck(Rpc rpc, const std::vector<std::string>& fields) {
  return {.id = fmt::format("arguments.{}", InfoOf(rpc).step),
          .section = "Error Scheme",
          .rule = fmt::format("{} answers INVALID_ARGUMENT without `{}`.", MethodOf(rpc),
                              Join(fields, "` or `")),
          .needs = NeedsOfCall(rpc),
          .run = [=](Trial& trial) { return RequiresFields(trial, rpc, fields); }};
}

Verdict RequiresStagingPath(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(DoStepsBefore(trial, Rpc::kPublish, subject));
  subject.omitted_field = "staging_target_path";
  return ExpectCode(trial.Send(Rpc::kPublish, subject),
                    {grpc::FAILED_PRECONDITION, grpc::INVALID_ARGUMENT});
}

Verdict FindsNoVolume(Trial& trial, Rpc rpc) {
  Subject subject = UnknownSubject(trial);
  if (rpc == Rpc::kModify) subject.mutable_parameters = trial.options().mutable_parameters;
  const Reply reply = trial.Send(rpc, subject);
  // The volume is not staged either, and lacks the context that a real one has. A driver may notice
  // that first.
  const bool mounts = rpc == Rpc::kStage || rpc == Rpc::kPublish;
  if (mounts && (reply.code == grpc::FAILED_PRECONDITION || reply.code == grpc::INVALID_ARGUMENT))
    return {};
  // So it may that this is none of its ids, or that no parameter is given.
  if (reply.code == grpc::INVALID_ARGUMENT &&
      (rpc == Rpc::kExpandStorage || rpc == Rpc::kGetVolume ||
       (rpc == Rpc::kModify && subject.mutable_parameters.empty()))) {
    return Verdict::Skip(DescribeReply(reply));
  }
  return ExpectCode(reply, {grpc::NOT_FOUND});
}

Check UnknownVolumeCheck(Rpc rpc, Level level = Level::kMust) {
  const bool of_snapshot = rpc == Rpc::kGetSnapshot || rpc == Rpc::kGetGroup;
  const std::string_view noun = of_snapshot ? "snapshot" : "volume";
  std::vector<Need> all = NeedsOfCall(rpc);
  // To a driver that creates no volumes, any handle may be one.
  if (level == Level::kShould) all.push_back(needs::kOwnVolume);
  return {.id = fmt::format("unknown-{}.{}", noun, InfoOf(rpc).step),
          .level = level,
          .section = fmt::format("{} Errors", MethodOf(rpc)),
          .rule = fmt::format("{} answers NOT_FOUND for a {} that does not exist.", MethodOf(rpc),
                              noun),
          .needs = std::move(all),
          .run = [rpc](Trial& trial) { return FindsNoVolume(trial, rpc); },
          .same_fault_as = {rpc == Rpc::kStats ? "stats.missing-path"
                                               : std::string(InfoOf(rpc).owner)}};
}

Check NothingToDeleteCheck(Rpc rpc) {
  return {.id = fmt::format("nothing-to-undo.{}", InfoOf(rpc).step),
          .section = std::string(MethodOf(rpc)),
          .rule = fmt::format("{} answers OK for an id that the driver never gave.", MethodOf(rpc)),
          .needs = NeedsOfCall(rpc),
          .run = [rpc](Trial& trial) { return ExpectOk(trial.Send(rpc, UnknownSubject(trial))); },
          .same_fault_as = {rpc == Rpc::kDelete ? "repeat.delete" : ""}};
}

Verdict FindsNoNode(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(Do(trial, Rpc::kCreate, subject));
  subject.node_id = "no-such-node-" + trial.session().token;
  return ExpectCode(trial.Send(Rpc::kAttach, subject), {grpc::NOT_FOUND});
}

Verdict EnforcesAttachLimit(Trial& trial) {
  const std::int64_t limit = trial.abilities().this_node.max_volumes;
  constexpr std::int64_t kMostToCreate = 256;
  if (limit <= 0 || limit > kMostToCreate) {
    return Verdict::Skip(fmt::format("the node has no limit of at most {} volumes", kMostToCreate));
  }
  for (std::int64_t attached = 0; attached <= limit; ++attached) {
    Subject subject = NewSubject(trial, std::to_string(attached));
    CSI_TRY(Do(trial, Rpc::kCreate, subject));
    const Reply reply = trial.Send(Rpc::kAttach, subject);
    // The node may have had volumes already.
    if (reply.code == grpc::RESOURCE_EXHAUSTED) break;
    CSI_TRY(ExpectCode(reply, {attached < limit ? grpc::OK : grpc::RESOURCE_EXHAUSTED}));
  }
  return {};
}

}  // namespace

Checks ErrorCodeChecks() {
  return {
      UnknownVolumeCheck(Rpc::kAttach),
      UnknownVolumeCheck(Rpc::kStage, Level::kShould),
      UnknownVolumeCheck(Rpc::kPublish, Level::kShould),
      UnknownVolumeCheck(Rpc::kStats),
      UnknownVolumeCheck(Rpc::kExpandOnNode),
      UnknownVolumeCheck(Rpc::kExpandStorage),
      UnknownVolumeCheck(Rpc::kValidate),
      UnknownVolumeCheck(Rpc::kGetVolume),
      UnknownVolumeCheck(Rpc::kModify),
      UnknownVolumeCheck(Rpc::kGetSnapshot),
      UnknownVolumeCheck(Rpc::kGetGroup),
      NothingToDeleteCheck(Rpc::kDelete),
      NothingToDeleteCheck(Rpc::kDeleteSnapshot),
      NothingToDeleteCheck(Rpc::kDeleteGroup),
      {.id = "attach.unknown-node",
       .section = "ControllerPublishVolume Errors",
       .rule = "Attaching to a node that does not exist answers NOT_FOUND.",
       .needs = NeedsOfStep(Rpc::kAttach),
       .run = FindsNoNode},
      {.id = "attach.limit",
       .section = "ControllerPublishVolume Errors",
       .rule = "Attaching more volumes than the node's limit answers RESOURCE_EXHAUSTED.",
       .needs = {needs::kOwnVolume, needs::kAttach, needs::kByName},
       .run = EnforcesAttachLimit},
      ArgumentsCheck(Rpc::kCreate, {"name", "volume_capabilities"}),
      ArgumentsCheck(Rpc::kDelete, {"volume_id"}),
      ArgumentsCheck(Rpc::kValidate, {"volume_id", "volume_capabilities"}),
      ArgumentsCheck(Rpc::kGetVolume, {"volume_id"}),
      ArgumentsCheck(Rpc::kExpandStorage, {"volume_id", "capacity_range"}),
      ArgumentsCheck(Rpc::kModify, {"volume_id"}),
      ArgumentsCheck(Rpc::kSnapshot, {"name", "source_volume_id"}),
      ArgumentsCheck(Rpc::kDeleteSnapshot, {"snapshot_id"}),
      ArgumentsCheck(Rpc::kGetSnapshot, {"snapshot_id"}),
      ArgumentsCheck(Rpc::kGroupSnapshot, {"name", "source_volume_ids"}),
      ArgumentsCheck(Rpc::kDeleteGroup, {"group_snapshot_id"}),
      ArgumentsCheck(Rpc::kGetGroup, {"group_snapshot_id"}),
      ArgumentsCheck(Rpc::kHealth, {"volume_id"}),
      ArgumentsCheck(Rpc::kAttach, {"volume_id", "node_id", "volume_capability"}),
      ArgumentsCheck(Rpc::kDetach, {"volume_id"}),
      ArgumentsCheck(Rpc::kStage, {"volume_id", "staging_target_path", "volume_capability"}),
      ArgumentsCheck(Rpc::kUnstage, {"volume_id", "staging_target_path"}),
      ArgumentsCheck(Rpc::kPublish, {"volume_id", "target_path", "volume_capability"}),
      ArgumentsCheck(Rpc::kUnpublish, {"volume_id", "target_path"}),
      ArgumentsCheck(Rpc::kStats, {"volume_id", "volume_path"}),
      ArgumentsCheck(Rpc::kExpandOnNode, {"volume_id", "volume_path"}),
      {.id = "arguments.staging-path",
       .section = "NodePublishVolume Errors",
       .rule = "A driver that stages refuses a publish without `staging_target_path`.",
       .needs = NeedsOfStep(Rpc::kStage, {needs::kRisk}),
       .run = RequiresStagingPath},
  };
}

}  // namespace csi_shim::conformance
