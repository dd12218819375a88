// The checks. Each appends what it finds, changes nothing, and takes time in proportion to the
// node.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "doctor/finding.h"
#include "doctor/survey.h"

namespace csi_shim::doctor {

// record-missing, record-unreadable and record-mismatch.
Result<void> CheckRecords(const Survey& survey, Findings& findings);

// mount-broken, -hung, -impaired, -foreign and -stacked, and device-shared. Gives the unmounted
// targets that lie in a filesystem which does not answer, and so must not be looked at.
Result<std::set<AbsolutePath>> CheckMounts(const Survey& survey, const Call& call,
                                           Findings& findings);

// staged-unused, leftover-record and stray-data.
void CheckLeftovers(const Survey& survey, const std::set<AbsolutePath>& out_of_reach,
                    Findings& findings);

// mount-held.
void CheckHolders(const Survey& survey, Findings& findings);

// driver-unreachable, volume-abnormal and socket-stale. `endpoints` are where else a driver may be.
void CheckDrivers(const Survey& survey, const Endpoints& endpoints, const Call& call,
                  Findings& findings);

// What a repair shares with the checks.

// The volume whose staging record is lost at `site`, if another record's handle proves which it is.
std::optional<VolumeId> ProvenOwnerOfLostRecord(const Survey& survey, const Site& site);

// The directories of a site that holds nothing at all, each before its parent. Otherwise none.
std::vector<AbsolutePath> EmptyDirectoriesOf(const Survey& survey, const Site& site);

}  // namespace csi_shim::doctor
