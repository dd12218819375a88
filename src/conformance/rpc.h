// The calls that checks make, and what they are made from.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/path.h"
#include "volume/driver.h"

namespace google::protobuf {
class Message;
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
  kExpandStorage,
  kExpandOnNode,
  kList,
  kPluginInfo,
  kPluginCapabilities,
  kProbe,
  kControllerCapabilities,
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
};

RpcInfo InfoOf(Rpc rpc);
inline std::string_view MethodOf(Rpc rpc) { return InfoOf(rpc).method; }

inline bool IsForward(Rpc rpc) { return rpc <= Rpc::kPublish; }
inline bool IsReverse(Rpc rpc) { return rpc >= Rpc::kUnpublish && rpc <= Rpc::kDelete; }
// For the steps of a volume's life, both ways.
Rpc OppositeOf(Rpc step);

// A volume, and one way to use it. A copy with another target is a second user.
struct Subject {
  std::string name;
  std::int64_t bytes = 0;
  StringMap parameters;
  VolumeRequest request;
  Secrets controller_secrets;
  std::string node_id;
  StringMap topology;
  std::optional<AbsolutePath> staging;
  AbsolutePath target;

  // Departures from the usual request.
  std::string target_spelling;
  std::string omitted_field;
  bool leaves_paths_missing = false;
  bool attach_read_only = false;
  std::string page_token;

  const std::string& id() const { return request.volume.handle; }
  const std::string& TargetText() const {
    return target_spelling.empty() ? target.str() : target_spelling;
  }
};

std::unique_ptr<google::protobuf::Message> RequestFor(Rpc rpc, const Subject& subject);

// The call in a few words, without secrets, context or mount flags.
std::string DescribeCall(Rpc rpc, const Subject& subject);

}  // namespace csi_shim::conformance
