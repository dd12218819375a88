// The one protocol of all six calls: write the intent, call the driver, check the kernel, write the
// outcome. A crash between any two lines leaves a record that the next run can finish.
#pragma once

#include <functional>

#include "mounter/job.h"

namespace csi_shim {

// So many are counted for a target, which bounds what its teardown sends.
inline constexpr std::uint32_t kMostRepeatedPublishes = 32;

struct VolumeCall {
  Step step;
  const Record& record;
  std::optional<AbsolutePath> path;  // Where it mounts or unmounts.
  // What else must be written or done before the call. May be empty.
  std::function<Result<void>()> prepare;
  // Empty if the driver has no such call.
  std::function<Result<void>(const Call&)> send;
  // Notes what the driver's OK has brought about. False leaves the record uncertain, for the
  // planner to judge. That a reverse call has taken its mounts away is checked already.
  std::function<Result<bool>()> confirm;
  // Adds what we know that could explain a failure. May be empty.
  std::function<Error(const Error&)> explain;
};

Result<void> TakeCall(Job& job, const VolumeCall& call);

// The command that undoes a forward goal.
Remedy RemedyToUndo(const Goal& goal, const std::optional<VolumeId>& volume);

}  // namespace csi_shim
