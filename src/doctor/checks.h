// The checks. Each appends what it finds, changes nothing, and takes time in proportion to the
// node.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "doctor/finding.h"
#include "doctor/survey.h"

namespace csi_shim::doctor {

// record-missing, record-unreadable and record-mismatch.
void CheckRecords(const Survey& survey, Findings& findings);

// By device and directory, since all binds of one are as healthy as each other.
using HealthMap = std::map<Place, MountHealth>;
Result<HealthMap> ProbeAll(const Survey& survey, const Call& call);

// mount-broken, -hung, -impaired, -foreign and -stacked, staging-lost and device-shared. Gives the
// unmounted targets that lie in a filesystem which does not answer, and so must not be looked at.
std::set<AbsolutePath> CheckMounts(const Survey& survey, const HealthMap& health,
                                   Findings& findings);

// staged-unused, leftover-record, mount-pending and stray-data.
void CheckLeftovers(const Survey& survey, const std::set<AbsolutePath>& out_of_reach,
                    Findings& findings);

// mount-held.
void CheckHolders(const Survey& survey, Findings& findings);

// mount-held and mount-broken, for what a container has and the node no longer shows.
void CheckContainers(const Survey& survey, const HealthMap& health, Findings& findings);
// The mounts of which that needs the health, each with a path that reaches it from here.
std::vector<std::pair<const ForeignMount*, AbsolutePath>> MountsOnlyInContainers(
    const Survey& survey);

// attachment-missing, attachment-unused and attached-elsewhere.
void CheckAttachments(const Survey& survey, Findings& findings);

// driver-unreachable, driver-unregistered, volume-abnormal and socket-stale.
void CheckDrivers(const Survey& survey, const Call& call, Findings& findings);

// volume-full, volume-nearly-full and volume-frozen.
void CheckWritability(const Survey& survey, const HealthMap& health, const Call& call,
                      Findings& findings);

// kubelet-down, mount-refused and subpath-lost.
void CheckPods(const Survey& survey, Findings& findings);

// What several checks, and a repair, share.

// The volume whose staging record is lost at `site`, if another record's handle proves which it is.
std::optional<VolumeId> ProvenOwnerOfLostRecord(const Survey& survey, const Site& site);

// The directories of a site that holds nothing at all, each before its parent. Otherwise none.
std::vector<AbsolutePath> EmptyDirectoriesOf(const Survey& survey, const Site& site);

// The block device that the site has to itself. Binds of a disk's directories share it by design.
std::optional<dev_t> WholeDeviceAt(const Survey& survey, const Site& site);

// The pod here that seems to be that driver's node plugin, if it crashes or cannot start.
const PodObject* FailingPluginOf(const Survey& survey, std::string_view driver);

// Whether a pod's target shows the directory under its staging mount, on the node's own disk.
bool ShowsHostsDisk(const Site& target);

}  // namespace csi_shim::doctor
