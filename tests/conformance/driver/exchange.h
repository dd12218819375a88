#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "conformance/driver/faulty_driver.h"
#include "csi.grpc.pb.h"

namespace csi_shim::test {

namespace v1 = csi::v1;
using grpc::Status;

inline constexpr std::string_view kCreate = "CreateVolume";
inline constexpr std::string_view kDelete = "DeleteVolume";
inline constexpr std::string_view kAttach = "ControllerPublishVolume";
inline constexpr std::string_view kDetach = "ControllerUnpublishVolume";
inline constexpr std::string_view kStage = "NodeStageVolume";
inline constexpr std::string_view kUnstage = "NodeUnstageVolume";
inline constexpr std::string_view kPublish = "NodePublishVolume";
inline constexpr std::string_view kUnpublish = "NodeUnpublishVolume";
inline constexpr std::string_view kStats = "NodeGetVolumeStats";
inline constexpr std::string_view kExpand = "NodeExpandVolume";
inline constexpr std::string_view kHealth = "NodeGetVolumeHealth";
inline constexpr std::string_view kExpandStorage = "ControllerExpandVolume";
inline constexpr std::string_view kValidate = "ValidateVolumeCapabilities";
inline constexpr std::string_view kGetVolume = "ControllerGetVolume";
inline constexpr std::string_view kModify = "ControllerModifyVolume";
inline constexpr std::string_view kList = "ListVolumes";
inline constexpr std::string_view kSnapshot = "CreateSnapshot";
inline constexpr std::string_view kDeleteSnapshot = "DeleteSnapshot";
inline constexpr std::string_view kGetSnapshot = "GetSnapshot";
inline constexpr std::string_view kListSnapshots = "ListSnapshots";
inline constexpr std::string_view kGroupSnapshot = "CreateVolumeGroupSnapshot";
inline constexpr std::string_view kDeleteGroup = "DeleteVolumeGroupSnapshot";
inline constexpr std::string_view kGetGroup = "GetVolumeGroupSnapshot";

// Counters that last as long as the driver's process. Thread-safe.
class Memory {
 public:
  // Gives the new count.
  int Add(const std::string& key, int amount = 1);
  int Count(const std::string& key) { return Add(key, 0); }
  void Forget(const std::string& key);
  // The rest of each key that starts with `prefix` and has a count.
  std::vector<std::string> After(const std::string& prefix);

 private:
  std::mutex mutex_;
  std::map<std::string, int> counts_;  // Guarded by mutex_.
};

// One call, on its way to the correct driver.
class Exchange {
 public:
  bool Is(std::string_view name) const { return method == name; }
  bool IsAbout(std::string_view part_of_id) const { return id().find(part_of_id) != id().npos; }

  // A text field of the request. Empty if it has none.
  std::string Get(const std::string& field) const;
  void Set(const std::string& field, const std::string& value) const;
  std::string id() const { return Get("volume_id"); }
  // The target, else the volume path, else the staging path.
  std::string path() const;
  // Null if the request has none.
  v1::VolumeCapability* capability() const;

  template <typename Request>
  Request& In() const {
    return dynamic_cast<Request&>(request);
  }
  template <typename Response>
  Response& Out() const {
    return dynamic_cast<Response&>(reply);
  }

  // Of a directory volume.
  AbsolutePath data() const { return DataOf(id()); }
  AbsolutePath DataOf(const std::string& volume) const {
    return directory / "state/volumes" / volume / "data";
  }

  AbsolutePath SnapshotPath(const std::string& snapshot) const {
    return directory / "state/snapshots" / snapshot;
  }
  // Of a loop volume.
  AbsolutePath image() const { return directory / "state/volumes" / id() / "image"; }
  std::string device() const;
  bool IsMounted() const;
  void BindDataAtPath() const;

  std::string_view method;
  grpc::ServerContext& context;
  google::protobuf::Message& request;
  google::protobuf::Message& reply;
  std::function<Status()> forward;
  // The correct driver's.
  v1::Node::Service& node;
  v1::Controller::Service& controller;
  const AbsolutePath& directory;
  Memory& memory;
};

// `behaviour` for one method. The others are left alone.
Behaviour On(std::string_view method, Behaviour behaviour);
// Edits the request first, or acts once the correct driver has answered OK.
Behaviour Before(std::string_view method, std::function<void(Exchange&)> edit);
Behaviour After(std::string_view method, std::function<void(Exchange&)> act);

Behaviour Fails(std::string_view method);
using Condition = std::function<bool(Exchange&)>;
// Answers `wrong` where `right` is due.
Behaviour Miscodes(
    std::string_view method, grpc::StatusCode right, grpc::StatusCode wrong,
    const Condition& when = [](Exchange&) { return true; });

// Puts, between `behaviour` and the built-in driver, a correct form of all that the latter lacks:
// groups of snapshots, capacity, the mutable parameter "tier",
// topology, the health call and inline volumes.
Behaviour WithEveryCapability(Behaviour behaviour);

// Takes a capability out of the reply, if that is a list of them.
void Withhold(const Exchange& call, v1::NodeServiceCapability::RPC::Type type);
void Withhold(const Exchange& call, v1::ControllerServiceCapability::RPC::Type type);

inline Status Broken() { return {grpc::INTERNAL, "it broke"}; }
inline Status Absent() { return {grpc::UNIMPLEMENTED, ""}; }

}  // namespace csi_shim::test
