#include "doctor/finding.h"

#include <array>

namespace csi_shim::doctor {

std::string_view NameOf(Kind kind) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"view-partial",       "root-read-only",     "record-missing",      "record-unreadable",
       "record-mismatch",    "staged-unused",      "leftover-record",     "stray-data",
       "mount-broken",       "mount-hung",         "mount-impaired",      "mount-foreign",
       "mount-stacked",      "mount-held",         "device-shared",       "volume-abnormal",
       "driver-unreachable", "socket-stale",       "driver-unregistered", "staging-lost",
       "mount-pending",      "attachment-missing", "attachment-unused",   "attached-elsewhere",
       "cluster-unreachable"});
  return kNames.at(static_cast<std::size_t>(kind));
}

std::string_view NameOf(Severity severity) {
  constexpr std::array<std::string_view, 3> kNames = {"error", "warning", "info"};
  return kNames.at(static_cast<std::size_t>(severity));
}

}  // namespace csi_shim::doctor
