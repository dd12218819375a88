#include <filesystem>

#include "conformance/driver/faults.h"

namespace csi_shim::test {
namespace {

namespace fs = std::filesystem;
using CreateRequest = v1::CreateVolumeRequest;

v1::Volume& MadeBy(const Exchange& call) {
  return *call.Out<v1::CreateVolumeResponse>().mutable_volume();
}

// Its ids are the built-in driver's, and 128 bytes more.
Status PadsIds(Exchange& call) {
  const std::string padding(128, '#');
  if (call.id().ends_with(padding)) call.Set("volume_id", call.id().substr(0, call.id().find('#')));
  Status status = call.forward();
  if (call.Is(kCreate)) MadeBy(call).mutable_volume_id()->append(padding);
  return status;
}

void FoldName(Exchange& call) {
  std::string name = call.Get("name");
  std::erase_if(name, [](char letter) { return letter < 0; });
  std::ranges::replace(name, 'Z', 'z');
  call.Set("name", name);
}

void DeleteByPrefix(Exchange& call) {
  for (const auto& volume : fs::directory_iterator((call.directory / "state/volumes").str())) {
    if (!volume.path().filename().string().starts_with(call.id())) continue;
    fs::remove_all(volume.path() / "data");
    fs::create_directory(volume.path() / "data");
  }
}

std::vector<Quirk> FaultsOfProvisioning() {
  const auto edits_range = [](const std::function<void(v1::CapacityRange&)>& edit) {
    return Before(
        kCreate, [=](Exchange& call) { edit(*call.In<CreateRequest>().mutable_capacity_range()); });
  };
  return {
      {"NeedsASize", "create.no-size",
       On(kCreate,
          [](Exchange& call) {
            return call.In<CreateRequest>().has_capacity_range() ? call.forward() : Broken();
          })},
      {"ReportsOneByte", "create.size",
       After(kCreate, [](Exchange& call) { MadeBy(call).set_capacity_bytes(1); })},
      {"MakesSmallDisks", "create.size",
       [=](Exchange& call) {
         Status status = edits_range(
             [](auto& range) { range.set_required_bytes(range.required_bytes() / 4); })(call);
         if (call.Is(kCreate)) MadeBy(call).clear_capacity_bytes();
         return status;
       },
       Quirk::Needs::kLoopDevices},
      {"IgnoresTheLimit", "create.limit",
       edits_range([](auto& range) { range.clear_limit_bytes(); })},
      {"AcceptsOtherSize", "conflict.create", Miscodes(kCreate, grpc::ALREADY_EXISTS, grpc::OK)},
      {"CutsNames", "create.long-names",
       Before(kCreate, [](Exchange& call) { call.Set("name", call.Get("name").substr(0, 63)); })},
      {"FoldsNames", "create.odd-names", Before(kCreate, FoldName)},
      {"PadsIds", "create.id-length", PadsIds},
      {"IgnoresTopology", "create.topology",
       WithEveryCapability(Before(
           kCreate,
           [](Exchange& call) { call.In<CreateRequest>().clear_accessibility_requirements(); }))},
      {"DeletesNothing", "delete.removes",
       On(kDelete, [](Exchange& call) { return call.id().empty() ? call.forward() : Status::OK; })},
      {"DeletesByPrefix", "delete.spares-others", After(kDelete, DeleteByPrefix)},
      {"ModifyBreaks", "modify.succeeds",
       WithEveryCapability(Miscodes(kModify, grpc::OK, grpc::INTERNAL))},
      {"ModifiesAnything", "modify.unknown-parameter",
       WithEveryCapability(Miscodes(kModify, grpc::INVALID_ARGUMENT, grpc::OK))},
      {"ExpandsToNothing", "expand.capacity",
       After(kExpandStorage,
             [](Exchange& call) {
               call.Out<v1::ControllerExpandVolumeResponse>().clear_capacity_bytes();
             })},
      {"ExpandsOnlineOnly", "expand.offline",
       [](Exchange& call) {
         if (call.Is(kDetach)) call.memory.Add(call.id());
         return call.Is(kExpandStorage) && call.memory.Count(call.id()) > 0 &&
                        call.IsAbout("offline")
                    ? Broken()
                    : call.forward();
       }},
      {"Shrinks", "expand.never-shrinks",
       After(kExpandStorage,
             [](Exchange& call) {
               call.Out<v1::ControllerExpandVolumeResponse>().set_capacity_bytes(
                   call.In<v1::ControllerExpandVolumeRequest>().capacity_range().required_bytes());
             })},
  };
}

std::vector<Quirk> FaultsOfDescribing() {
  using Validation = v1::ValidateVolumeCapabilitiesResponse;
  const auto has_room = [](std::int64_t bytes) {
    return WithEveryCapability(After("GetCapacity", [=](Exchange& call) {
      call.Out<v1::GetCapacityResponse>().set_available_capacity(bytes);
    }));
  };
  return {
      {"HasNoValidation", "validate.succeeds", On(kValidate, [](Exchange&) { return Absent(); })},
      {"ConfirmsNothing", "validate.confirms",
       After(kValidate, [](Exchange& call) { call.Out<Validation>().clear_confirmed(); })},
      {"ConfirmsAnything", "validate.truthful",
       After(kValidate,
             [](Exchange& call) {
               *call.Out<Validation>().mutable_confirmed()->mutable_volume_capabilities() =
                   call.In<v1::ValidateVolumeCapabilitiesRequest>().volume_capabilities();
             })},
      {"GetsNoNodes", "get-volume.agrees",
       After(kGetVolume,
             [](Exchange& call) {
               call.Out<v1::ControllerGetVolumeResponse>()
                   .mutable_status()
                   ->clear_published_node_ids();
             })},
      {"HasNegativeRoom", "capacity.succeeds", has_room(-1)},
      {"HasNoRoom", "capacity.truthful", has_room(0)},
      {"ListsNoVolumes", "list.volumes", After(kList, [](Exchange& call) { call.reply.Clear(); })},
      {"IgnoresPageSize", "list.volume-pages",
       Before(kList,
              [](Exchange& call) { call.In<v1::ListVolumesRequest>().clear_max_entries(); })},
      {"TakesAnyToken", "list.volume-token", Miscodes(kList, grpc::ABORTED, grpc::OK)},
      {"ListsUnknownCapability", "controller.known-capabilities",
       After("ControllerGetCapabilities",
             [](Exchange& call) {
               call.Out<v1::ControllerGetCapabilitiesResponse>().add_capabilities()->mutable_rpc();
             })},
      {"HasNoGroupController", "group.capabilities",
       WithEveryCapability(Fails("GroupControllerGetCapabilities"))},
  };
}

std::vector<Quirk> FaultsOfControllersCodes() {
  std::vector<Quirk> faults;
  const auto add = [&](std::string_view group, grpc::StatusCode right,
                       const std::map<std::string_view, std::string_view>& steps) {
    for (const auto& [method, step] : steps) {
      const Condition is_due = [right](Exchange& call) {
        return right != grpc::OK ||
               call.request.ShortDebugString().find("no-such-volume") != std::string::npos;
      };
      faults.push_back({fmt::format("{}MiscodesCode{}", method, static_cast<int>(right)),
                        fmt::format("{}.{}", group, step),
                        WithEveryCapability(Miscodes(method, right, grpc::UNKNOWN, is_due))});
    }
  };
  add("arguments", grpc::INVALID_ARGUMENT,
      {{kCreate, "create"},
       {kDelete, "delete"},
       {kValidate, "validate"},
       {kGetVolume, "get-volume"},
       {kExpandStorage, "expand-storage"},
       {kModify, "modify"},
       {kSnapshot, "snapshot"},
       {kDeleteSnapshot, "delete-snapshot"},
       {kGetSnapshot, "get-snapshot"},
       {kGroupSnapshot, "group-snapshot"},
       {kDeleteGroup, "delete-group"},
       {kGetGroup, "get-group"},
       {kHealth, "health"}});
  add("unknown-volume", grpc::NOT_FOUND,
      {{kExpandStorage, "expand-storage"},
       {kValidate, "validate"},
       {kGetVolume, "get-volume"},
       {kModify, "modify"}});
  add("unknown-snapshot", grpc::NOT_FOUND,
      {{kGetSnapshot, "get-snapshot"}, {kGetGroup, "get-group"}});
  add("nothing-to-undo", grpc::OK,
      {{kDelete, "delete"}, {kDeleteSnapshot, "delete-snapshot"}, {kDeleteGroup, "delete-group"}});
  return faults;
}

}  // namespace

std::vector<Quirk> FaultsOfController() {
  std::vector<Quirk> all;
  for (const auto group : {FaultsOfProvisioning, FaultsOfDescribing, FaultsOfControllersCodes}) {
    std::ranges::move(group(), std::back_inserter(all));
  }
  return all;
}

}  // namespace csi_shim::test
