// What the library tells of a volume.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "csi_shim/volume.h"

namespace csi_shim {

// How far an attach or a stage is. Repeating it, or its reverse, settles one that is uncertain.
enum class StepState { kAbsent, kUncertain, kDone };

enum class TargetState {
  kPending,  // The daemon is asked for it, and has sent no call.
  kPublished,
  kUncertain,  // A call may have acted. Repeat Mount, or Unmount.
  kLost,       // It was published, and the mount is gone, as after a reboot.
  kReleased,   // It is unpublished. A repeated Unmount finishes whatever is left.
};

struct TargetInfo {
  std::string path;  // Empty if its record is damaged.
  std::string owner;
  TargetState state = TargetState::kUncertain;
  TargetOptions options;
};

struct VolumeInfo {
  std::optional<VolumeId> volume;  // Unset when no record can tell.
  std::string staging_path;
  StepState attachment = StepState::kAbsent;
  StepState stage = StepState::kAbsent;  // kDone too for a driver that does not stage.
  bool in_use = false;
  std::string problem;  // A damaged record, or what ails its mounts.
  VolumeOptions options;
  std::vector<TargetInfo> targets;
  std::optional<std::int64_t> pending_bytes;  // The size that its filesystem has yet to grow to.
};

struct CreatedVolume {
  VolumeId volume;
  std::int64_t bytes = 0;  // Zero if the driver does not say.
};

struct SnapshotInfo {
  std::string driver;
  std::string name;
  std::string handle;           // The driver's id for it. Empty until the driver has answered.
  std::string volume;           // The handle of the volume that it was taken of.
  std::int64_t bytes = 0;       // The least size of a restore. Zero if it is unknown.
  std::int64_t created_at = 0;  // In seconds since 1970. Zero if it is unknown.
  bool is_ready = false;        // Otherwise repeat CreateSnapshot, or delete it.
};

struct ExpandOutcome {
  std::int64_t bytes = 0;
  bool waits_for_stage = false;  // The filesystem grows at the next stage.
};

struct Amounts {
  std::int64_t total = 0;
  std::int64_t used = 0;
  std::int64_t available = 0;
};

struct VolumeCondition {
  bool abnormal = false;
  std::string message;
};

// What the driver does not report is unset.
struct VolumeStats {
  std::optional<Amounts> bytes;
  std::optional<Amounts> inodes;
  std::optional<VolumeCondition> condition;
};

}  // namespace csi_shim
