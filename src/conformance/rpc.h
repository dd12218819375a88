// The calls that checks make, and what they are made from.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"
#include "model/driver.h"

namespace google::protobuf {
class MethodDescriptor;
}

namespace csi_shim::conformance {

enum class Rpc {
  // A volume's life, in order.
  kCreate,
  kAttach,
  kStage,
  kPublish,
  kUnpublish,
  kUnstage,
  kDetach,
  kDelete,

  kStats,
  kHealth,
  kExpandStorage,
  kExpandOnNode,
  kValidate,
  kGetVolume,
  kModify,

  kSnapshot,
  kDeleteSnapshot,
  kGetSnapshot,
  kGroupSnapshot,
  kDeleteGroup,
  kGetGroup,

  // These name nothing.
  kList,
  kListSnapshots,
  kCapacity,
  kPluginInfo,
  kPluginCapabilities,
  kProbe,
  kControllerCapabilities,
  kGroupCapabilities,
  kNodeCapabilities,
  kNodeInfo,
};

// What a node goes through for a volume.
inline constexpr std::array kNodeSteps = {Rpc::kAttach,    Rpc::kStage,   Rpc::kPublish,
                                          Rpc::kUnpublish, Rpc::kUnstage, Rpc::kDetach};

struct RpcInfo {
  std::string_view service;
  std::string_view method;
  std::string_view step;   // As the ids of checks have it.
  std::string_view owner;  // The check that fails first when this call does not work at all.
  // That a driver has the call by, as needs::Capability takes it. Empty if all have it.
  std::string_view capability;
};

RpcInfo InfoOf(Rpc rpc);
inline std::string_view MethodOf(Rpc rpc) { return InfoOf(rpc).method; }
const google::protobuf::MethodDescriptor& DescriptorOf(Rpc rpc);

inline bool IsForward(Rpc rpc) { return rpc <= Rpc::kPublish; }
inline bool IsReverse(Rpc rpc) { return rpc >= Rpc::kUnpublish && rpc <= Rpc::kDelete; }
// Whether it takes a name and gives an id.
inline bool Makes(Rpc rpc) {
  return rpc == Rpc::kCreate || rpc == Rpc::kSnapshot || rpc == Rpc::kGroupSnapshot;
}
// For the steps of a volume's life, both ways.
Rpc OppositeOf(Rpc step);
// Also for snapshots. Unset for a call that leaves nothing to undo.
std::optional<Rpc> UndoOf(Rpc rpc);

// An access type, and for a mount a filesystem.
struct VolumeKind {
  bool block = false;
  std::string fs_type;  // Empty leaves it to the driver.

  std::string Name() const {
    return block ? "raw block" : fs_type.empty() ? "the default filesystem" : fs_type;
  }
};

// A volume, and one way to use it. A copy with another target is a second user. A snapshot, or a
// group of them, is one too: it has a name, its sources and an id.
struct Subject {
  std::string name;
  std::int64_t bytes = 0;
  std::int64_t limit_bytes = 0;
  StringMap parameters;
  StringMap mutable_parameters;
  VolumeRequest request;
  Secrets controller_secrets;
  std::map<std::string, Secrets> secrets_by_method;  // These come on top.
  std::string
      claim;  // What Kubernetes would call its claim or snapshot. Empty if it would not say.
  std::string node_id;
  StringMap topology;
  std::optional<AbsolutePath> staging;
  AbsolutePath target;
  std::vector<std::string> source_volumes;  // Of a snapshot, a group or a clone.
  std::vector<std::string> snapshots;       // A group's members, or what a volume is restored from.

  // Departures from the usual request.
  std::string target_spelling;
  std::string omitted_field;
  bool leaves_paths_missing = false;
  bool attach_read_only = false;
  std::string page_token;
  int page_size = 0;

  const std::string& id() const { return request.volume.handle; }
  const std::string& TargetText() const {
    return target_spelling.empty() ? target.str() : target_spelling;
  }
};

// As JSON, which is both what we send and what `call` takes.
std::string RequestFor(Rpc rpc, const Subject& subject);

// The call in a few words, without secrets, context or mount flags.
std::string DescribeCall(Rpc rpc, const Subject& subject);

}  // namespace csi_shim::conformance
