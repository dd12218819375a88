// Restores and clones, judged by their data. A volume is detached whenever it is copied, which
// every driver supports.
#include "conformance/check.h"
#include "conformance/steps.h"
#include "conformance/volume_io.h"
#include "csi.pb.h"

namespace csi_shim::conformance {
namespace {

// Mounts a volume that exists, for one write or one look.
Verdict WriteOffline(Trial& trial, Subject& volume, std::string_view marker) {
  CSI_TRY(DoSteps(trial, Rpc::kAttach, Rpc::kPublish, volume));
  CSI_TRY(WriteMarker(trial, volume, marker));
  return TakeDown(trial, volume);
}

Verdict ExpectOffline(Trial& trial, Subject& volume, std::string_view marker,
                      std::string_view when) {
  CSI_TRY(DoSteps(trial, Rpc::kAttach, Rpc::kPublish, volume).When(when));
  CSI_TRY(ExpectMarker(trial, volume, marker).When(when));
  return TakeDown(trial, volume);
}

Verdict NewVolumeWith(Trial& trial, const std::string& marker, Subject& volume) {
  volume = NewSubject(trial, marker);
  CSI_TRY(Do(trial, Rpc::kCreate, volume));
  return WriteOffline(trial, volume, marker);
}

Verdict CreateCopy(Trial& trial, Subject& copy) {
  const Reply reply = trial.Send(Rpc::kCreate, copy);
  const bool is_clone = copy.snapshots.empty();
  CSI_TRY(
      ExpectCode(reply, {grpc::OK}).PreventedBy(is_clone ? "clone.copies" : "snapshot.restores"));
  Absorb(reply, copy);
  // Without it external-provisioner deletes the volume again.
  const auto& source = reply.As<csi::v1::CreateVolumeResponse>().volume().content_source();
  if (is_clone ? source.volume().volume_id() == copy.source_volumes.front()
               : source.snapshot().snapshot_id() == copy.snapshots.front())
    return {};
  return Verdict::Fail("a reply that names the content source", "it does not")
      .PreventedBy(is_clone ? "clone.copies" : "snapshot.restores");
}

Verdict Restore(Trial& trial, const std::string& snapshot, std::string_view label, Subject& copy) {
  copy = NewSubject(trial, label);
  copy.snapshots = {snapshot};
  return CreateCopy(trial, copy);
}

// A source that holds "source", and a copy of it.
struct Copying {
  Subject source;
  Subject snapshot;  // Unused for a clone.
  Subject copy;

