// The steps of a volume's life as checks take them: send the call, then hold the kernel and the
// data against the model. A step that has failed its own check in the same way blocks the check
// that takes it.
#pragma once

#include <initializer_list>
#include <string_view>

#include "conformance/trial.h"

namespace csi_shim::conformance {

inline constexpr std::size_t kLongestName = 128;  // Of any string in CSI that has no other limit.

// The run's options, with paths of its own that `label` tells apart. It is the user's volume, or
// one that kCreate will make.
Subject NewSubject(Trial& trial, std::string_view label = "a");
// The same volume at a new target, and at new paths altogether.
Subject AtAnotherTarget(Trial& trial, Subject subject, std::string_view label = "b");
Subject AtOtherPaths(Trial& trial, Subject subject, std::string_view label = "b");
// A snapshot that is yet to be taken of one volume, or a group snapshot of several.
Subject SnapshotOf(Trial& trial, std::vector<std::string> volumes, std::string_view label = "snap");
// A volume that does not exist.
Subject UnknownSubject(Trial& trial);

// Whether this driver, in this run, has the step.
bool Takes(const Trial& trial, Rpc step);

Verdict ExpectOk(const Reply& reply);
Verdict ExpectCode(const Reply& reply, std::initializer_list<grpc::StatusCode> allowed);
// Whether the verdict is a driver's way to say that it does not support what was asked.
bool IsRefusal(const Verdict& verdict);
bool RefusesTheSize(const Verdict& verdict);

// Looks for the effect of a step that was answered with OK.
Verdict Confirm(Trial& trial, Rpc step, const Subject& subject);

// A step that the driver does not have passes. Ids and contexts from the reply go into `subject`.
Verdict Do(Trial& trial, Rpc step, Subject& subject);
// The steps of the life from `first` to `last`.
Verdict DoSteps(Trial& trial, Rpc first, Rpc last, Subject& subject);
Verdict DoStepsBefore(Trial& trial, Rpc step, Subject& subject);
inline Verdict BringUp(Trial& trial, Subject& subject) {
  return DoSteps(trial, Rpc::kCreate, Rpc::kPublish, subject);
}
// For what a driver need not support.
Verdict BringUpIfSupported(Trial& trial, Subject& subject);
inline Verdict TakeDown(Trial& trial, Subject& subject) {
  return DoSteps(trial, Rpc::kUnpublish, Rpc::kDetach, subject);
}
// Repeats CreateSnapshot or CreateVolumeGroupSnapshot until it is ready.
Verdict TakeSnapshot(Trial& trial, Rpc rpc, Subject& snapshot);

// The mount at the target, if that is a whole filesystem on a block device.
Result<std::optional<MountEntry>> DiskFilesystemAt(Trial& trial, const Subject& subject);
// All mounts in the trial's directory.
Result<MountList> MountsOf(Trial& trial);
Verdict ExpectNoStack(Trial& trial);

}  // namespace csi_shim::conformance
