// Requests that a driver has to turn down, and how.
#include "base/text.h"
#include "conformance/check.h"
#include "conformance/discovery.h"
#include "conformance/steps.h"

namespace csi_shim::conformance {
namespace {

// What it takes for the driver to have the call at all.
std::vector<Need> NeedsOfCall(Rpc rpc) {
  std::vector<Need> all = NeedsOfStep(rpc);
  all.erase(all.begin());
  return all;
}

// With a volume of its own the check gets all else right, so that only one answer is possible. The
// user's volume is never named in a malformed request.
Verdict RequiresFields(Trial& trial, Rpc rpc, const std::vector<std::string>& fields) {
  CSI_TRY(Discover(trial));
  const bool has_volume = Takes(trial, Rpc::kCreate);
  Subject subject = has_volume ? NewSubject(trial) : UnknownSubject(trial);
  if (has_volume) CSI_TRY(DoStepsBefore(trial, IsReverse(rpc) ? OppositeOf(rpc) : rpc, subject));
  for (const std::string& field : fields) {
    subject.omitted_field = field;
    const Reply reply = trial.Send(rpc, subject);
    if (!has_volume && field != "volume_id" && reply.code == grpc::NOT_FOUND) continue;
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
  const Subject subject = UnknownSubject(trial);
  const Reply reply = trial.Send(rpc, subject);
  // The volume is not staged either, and a driver may notice that first.
  if (rpc == Rpc::kPublish && subject.staging && reply.code == grpc::FAILED_PRECONDITION) return {};
  return ExpectCode(reply, {grpc::NOT_FOUND});
}

Check UnknownVolumeCheck(Rpc rpc, Level level) {
  std::vector<Need> all = NeedsOfCall(rpc);
  // To a driver that creates no volumes, any handle may be one.
  if (level == Level::kShould) all.push_back(needs::kOwnVolume);
  return {
      .id = fmt::format("unknown-volume.{}", InfoOf(rpc).step),
      .level = level,
      .section = fmt::format("{} Errors", MethodOf(rpc)),
      .rule = fmt::format("{} answers NOT_FOUND for a volume that does not exist.", MethodOf(rpc)),
      .needs = std::move(all),
      .run = [rpc](Trial& trial) { return FindsNoVolume(trial, rpc); },
      .same_fault_as = {rpc == Rpc::kStats ? "stats.missing-path" : ""}};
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
      UnknownVolumeCheck(Rpc::kAttach, Level::kMust),
      UnknownVolumeCheck(Rpc::kStage, Level::kShould),
      UnknownVolumeCheck(Rpc::kPublish, Level::kShould),
      UnknownVolumeCheck(Rpc::kStats, Level::kMust),
      UnknownVolumeCheck(Rpc::kExpandOnNode, Level::kMust),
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
