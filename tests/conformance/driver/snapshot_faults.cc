#include <filesystem>

#include "base/text.h"
#include "conformance/driver/faults.h"

namespace csi_shim::test {
namespace {

namespace fs = std::filesystem;

// The id of what a CreateVolume copies, if that is of this kind.
std::string OriginOf(const Exchange& call, bool is_clone) {
  if (!call.Is(kCreate)) return "";
  const auto& source = call.In<v1::CreateVolumeRequest>().volume_content_source();
  return is_clone ? source.volume().volume_id() : source.snapshot().snapshot_id();
}

void ReplaceContent(const AbsolutePath& directory, const std::optional<AbsolutePath>& with,
                    fs::copy_options how = {}) {
  fs::remove_all(directory.str());
  fs::create_directories(directory.str());
  if (with) fs::copy(with->str(), directory.str(), fs::copy_options::recursive | how);
}

// Each copy goes blank when what it was made from is deleted.
Behaviour DependsOnItsOrigin(bool is_clone) {
  return [=](Exchange& call) {
    Status status = call.forward();
    if (const std::string origin = OriginOf(call, is_clone); status.ok() && !origin.empty()) {
      call.memory.Add(origin + " " + call.Get("name"));
    }
    if (!call.Is(is_clone ? kDelete : kDeleteSnapshot)) return status;
    for (const std::string& copy : call.memory.After(call.id() + call.Get("snapshot_id") + " ")) {
      if (fs::exists(call.DataOf(copy).str())) ReplaceContent(call.DataOf(copy), std::nullopt);
    }
    return status;
  };
}

// A copy cannot be attached while anything else is.
Behaviour CannotShareANode(bool is_clone) {
  return [=](Exchange& call) {
    if (!OriginOf(call, is_clone).empty()) call.memory.Add("copy " + call.Get("name"));
    if (call.Is(kDetach)) call.memory.Forget("attached " + call.id());
    if (!call.Is(kAttach)) return call.forward();
    call.memory.Add("attached " + call.id());
    return call.memory.Count("copy " + call.id()) > 0 && call.memory.After("attached ").size() > 1
               ? Broken()
               : call.forward();
  };
}

Behaviour EmptiesCopiesOfLiveVolumes(bool is_clone) {
  return [=](Exchange& call) {
    Status status = call.forward();
    if (call.Is(kAttach)) call.memory.Add(call.id());
    if (call.Is(kDetach)) call.memory.Forget(call.id());
    const std::string source = is_clone             ? OriginOf(call, true)
                               : call.Is(kSnapshot) ? call.Get("source_volume_id")
                                                    : "";
    if (status.ok() && !source.empty() && call.memory.Count(source) > 0)
      ReplaceContent(
          is_clone ? call.DataOf(call.Get("name")) : call.SnapshotPath(call.Get("name")) / "data",
          std::nullopt);
    return status;
  };
}

void AddFaultsOfCopying(bool is_clone, std::vector<Quirk>& faults) {
  const std::string name = is_clone ? "Clone" : "Restore";
  const std::string group = is_clone ? "clone" : "snapshot";
  const Condition copies = [=](Exchange& call) { return !OriginOf(call, is_clone).empty(); };
  const auto refills = [=](bool links) {
    return After(kCreate, [=](Exchange& call) {
      if (!copies(call)) return;
      const std::string origin = OriginOf(call, is_clone);
      const AbsolutePath from = is_clone ? call.DataOf(origin) : call.SnapshotPath(origin) / "data";
      ReplaceContent(call.DataOf(call.Get("name")), links ? std::optional(from) : std::nullopt,
                     fs::copy_options::create_hard_links);
    });
  };
  faults.push_back(
      {name + "IsEmpty", is_clone ? "clone.copies" : "snapshot.restores", refills(false)});
  faults.push_back({name + "IsHardLinks", group + ".independent", refills(true)});
  faults.push_back(
      {name + "BreaksWhenBigger", group + ".bigger", On(kCreate, [=](Exchange& call) {
         constexpr std::int64_t kSourceBytes = 32 << 20;
         return copies(call) &&
                        call.In<v1::CreateVolumeRequest>().capacity_range().required_bytes() >
                            kSourceBytes
                    ? Broken()
                    : call.forward();
       })});
  faults.push_back({name + "CannotShareANode", group + ".beside", CannotShareANode(is_clone)});
  faults.push_back(
      {name + "OfALiveVolumeIsEmpty", group + ".live", EmptiesCopiesOfLiveVolumes(is_clone)});
  faults.push_back(
      {name + "IsMadeAgain", "repeat." + ToLower(name), After(kCreate, [=](Exchange& call) {
         if (copies(call) && call.memory.Add(call.Get("name")) > 2)
           ReplaceContent(call.DataOf(call.Get("name")), std::nullopt);
       })});
  faults.push_back(
      {name + "DependsOnItsOrigin", group + ".outlives-source", DependsOnItsOrigin(is_clone)});
  faults.push_back({name + "MiscodesNoSource", group + ".unknown-source",
                    Miscodes(kCreate, grpc::NOT_FOUND, grpc::INTERNAL, copies)});
  faults.push_back({name + "GivesTheOldVolume", group + ".name-taken",
                    Miscodes(kCreate, grpc::ALREADY_EXISTS, grpc::OK, copies)});
}

void AddFaultsOfSnapshotCalls(std::string_view method, const std::string& step,
                              std::vector<Quirk>& faults) {
  const std::string name(method);
  faults.push_back({name + "MakesAnew", "repeat." + step, Before(method, [](Exchange& call) {
                      call.Set("name", call.Get("name") + std::to_string(call.memory.Add("made")));
                    })});
  faults.push_back({name + "TakesOtherSources", "conflict." + step,
                    Miscodes(method, grpc::ALREADY_EXISTS, grpc::OK)});
}

// It is gone from the lists, and can still be restored.
Status OnlyForgetsSnapshots(Exchange& call) {
  if (call.Is(kDeleteSnapshot) && !call.Get("snapshot_id").empty())
    call.memory.Add(call.Get("snapshot_id"));
  const std::string origin = OriginOf(call, /*is_clone=*/false);
  if (!origin.empty() && call.memory.Count(origin) > 0)
    call.In<v1::CreateVolumeRequest>().clear_volume_content_source();
  return call.forward();
}

void SwapMembers(Exchange& call) {
  auto& members = *call.Out<v1::CreateVolumeGroupSnapshotResponse>()
                       .mutable_group_snapshot()
                       ->mutable_snapshots();
  members[0].mutable_snapshot_id()->swap(*members[1].mutable_snapshot_id());
}

}  // namespace

std::vector<Quirk> FaultsOfSnapshots() {
  using List = v1::ListSnapshotsRequest;
  std::vector<Quirk> faults = {
      {"SnapshotHasNoTime", "snapshot.succeeds",
       After(kSnapshot,
             [](Exchange& call) {
               call.Out<v1::CreateSnapshotResponse>().mutable_snapshot()->clear_creation_time();
             })},
      {"GetsAnEmptySnapshot", "snapshot.get",
       After(kGetSnapshot, [](Exchange& call) { call.reply.Clear(); })},
      {"DeleteSnapshotBreaks", "snapshot.deletes", Fails(kDeleteSnapshot)},
      {"OnlyForgetsSnapshots", "snapshot.removes", OnlyForgetsSnapshots},
      {"CutsSnapshotNames", "snapshot.long-names",
       Before(kSnapshot,
              [](Exchange& call) { call.Set("name", call.Get("name").substr(0, 100)); })},
      {"GroupHasNoTime", "group.succeeds",
       After(kGroupSnapshot,
             [](Exchange& call) {
               call.Out<v1::CreateVolumeGroupSnapshotResponse>()
                   .mutable_group_snapshot()
                   ->clear_creation_time();
             })},
      {"GetsAnEmptyGroup", "group.get",
       After(kGetGroup, [](Exchange& call) { call.reply.Clear(); })},
      {"DeletesNoGroup", "group.deletes", On(kDeleteGroup, [](Exchange&) { return Status::OK; })},
      {"SwapsMembers", "group.restores", After(kGroupSnapshot, SwapMembers)},
      {"ListsNoSnapshots", "list.snapshots",
       After(kListSnapshots, [](Exchange& call) { call.reply.Clear(); })},
      {"GivesOnePageOfSnapshots", "list.snapshot-pages",
       After(kListSnapshots,
             [](Exchange& call) { call.Out<v1::ListSnapshotsResponse>().clear_next_token(); })},
      {"TakesAnySnapshotToken", "list.snapshot-token",
       Miscodes(kListSnapshots, grpc::ABORTED, grpc::OK)},
      {"IgnoresTheSourceFilter", "list.snapshot-filters",
       Before(kListSnapshots, [](Exchange& call) { call.In<List>().clear_source_volume_id(); })},
  };
  AddFaultsOfSnapshotCalls(kSnapshot, "snapshot", faults);
  AddFaultsOfSnapshotCalls(kGroupSnapshot, "group-snapshot", faults);
  for (const bool is_clone : {false, true}) AddFaultsOfCopying(is_clone, faults);
  for (Quirk& fault : faults) fault.behaviour = WithEveryCapability(fault.behaviour);
  return faults;
}

}  // namespace csi_shim::test
