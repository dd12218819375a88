#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/time.h"
#include "doctor/pods.h"

namespace csi_shim::doctor {

enum class Kind {
  kViewPartial,
  kRootReadOnly,
  kKubeletDown,
  kRecordMissing,
  kRecordUnreadable,
  kRecordMismatch,
  kStagedUnused,
  kLeftoverRecord,
  kStrayData,
  kMountBroken,
  kMountHung,
  kMountImpaired,
  kMountForeign,
  kMountStacked,
  kMountHeld,
  kDeviceShared,
  kVolumeAbnormal,
  kDriverUnreachable,
  kSocketStale,
  kDriverUnregistered,
  kStagingLost,
  kMountPending,
  kAttachmentMissing,
  kAttachmentUnused,
  kAttachedElsewhere,
  kClusterUnreachable,
  kVolumeFrozen,
  kVolumeFull,
  kSubPathLost,
  kMountRefused,
  kVolumeNearlyFull,
};

inline constexpr Kind kLastKind = Kind::kVolumeNearlyFull;

enum class Severity { kError, kWarning, kInfo };

// Such as "record-missing".
std::string_view NameOf(Kind kind);
std::string_view NameOf(Severity severity);

// What the operator gives to `csi-shim fix`.
struct FixRequest {
  Call call;
  VolumeId volume;  // For a record that is to be written.
  bool force = false;
};

// A fix as `kubectl csi-shim heal` carries it out. None deletes data.
struct Healing {
  std::vector<std::vector<std::string>> commands;  // Of csi-shim, on the node. They come first.
  std::vector<Pod> evicts;
  // Every user of the volume on this node must go, and none come, until it is unstaged.
  bool restages = false;
};

struct Fix {
  std::string action;      // Such as "unmount /mnt/backup".
  std::string command;     // For a shell.
  std::string interrupts;  // The workloads that it disturbs, such as "pod shop/orders-0". Or empty.
  // Set when the command is `csi-shim fix KIND SUBJECT`, which needs no other program and acts
  // only if the finding still holds.
  std::string subject;
  std::function<Result<void>(const FixRequest&)> carry_out;
  // Set for any other command that changes something. Examine puts `csi-shim fix --check` before
  // it, and names the finding's fingerprint as the subject.
  bool needs_check = false;
  bool needs_driver = false;
  std::optional<Healing> heal;
};

// A finding that another one explains.
struct Symptom {
  Kind kind;
  AbsolutePath path;
  std::string evidence;
};

// Its texts hold no secret, but can quote the disk: make them Printable before showing them.
struct Finding {
  Kind kind;
  Severity severity;
  AbsolutePath path;
  std::string evidence;
  std::string consequence;
  Fix fix;
  std::vector<Pod> pods;
  std::optional<VolumeId> volume;
  std::string pv_name;
  std::string driver;
  std::vector<Symptom> symptoms;

  bool IsFault() const { return severity != Severity::kInfo; }
  // Takes the other's place.
  void Absorb(const Finding& other);
};

using Findings = std::vector<Finding>;

}  // namespace csi_shim::doctor
