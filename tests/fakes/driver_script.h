// What a ScriptedDriver is asked, and the ways in which a test can have it answer.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "csi_shim/volume.h"

namespace csi_shim::test {

enum class Rpc {
  // Those that change something.
  kCreate,
  kDelete,
  kAttach,
  kDetach,
  kStage,
  kUnstage,
  kPublish,
  kUnpublish,
  kSnapshot,
  kDeleteSnapshot,
  kControllerExpand,
  kNodeExpand,
  // Those that only ask.
  kStats,
  kHealth,
  kListVolumes,
  kGetVolume,
  kPluginInfo,
  kPluginCapabilities,
  kProbe,
  kNodeCapabilities,
  kControllerCapabilities,
  kNodeInfo,
};

void PrintTo(Rpc rpc, std::ostream* out);

// gRPC's status codes.
enum class Code {
  kOk,
  kCancelled,
  kUnknown,
  kInvalidArgument,
  kDeadlineExceeded,
  kNotFound,
  kAlreadyExists,
  kPermissionDenied,
  kResourceExhausted,
  kFailedPrecondition,
  kAborted,
  kOutOfRange,
  kUnimplemented,
  kInternal,
  kUnavailable,
  kDataLoss,
};

struct Reply {
  Code code = Code::kOk;
  std::string message;
};

// One request. Fields that its method lacks stay empty.
struct DriverCall {
  Rpc rpc = Rpc::kProbe;
  std::string volume;  // The handle, or the name to create.
  std::string source;  // Of a snapshot, a restore or a clone.
  std::string node_id;
  std::string staging_path;
  std::string target_path;  // Also the volume_path of stats and expansion.
  bool block = false;
  std::string fs_type;
  std::vector<std::string> mount_flags;
  std::string mount_group;
  AccessMode access_mode = AccessMode::kSingleNodeWriter;
  bool read_only = false;
  StringMap context;
  StringMap publish_context;
  StringMap secrets;
  StringMap parameters;
  std::int64_t bytes = 0;
  StringMap requisite;  // The first topology of each kind.
  StringMap preferred;
};

void PrintTo(const DriverCall& call, std::ostream* out);

// A call that waits for its answer.
struct Turn {
  const DriverCall& call;
  std::function<Reply()> act;  // Does what a sound driver would.
  std::function<bool()> caller_has_left;
  std::function<bool()> driver_is_stopping;
};

// Runs on the driver's thread for that call. An exception becomes INTERNAL.
using Script = std::function<Reply(const Turn&)>;

// Holds calls until the test lets them go on. Copies are the same barrier. Thread-safe.
class Barrier {
 public:
  Barrier();

  // Throws unless that many calls arrive.
  void AwaitArrivals(int count = 1) const;
  int arrivals() const;
  // Lets through those that wait, and all later ones.
  void Open() const;

  // False if the driver was stopped first.
  bool Pass(const Turn& turn) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

Script Act();
Script Fail(Code code, const std::string& message = "scripted failure");
Script ActThenFail(Code code, const std::string& message = "scripted failure");
Script SucceedWithoutActing();
// It goes on even if the caller has left by then.
Script WaitAt(const Barrier& barrier, const Script& then = Act());
Script ActThenWaitAt(const Barrier& barrier);
// Acts once the caller has timed out, been cancelled or died.
Script FinishAfterDeadline();

using Hook = std::function<void(const DriverCall&)>;
Script Before(const Hook& hook, const Script& then = Act());
Script After(const Hook& hook);
Script InsteadOfActing(const Hook& hook);

}  // namespace csi_shim::test
