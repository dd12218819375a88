#pragma once

#include <cstdint>

namespace csi_shim {

// How far an attach, a stage or a publish has come.
enum class Phase {
  kAbsent,
  kUnsent,   // Recorded, and the driver has not been called or has turned the first call down.
  kUndone,   // The reverse call is confirmed. On the disk it stays uncertain until the record goes.
  kSkipped,  // Recorded with no call, since the driver had no such step at the time.
  kUncertain,  // The driver may or may not have acted.
  kLapsed,     // Confirmed, but in an earlier boot, or for a disk that has gone since.
  kDone,
};

// Whether only a reverse call can tell that the driver holds nothing.
inline bool MayHaveActed(Phase phase) { return phase >= Phase::kSkipped; }

}  // namespace csi_shim