  // A snapshot is restored only after the source has changed to "later".
  Verdict Make(Trial& trial, bool is_clone) {
    CSI_TRY(NewVolumeWith(trial, "source", source));
    if (is_clone) {
      copy = NewSubject(trial, "copy");
      copy.source_volumes = {source.id()};
      return CreateCopy(trial, copy);
    }
    snapshot = SnapshotOf(trial, {source.id()});
    CSI_TRY(TakeSnapshot(trial, Rpc::kSnapshot, snapshot));
    CSI_TRY(WriteOffline(trial, source, "later"));
    return Restore(trial, snapshot.id(), "copy", copy);
  }
};

Verdict CopiesTheData(Trial& trial, bool is_clone) {
  Copying copying;
  CSI_TRY(copying.Make(trial, is_clone));
  return ExpectOffline(trial, copying.copy, "source", "in the new volume");
}

Verdict CopyIsIndependent(Trial& trial, bool is_clone) {
  Copying copying;
  CSI_TRY(copying.Make(trial, is_clone));
  CSI_TRY(WriteOffline(trial, copying.source, "last"));
  CSI_TRY(
      ExpectOffline(trial, copying.copy, "source", "in the copy, after a write to its source,"));
  CSI_TRY(WriteOffline(trial, copying.copy, "copy"));
  CSI_TRY(
      ExpectOffline(trial, copying.source, "last", "in the source, after a write to its copy,"));
  if (is_clone) return {};
  Subject second;
  CSI_TRY(Restore(trial, copying.snapshot.id(), "second", second));
  return ExpectOffline(trial, second, "source", "in a second restore, after a write to the first,");
}

// A driver may refuse to delete what others depend on.
Verdict DeleteIfAllowed(Trial& trial, Rpc rpc, const Subject& subject) {
  return ExpectCode(trial.Send(rpc, subject), {grpc::OK, grpc::FAILED_PRECONDITION})
      .PreventedBy(InfoOf(rpc).owner);
}

Verdict CopyOutlivesItsSource(Trial& trial, bool is_clone) {
  Copying copying;
  CSI_TRY(copying.Make(trial, is_clone));
  CSI_TRY(DeleteIfAllowed(trial, Rpc::kDelete, copying.source));
  if (!is_clone) {
    constexpr std::string_view kWhen = "restoring after the source was deleted,";
    Subject second;
    CSI_TRY(Restore(trial, copying.snapshot.id(), "second", second).When(kWhen));
    CSI_TRY(ExpectOffline(trial, second, "source", kWhen));
    CSI_TRY(DeleteIfAllowed(trial, Rpc::kDeleteSnapshot, copying.snapshot));
  }
  return ExpectOffline(trial, copying.copy, "source", "after what it was made from was deleted");
}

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
  std::map<std::string, std::string> markers;  // By volume id.
  Subject group = SnapshotOf(trial, {});
  std::vector<Subject> sources(2);
  for (Subject& source : sources) {
    const std::string marker = fmt::format("source{}", markers.size());
    CSI_TRY(NewVolumeWith(trial, marker, source));
    markers[source.id()] = marker;
    group.source_volumes.push_back(source.id());
  }
  CSI_TRY(TakeSnapshot(trial, Rpc::kGroupSnapshot, group));
  const Reply reply = trial.Send(Rpc::kGroupSnapshot, group);
  CSI_TRY(ExpectOk(reply));
  for (Subject& source : sources) CSI_TRY(WriteOffline(trial, source, "later"));
  const auto& members =
      reply.As<csi::v1::CreateVolumeGroupSnapshotResponse>().group_snapshot().snapshots();
  if (members.empty())
    return Verdict::Fail("members", "the group has none").PreventedBy("group.succeeds");
  for (const csi::v1::Snapshot& member : members) {
    const std::string& marker = markers[member.source_volume_id()];
    Subject copy;
    CSI_TRY(Restore(trial, member.snapshot_id(), "of-" + marker, copy));
    CSI_TRY(ExpectOffline(trial, copy, marker, "in a member's restore"));
  }
  return {};
}

void AddCopyChecks(bool is_clone, Checks& checks) {
  const std::string group = is_clone ? "clone" : "snapshot";
  const std::string plain = is_clone ? "clone.copies" : "snapshot.restores";
  const auto add = [&](std::string id, std::string_view rule, Verdict (*run)(Trial&, bool),
                       bool writes) {
    std::vector<Need> all = {
        needs::Capability(is_clone ? "CLONE_VOLUME" : "CREATE_DELETE_SNAPSHOT"), needs::kOwnVolume};
    if (writes) all.push_back(needs::kWrites);
    checks.push_back({.id = std::move(id),
                      .section = "CreateVolume (VolumeContentSource)",
                      .rule = fmt::format(fmt::runtime(rule), is_clone ? "clone" : "restore"),
                      .needs = std::move(all),
                      .run = [=](Trial& trial) { return run(trial, is_clone); }});
    if (writes)
      checks.back().same_fault_as = {plain, "data.survives-unpublish", "data.survives-unstage",
                                     "data.survives-detach", "data.volumes-distinct"};
  };
  add(plain, "A {} names its source, and has the data of the moment that was copied.",
      CopiesTheData, true);
  add(group + ".independent", "A write to a {} or to its source reaches no other.",
      CopyIsIndependent, true);
  add(group + ".outlives-source", "Deleting what a {} is made from is refused, or loses nothing.",
      CopyOutlivesItsSource, true);
  add(group + ".unknown-source", "A {} of what does not exist answers NOT_FOUND.", FindsNoSource,
      false);
  add(group + ".name-taken", "A {} with the name of an empty volume answers ALREADY_EXISTS.",
      RefusesOtherContent, false);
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
