// What CreateVolume makes, and what DeleteVolume takes away.
#include <algorithm>
#include <tuple>

#include "conformance/check.h"
#include "conformance/steps.h"
#include "conformance/volume_io.h"
#include "csi.pb.h"

namespace csi_shim::conformance {
namespace {

Verdict CreateAndDescribe(Trial& trial, Subject& subject, csi::v1::Volume& volume) {
  const Reply reply = trial.Send(Rpc::kCreate, subject);
  CSI_TRY(ExpectOk(reply));
  Absorb(reply, subject);
  volume = reply.As<csi::v1::CreateVolumeResponse>().volume();
  // Zero means that the driver does not know.
  const std::int64_t capacity = volume.capacity_bytes();
  if (capacity == 0 ||
      (capacity >= subject.bytes && (subject.limit_bytes == 0 || capacity <= subject.limit_bytes)))
    return {};
  return Verdict::Fail(fmt::format("a capacity of at least {} bytes{}", subject.bytes,
                                   subject.limit_bytes == 0
                                       ? ""
                                       : fmt::format(" and at most {}", subject.limit_bytes)),
                       fmt::format("it is {}", capacity))
      .SameFaultAs("create.size");
}

Verdict ChoosesASize(Trial& trial) {
  Subject subject = NewSubject(trial);
  subject.omitted_field = "capacity_range";
  return Do(trial, Rpc::kCreate, subject);
}

// What the workload sees is a rule of the model.
Verdict IsLargeEnough(Trial& trial) {
  // A size that is not round shows any rounding down.
  for (const int odd : {0, 12345}) {
    Subject subject = NewSubject(trial, std::to_string(odd));
    subject.bytes += odd;
    csi::v1::Volume volume;
    const Verdict made = CreateAndDescribe(trial, subject, volume);
    if (odd != 0 && RefusesTheSize(made)) break;
    CSI_TRY(made);
    CSI_TRY(DoSteps(trial, Rpc::kAttach, Rpc::kDetach, subject));
  }
  return {};
}

Verdict KeepsToTheLimit(Trial& trial) {
  Subject exact = NewSubject(trial, "exact");
  exact.limit_bytes = ++exact.bytes;
  csi::v1::Volume volume;
  if (Verdict made = CreateAndDescribe(trial, exact, volume); !made && !RefusesTheSize(made))
    return made;
  Subject impossible = NewSubject(trial, "impossible");
  impossible.limit_bytes = impossible.bytes / 2;
  return ExpectCode(trial.Send(Rpc::kCreate, impossible),
                    {grpc::OUT_OF_RANGE, grpc::INVALID_ARGUMENT})
      .When("for a limit below the required size,");
}

Verdict RefusesAnotherSize(Trial& trial) {
  Subject subject = NewSubject(trial);
  csi::v1::Volume volume;
  // With a limit, the volume is too small for the second request even if its capacity is unknown.
  subject.limit_bytes = subject.bytes;
  Verdict made = CreateAndDescribe(trial, subject, volume);
  if (RefusesTheSize(made)) {
    subject.limit_bytes = 0;
    made = CreateAndDescribe(trial, subject, volume);
    if (made && volume.capacity_bytes() == 0) return Verdict::Skip("the driver gives no capacity");
  }
  if (made.code() != grpc::OK || made.kind() == Verdict::Kind::kUnfinished) return made;
  subject.bytes = subject.limit_bytes = 2 * std::max(subject.bytes, volume.capacity_bytes());
  return ExpectCode(trial.Send(Rpc::kCreate, subject), {grpc::ALREADY_EXISTS});
}

Verdict TellsNamesApart(Trial& trial, Subject one, Subject other) {
  CSI_TRY(Do(trial, Rpc::kCreate, one));
  CSI_TRY(Do(trial, Rpc::kCreate, other));
  if (one.id() == other.id())
    return Verdict::Fail("two volumes", "both names give the id " + one.id());
  return DoSteps(trial, Rpc::kAttach, Rpc::kDelete, one);
}

Verdict TakesLongNames(Trial& trial) {
  Subject one = NewSubject(trial, "a");
  Subject other = NewSubject(trial, "b");
  one.name.resize(kLongestName, 'x');
  other.name = one.name;
  other.name.back() = 'y';
  return TellsNamesApart(trial, one, other);
}

// No name has a slash or a shell's punctuation, by which a careless driver would reach others'
// data.
Verdict TakesOddNames(Trial& trial) {
  Subject one = NewSubject(trial, "a");
  Subject other = NewSubject(trial, "b");
  other.name = one.name + "-é数.Z";
  one.name += "-é数.z";
  const Verdict verdict = TellsNamesApart(trial, one, other);
  return verdict.code() == grpc::INVALID_ARGUMENT && verdict.obstacle() == "create.succeeds"
             ? Verdict()
             : verdict;
}

Verdict KeepsIdsShort(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(Do(trial, Rpc::kCreate, subject));
  if (subject.id().size() <= kLongestName) return {};
  return Verdict::Fail("an id of at most 128 bytes", fmt::format("it has {}", subject.id().size()));
}

Verdict ExpectReachable(const csi::v1::Volume& volume, const StringMap& place) {
  const auto includes = [&](const csi::v1::Topology& topology) {
    return std::ranges::all_of(topology.segments(), [&](const auto& segment) {
      return !place.contains(segment.first) || place.at(segment.first) == segment.second;
    });
  };
  if (volume.accessible_topology().empty() ||
      std::ranges::any_of(volume.accessible_topology(), includes))
    return {};
  return Verdict::Fail("a volume in the requisite topology",
                       "it is in " + volume.accessible_topology(0).ShortDebugString());
}

Verdict KeepsToTheTopology(Trial& trial) {
  Subject here = NewSubject(trial, "here");
  Subject nowhere = NewSubject(trial, "nowhere");
  for (auto& segment : nowhere.topology) segment.second = "nowhere-" + trial.session().token;
  csi::v1::Volume volume;
  CSI_TRY(CreateAndDescribe(trial, here, volume));
  CSI_TRY(ExpectReachable(volume, here.topology));
  const Reply reply = trial.Send(Rpc::kCreate, nowhere);
  if (!reply.ok()) return {};
  return ExpectReachable(reply.As<csi::v1::CreateVolumeResponse>().volume(), nowhere.topology)
      .When("when asked for a place that does not exist,");
}

Verdict DeletesTheData(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(BringUp(trial, subject));
  CSI_TRY(WriteMarker(trial, subject));
  CSI_TRY(DoSteps(trial, Rpc::kUnpublish, Rpc::kDelete, subject));
  Subject ghost = AtOtherPaths(trial, subject, "deleted");
  const Verdict revived = DoSteps(trial, Rpc::kAttach, Rpc::kPublish, ghost);
  if (revived.is_grave()) return revived.When("with its old id,");
  for (const Rpc step : {Rpc::kUnpublish, Rpc::kUnstage, Rpc::kDetach})
    std::ignore = Do(trial, step, ghost);
  Subject successor = AtOtherPaths(trial, NewSubject(trial), "new");
  return BringUp(trial, successor).When("in a new volume of the same name,");
}

Verdict DeletesNoOther(Trial& trial) {
  Subject doomed = NewSubject(trial, "a");
  Subject kept = NewSubject(trial, "a2");
  CSI_TRY(Do(trial, Rpc::kCreate, doomed));
  CSI_TRY(BringUp(trial, kept));
  CSI_TRY(WriteMarker(trial, kept));
  CSI_TRY(TakeDown(trial, kept));
  CSI_TRY(Do(trial, Rpc::kDelete, doomed));
  constexpr std::string_view kWhen = "after another volume was deleted";
  return DoSteps(trial, Rpc::kAttach, Rpc::kPublish, kept).When(kWhen);
}

Verdict TakesMutableParameters(Trial& trial) {
  for (const bool has_them_from_the_start : {false, true}) {
    Subject subject = NewSubject(trial, has_them_from_the_start ? "with" : "without");
    if (has_them_from_the_start) subject.mutable_parameters = trial.options().mutable_parameters;
    CSI_TRY(Do(trial, Rpc::kCreate, subject));
    subject.mutable_parameters = trial.options().mutable_parameters;
    CSI_TRY(Do(trial, Rpc::kModify, subject));
    CSI_TRY(Do(trial, Rpc::kModify, subject).When("the second time"));
  }
  return {};
}

Verdict RefusesUnknownMutableParameters(Trial& trial) {
  Subject subject = NewSubject(trial, "a");
  Subject unborn = NewSubject(trial, "b");
  CSI_TRY(Do(trial, Rpc::kCreate, subject));
  subject.mutable_parameters = unborn.mutable_parameters = {{"no-such-parameter", "none"}};
  CSI_TRY(ExpectCode(trial.Send(Rpc::kModify, subject), {grpc::INVALID_ARGUMENT}));
  return ExpectCode(trial.Send(Rpc::kCreate, unborn), {grpc::INVALID_ARGUMENT});
}

}  // namespace

Checks ProvisioningChecks() {
  const std::vector<Need> own = {needs::kOwnVolume};
  const std::vector<Need> with_data = {needs::kOwnVolume, needs::kWrites};
  return {
      {.id = "create.no-size",
       .level = Level::kShould,
       .section = "CreateVolume",
       .rule = "A volume can be created with no capacity range.",
       .needs = own,
       .run = ChoosesASize},
      {.id = "create.size",
       .section = "CreateVolume (CapacityRange)",
       .rule = "A volume is as large as was required: in the reply, and to its workload.",
       .needs = own,
       .run = IsLargeEnough,
       .is_for_each_kind = true},
      {.id = "create.limit",
       .section = "CreateVolume (CapacityRange)",
       .rule = "A volume is no larger than its limit, or is refused.",
       .needs = own,
       .run = KeepsToTheLimit,
       .same_fault_as = {"create.size"}},
      {.id = "conflict.create",
       .section = "CreateVolume Errors",
       .rule = "The same name with a size that the volume does not have answers ALREADY_EXISTS.",
       .needs = own,
       .run = RefusesAnotherSize,
       .same_fault_as = {"repeat.create", "create.size"}},
      {.id = "create.long-names",
       .section = "CreateVolume",
       .rule = "Names of 128 bytes work, and differ by their last.",
       .needs = own,
       .run = TakesLongNames},
      {.id = "create.odd-names",
       .level = Level::kShould,
       .section = "CreateVolume",
       .rule = "Names in other scripts are refused, or work and differ by their case.",
       .needs = own,
       .run = TakesOddNames},
      {.id = "create.id-length",
       .level = Level::kShould,
       .section = "Size Limits",
       .rule = "A volume's id has at most 128 bytes.",
       .needs = own,
       .run = KeepsIdsShort},
      {.id = "create.topology",
       .section = "CreateVolume (TopologyRequirement)",
       .rule =
           "A volume is made where it can be reached from the requisite topology, or not at all.",
       .needs = {needs::kOwnVolume, needs::Capability("VOLUME_ACCESSIBILITY_CONSTRAINTS")},
       .run = KeepsToTheTopology},
      {.id = "delete.removes",
       .section = "DeleteVolume",
       .rule = "A deleted volume's data comes back neither by its id nor by its name.",
       .needs = with_data,
       .run = DeletesTheData,
       .same_fault_as = {"data.volumes-distinct"},
       .is_for_each_kind = true},
      {.id = "delete.spares-others",
       .section = "DeleteVolume",
       .rule = "Deleting a volume leaves one whose name starts the same.",
       .needs = with_data,
       .run = DeletesNoOther},
      {.id = "modify.succeeds",
       .section = "ControllerModifyVolume",
       .rule = "Mutable parameters can be given at creation, later, and again.",
       .needs = NeedsOfCall(Rpc::kModify, {needs::kOwnVolume, needs::kMutableParameters}),
       .run = TakesMutableParameters},
      {.id = "modify.unknown-parameter",
       .section = "ControllerModifyVolume Errors",
       .rule =
           "A mutable parameter that does not exist answers INVALID_ARGUMENT, in CreateVolume too.",
       .needs = NeedsOfCall(Rpc::kModify, {needs::kOwnVolume}),
       .run = RefusesUnknownMutableParameters},
  };
}

}  // namespace csi_shim::conformance
