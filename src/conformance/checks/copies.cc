// Restores and clones that must be refused, and the members of a group. scripts.cc has the rest.
#include "conformance/check.h"
#include "conformance/procedures.h"
#include "conformance/steps.h"
#include "conformance/volume_io.h"

namespace csi_shim::conformance {
namespace {

Verdict FindsNoSource(Trial& trial, bool is_clone) {
  Subject copy = NewSubject(trial);
  (is_clone ? copy.source_volumes : copy.snapshots).push_back(UnknownSubject(trial).id());
  return ExpectCode(trial.Send(Rpc::kCreate, copy), {grpc::NOT_FOUND});
}

// The volume that exists is empty, so an OK would hand out that as the copy.
Verdict RefusesOtherContent(Trial& trial, bool is_clone) {
  Subject source = NewSubject(trial, "source");
  Subject volume = NewSubject(trial);
  CSI_TRY(Do(trial, Rpc::kCreate, source));
  CSI_TRY(Do(trial, Rpc::kCreate, volume));
  Subject snapshot = SnapshotOf(trial, {source.id()});
  if (!is_clone) CSI_TRY(TakeSnapshot(trial, Rpc::kSnapshot, snapshot));
  (is_clone ? volume.source_volumes : volume.snapshots)
      .push_back((is_clone ? source : snapshot).id());
  return ExpectCode(trial.Send(Rpc::kCreate, volume), {grpc::ALREADY_EXISTS});
}

Verdict ForgetsADeletedSnapshot(Trial& trial) {
  Subject source = NewSubject(trial);
  CSI_TRY(Do(trial, Rpc::kCreate, source));
  Subject snapshot = SnapshotOf(trial, {source.id()});
  CSI_TRY(TakeSnapshot(trial, Rpc::kSnapshot, snapshot));
  CSI_TRY(Do(trial, Rpc::kDeleteSnapshot, snapshot));
  Subject copy = NewSubject(trial, "copy");
  copy.snapshots = {snapshot.id()};
  if (!trial.Send(Rpc::kCreate, copy).ok()) return {};
  return Verdict::Fail("no restore of a deleted snapshot", "CreateVolume answered OK");
}

Verdict RestoresEachMember(Trial& trial) {
  const auto write_offline = [&](Subject& volume) {
    CSI_TRY(DoSteps(trial, Rpc::kAttach, Rpc::kPublish, volume));
    CSI_TRY(WriteMarker(trial, volume));
    return TakeDown(trial, volume);
  };
  Subject group = SnapshotOf(trial, {});
  std::vector<Subject> sources = {NewSubject(trial, "a"), NewSubject(trial, "b")};
  for (Subject& source : sources) {
    CSI_TRY(Do(trial, Rpc::kCreate, source));
    CSI_TRY(write_offline(source));
    group.source_volumes.push_back(source.id());
  }
  CSI_TRY(TakeSnapshot(trial, Rpc::kGroupSnapshot, group));
  for (Subject& source : sources) CSI_TRY(write_offline(source));
  if (group.snapshots.empty())
    return Verdict::Fail("members", "the group has none").PreventedBy("group.succeeds");
  for (std::size_t member = 0; member < group.snapshots.size(); ++member) {
    Subject copy = NewSubject(trial, fmt::format("copy{}", member));
    copy.snapshots = {group.snapshots[member]};
    CSI_TRY(CreateCopy(trial, copy));
    CSI_TRY(write_offline(copy).When("in a member's restore,"));
  }
  return {};
}

void AddCopyChecks(bool is_clone, Checks& checks) {
  const auto add = [&](std::string_view name, std::string_view rule, Verdict (*run)(Trial&, bool)) {
    checks.push_back(
        {.id = fmt::format("{}.{}", is_clone ? "clone" : "snapshot", name),
         .section = "CreateVolume (VolumeContentSource)",
         .rule = fmt::format(fmt::runtime(rule), is_clone ? "clone" : "restore"),
         .needs = {needs::Capability(is_clone ? "CLONE_VOLUME" : "CREATE_DELETE_SNAPSHOT"),
                   needs::kOwnVolume},
         .run = [=](Trial& trial) { return run(trial, is_clone); }});
  };
  add("unknown-source", "A {} of what does not exist answers NOT_FOUND.", FindsNoSource);
  add("name-taken", "A {} with the name of an empty volume answers ALREADY_EXISTS.",
      RefusesOtherContent);
}

}  // namespace

Checks CopyChecks() {
  Checks checks;
  AddCopyChecks(/*is_clone=*/false, checks);
  checks.push_back({.id = "snapshot.removes",
                    .section = "DeleteSnapshot",
                    .rule = "A deleted snapshot cannot be restored.",
                    .needs = NeedsOfCall(Rpc::kSnapshot, {needs::kOwnVolume}),
                    .run = ForgetsADeletedSnapshot,
                    .same_fault_as = {"snapshot.deletes", "snapshot.unknown-source"}});
  checks.push_back(
      {.id = "group.restores",
       .section = "CreateVolumeGroupSnapshot",
       .rule = "Each member of a group snapshot restores its own volume's data of that moment.",
       .needs = NeedsOfCall(Rpc::kGroupSnapshot, {needs::kOwnVolume, needs::kWrites}),
       .run = RestoresEachMember,
       .same_fault_as = {"snapshot.restores", "group.succeeds"}});
  AddCopyChecks(/*is_clone=*/true, checks);
  return checks;
}

}  // namespace csi_shim::conformance
