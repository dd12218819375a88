#include "doctor/finding.h"

#include <algorithm>
#include <array>

namespace csi_shim::doctor {

std::string_view NameOf(Kind kind) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"view-partial",       "root-read-only",      "kubelet-down",       "record-missing",
       "record-unreadable",  "record-mismatch",     "staged-unused",      "leftover-record",
       "stray-data",         "mount-broken",        "mount-hung",         "mount-impaired",
       "mount-foreign",      "mount-stacked",       "mount-held",         "device-shared",
       "volume-abnormal",    "driver-unreachable",  "socket-stale",       "driver-unregistered",
       "staging-lost",       "mount-pending",       "attachment-missing", "attachment-unused",
       "attached-elsewhere", "cluster-unreachable", "volume-frozen",      "volume-full",
       "subpath-lost",       "mount-refused",       "volume-nearly-full"});
  return kNames.at(static_cast<std::size_t>(kind));
}

std::string_view NameOf(Severity severity) {
  constexpr std::array<std::string_view, 3> kNames = {"error", "warning", "info"};
  return kNames.at(static_cast<std::size_t>(severity));
}

void Finding::Absorb(const Finding& other) {
  symptoms.push_back({other.kind, other.path, other.evidence});
  std::ranges::copy(other.symptoms, std::back_inserter(symptoms));
  for (const Pod& pod : other.pods) {
    if (std::ranges::count(pods, pod.uid, &Pod::uid) == 0) pods.push_back(pod);
  }
}

}  // namespace csi_shim::doctor
