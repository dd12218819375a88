#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"

namespace csi_shim::doctor {

enum class Kind {
  kViewPartial,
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
};

enum class Severity { kError, kWarning, kInfo };

// Such as "record-missing".
std::string_view NameOf(Kind kind);
std::string_view NameOf(Severity severity);

// Its texts hold no secret, but can quote the disk: make them Printable before showing them.
struct Finding {
  Kind kind;
  Severity severity;
  AbsolutePath path;
  std::string evidence;
  std::string consequence;
  std::string fix;  // A shell command.
};

using Findings = std::vector<Finding>;

}  // namespace csi_shim::doctor
