// Every fix that doctor suggests. Promise 11: each works as printed and leaves the node no worse.
#pragma once

#include <string>
#include <string_view>

#include "doctor/finding.h"
#include "doctor/survey.h"
#include "os/bind_release.h"

namespace csi_shim::doctor {

// A command of ours with `words` as they are: one that only reads, and one that changes something.
Fix LookWith(const Survey& survey, std::string action, std::string_view words);
Fix ChangeWith(const Survey& survey, std::string action, std::string_view words);
Fix RepairWith(const Survey& survey, std::string action);
// A program's words, and then a path.
std::string CommandOn(std::string_view words, const AbsolutePath& path);

// Takes down a target, or a stage together with its targets.
Fix TearDown(const Survey& survey, const Site& site);
Fix DeletePods(const std::vector<Pod>& pods);
// Ends a stage's pods, at least one. A controller's next pod would arrive before the unstage, and
// be given the same stage.
Fix Restage(const Survey& survey, std::vector<Pod> pods);
// Those for which kubelet may have staged the volume, and has yet to publish it.
std::vector<Pod> PodsThatMayWaitFor(const Survey& survey, const VolumeState& volume);
Fix SeeWhyPodWaits(const Survey& survey, const Pod& pod);
Fix DescribeAttachment(const VolumeAttachment& attachment);
// The pods that use the site, if any do.
std::string WorkloadsAt(const Survey& survey, const Site& site);

// These are carried out by `csi-shim fix`, for a finding of that `kind`.

// Through its pod if it has a live one.
Fix Stop(const Survey& survey, Kind kind, pid_t pid);
// Through its container if no kubelet would carry out a deletion.
Fix StopPod(const Survey& survey, Kind kind, const Pod& pod);
Fix Unmount(const Survey& survey, Kind kind, const AbsolutePath& path, std::size_t layers = 1,
            UnmountMode mode = UnmountMode::kPlain);
Fix Thaw(const Survey& survey, const AbsolutePath& path);
Fix DetachLoopDevice(const Survey& survey, const OpenFile& file);
Fix MoveAside(const Survey& survey, const AbsolutePath& path);
Fix RemoveSocket(const Survey& survey, const AbsolutePath& path);
// What `known` leaves empty is a shell variable, without which the command does nothing.
Fix WriteRecord(const Survey& survey, Kind kind, const Site& site, const VolumeId& known);

// Copies the bytes of a record that is about to be replaced, if it is a regular file.
Result<void> KeepDamagedRecord(StateRoot& root, const VolumeKey& key, const AbsolutePath& file);

}  // namespace csi_shim::doctor
