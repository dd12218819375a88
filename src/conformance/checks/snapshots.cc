// The calls about snapshots and groups of them. What they hold is for scripts.cc.
#include <algorithm>

#include "conformance/check.h"
#include "conformance/steps.h"
#include "csi.pb.h"

namespace csi_shim::conformance {
namespace {

// Of new volumes: one for a snapshot, and two for a group.
Verdict PlanSnapshot(Trial& trial, Rpc rpc, Subject& snapshot, std::string_view label = "a") {
  snapshot = SnapshotOf(trial, {});
  for (int count = rpc == Rpc::kSnapshot ? 1 : 2; count > 0; --count) {
    Subject volume = NewSubject(trial, fmt::format("{}{}", label, count));
    CSI_TRY(Do(trial, Rpc::kCreate, volume));
    snapshot.source_volumes.push_back(volume.id());
  }
  return {};
}

Verdict NewSnapshot(Trial& trial, Rpc rpc, Subject& snapshot) {
  CSI_TRY(PlanSnapshot(trial, rpc, snapshot));
  return TakeSnapshot(trial, rpc, snapshot);
}

Verdict ExpectDescription(const csi::v1::Snapshot& seen, const Subject& snapshot) {
  if (seen.snapshot_id() == snapshot.id() &&
      seen.source_volume_id() == snapshot.source_volumes.front() && seen.has_creation_time() &&
      seen.size_bytes() >= 0) {
    return {};
  }
  return Verdict::Fail("its id, its source and its time",
                       "the snapshot is " + seen.ShortDebugString());
}

Verdict ExpectDescription(const csi::v1::VolumeGroupSnapshot& seen, const Subject& group) {
  std::vector<std::string> sources;
  for (const csi::v1::Snapshot& member : seen.snapshots()) {
    if (!member.snapshot_id().empty()) sources.push_back(member.source_volume_id());
  }
  if (seen.group_snapshot_id() == group.id() && seen.has_creation_time() &&
      std::ranges::is_permutation(sources, group.source_volumes))
    return {};
  return Verdict::Fail("its id, its time and a snapshot of each volume",
                       "the group is " + seen.ShortDebugString());
}

// `asking` makes it or gets it.
Verdict DescribesASnapshot(Trial& trial, Rpc making, Rpc asking) {
  namespace v1 = csi::v1;
  Subject subject;
  CSI_TRY(PlanSnapshot(trial, making, subject));
  if (asking != making) CSI_TRY(TakeSnapshot(trial, making, subject));
  const Reply reply = trial.Send(asking, subject);
  CSI_TRY(ExpectOk(reply));
  Absorb(reply, subject);
  if (asking == Rpc::kGetSnapshot)
    return ExpectDescription(reply.As<v1::GetSnapshotResponse>().snapshot(), subject);
  if (asking == Rpc::kGetGroup)
    return ExpectDescription(reply.As<v1::GetVolumeGroupSnapshotResponse>().group_snapshot(),
                             subject);
  CSI_TRY(making == Rpc::kSnapshot
              ? ExpectDescription(reply.As<v1::CreateSnapshotResponse>().snapshot(), subject)
              : ExpectDescription(
                    reply.As<v1::CreateVolumeGroupSnapshotResponse>().group_snapshot(), subject));
  return TakeSnapshot(trial, making, subject);
}

Verdict DeletesTwice(Trial& trial, Rpc rpc) {
  Subject snapshot;
  CSI_TRY(NewSnapshot(trial, rpc, snapshot));
  CSI_TRY(Do(trial, UndoOf(rpc).value(), snapshot));
  CSI_TRY(Do(trial, UndoOf(rpc).value(), snapshot).When("the second time"));
  const Rpc get = rpc == Rpc::kSnapshot ? Rpc::kGetSnapshot : Rpc::kGetGroup;
  return Takes(trial, get)
             ? ExpectCode(trial.Send(get, snapshot), {grpc::NOT_FOUND}).When("once it is deleted")
             : Verdict();
}

Verdict GivesTheSameSnapshot(Trial& trial, Rpc rpc) {
  Subject first;
  CSI_TRY(NewSnapshot(trial, rpc, first));
  Subject second = first;
  CSI_TRY(Do(trial, rpc, second).When("the second time"));
  if (second.id() == first.id() && std::ranges::is_permutation(second.snapshots, first.snapshots))
    return {};
  return Verdict::Fail(
      "the same ids", fmt::format("{} became {}, or its members changed", first.id(), second.id()));
}

Verdict RefusesAnotherSource(Trial& trial, Rpc rpc) {
  Subject first;
  Subject second;
  CSI_TRY(NewSnapshot(trial, rpc, first));
  CSI_TRY(PlanSnapshot(trial, rpc, second, "b"));
  return ExpectCode(trial.Send(rpc, second), {grpc::ALREADY_EXISTS});
}

Verdict TakesLongSnapshotNames(Trial& trial) {
  Subject one;
  CSI_TRY(PlanSnapshot(trial, Rpc::kSnapshot, one));
  one.name.resize(kLongestName, 'x');
  Subject other = one;
  other.name.back() = 'y';
  CSI_TRY(TakeSnapshot(trial, Rpc::kSnapshot, one));
  CSI_TRY(TakeSnapshot(trial, Rpc::kSnapshot, other));
  return one.id() != other.id()
             ? Verdict()
             : Verdict::Fail("two snapshots", "both names give the id " + one.id());
}

void AddSnapshotChecks(Rpc rpc, Rpc get, std::string_view noun, Checks& checks) {
  const auto add = [&](std::string_view id, Rpc about, std::string_view rule,
                       std::function<Verdict(Trial&, Rpc)> run) {
    std::vector<Need> all = NeedsOfCall(rpc, {needs::kOwnVolume});
    if (about == Rpc::kGetSnapshot) all = NeedsOfCall(about, all);
    checks.push_back(
        {.id = std::string(id),
         .section = std::string(MethodOf(about)),
         .rule = fmt::format(fmt::runtime(rule), noun),
         .needs = std::move(all),
         .run = [rpc, run = std::move(run)](Trial& trial) { return run(trial, rpc); }});
  };
  const Rpc remove = UndoOf(rpc).value();
  add(InfoOf(rpc).owner, rpc, "A {} gets an id, its sources and a time, and becomes ready.",
      [](Trial& trial, Rpc making) { return DescribesASnapshot(trial, making, making); });
  add(InfoOf(get).owner, get, "A {} is described later as it was made.",
      [get](Trial& trial, Rpc making) { return DescribesASnapshot(trial, making, get); });
  add(InfoOf(remove).owner, remove, "A {} can be deleted, twice, and is then not found.",
      DeletesTwice);
  if (rpc == Rpc::kGroupSnapshot)
    add("repeat.group-snapshot", rpc, "The same request gives the same {}.", GivesTheSameSnapshot);
  add(fmt::format("conflict.{}", InfoOf(rpc).step), rpc,
      "The name of a {} with other sources answers ALREADY_EXISTS.", RefusesAnotherSource);
  checks.back().same_fault_as = {fmt::format("repeat.{}", InfoOf(rpc).step)};
}

}  // namespace

Checks SnapshotChecks() {
  Checks checks;
  AddSnapshotChecks(Rpc::kSnapshot, Rpc::kGetSnapshot, "snapshot", checks);
  checks.push_back({.id = "snapshot.long-names",
                    .section = "CreateSnapshot",
                    .rule = "Names of 128 bytes work, and differ by their last.",
                    .needs = NeedsOfCall(Rpc::kSnapshot, {needs::kOwnVolume}),
                    .run = TakesLongSnapshotNames});
  AddSnapshotChecks(Rpc::kGroupSnapshot, Rpc::kGetGroup, "group snapshot", checks);
  return checks;
}

}  // namespace csi_shim::conformance
