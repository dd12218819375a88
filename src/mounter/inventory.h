// What is on a node: the records, set against the kernel. Takes no lock, writes nothing, enters no
// filesystem and calls no driver.
#pragma once

#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "model/state.h"
#include "mounter/parts.h"

namespace csi_shim {

// What `list` calls a volume or a target. kPending: the daemon is asked for it, and no call has
// been sent.
enum class ListedState {
  kAttached,
  kStaged,
  kUncertain,
  kUnreadable,
  kPending,
  // Of targets alone, which can also be kUncertain and kPending.
  kPublished,
  kLost,
  kReleased,
  // Of a volume that `list --all` alone shows.
  kCreated
};

std::string_view NameOf(ListedState state);

struct TargetStatus {
  Target target;
  ListedState summary = ListedState::kUncertain;
  MountState mount = MountState::kBare;
};

struct VolumeStatus {
  VolumeState state;
  std::optional<VolumeId> volume;  // Unset when nothing can tell.
  ListedState summary = ListedState::kUncertain;
  MountState staging = MountState::kBare;
  bool in_use = false;
  // In use, without a staging record that says by what.
  bool unidentified = false;
  std::string problem;  // Why it is unreadable or unidentified, or what ails its mounts.
  std::vector<TargetStatus> targets;

  std::string name;  // Beside its handle. Only the command fills it in.

  // What only a running daemon knows.
  std::string last_error;
  std::optional<std::chrono::system_clock::time_point> next_attempt;

  // False for a directory with nothing in it to undo.
  bool IsPresent() const { return in_use || state.HasRecords(); }
  // False for an inline volume, and for a pod's volume that no record names.
  bool HasStagingPath() const;
  // The staging path, or for those two the pod's target.
  const AbsolutePath& Where() const;
};

// Whatever cannot be read or checked counts as in use.
VolumeStatus StatusOf(const MounterParts& parts, VolumeState state);

// Those that are present. One that `is_unchanged` may be left out.
Result<std::vector<VolumeStatus>> ListVolumes(const MounterParts& parts,
                                              const KeyFilter& is_unchanged = nullptr);

// Those that are not present, and that we have created or that have a name.
Result<std::vector<VolumeStatus>> ListAbsentVolumes(const MounterParts& parts);

std::set<VolumeId> VolumesInUseAmong(const std::vector<VolumeStatus>& volumes);
InUseReport ReportInUse(const std::vector<VolumeStatus>& volumes);

// The driver of the one volume with this handle that has records. Nothing if there is none, and
// kUsage if there are several.
Result<std::optional<std::string>> DriverOfHandle(const MounterParts& parts,
                                                  std::string_view handle);

// The volumes that have records and this handle, and then those that have this name; of `driver` if
// that is set. Where `handle_wins`, names count only if no handle does.
Result<std::vector<VolumeId>> VolumesCalled(const MounterParts& parts, std::string_view text,
                                            const std::optional<std::string>& driver,
                                            bool handle_wins);

// With its handle in place of a name that this root knows it by.
Result<VolumeId> WithHandle(const MounterParts& parts, const VolumeId& volume);

// The same for a volume that is about to be deleted. A word that could mean two is kUsage. A name
// is retired first, and gives nothing once its volume is gone, so that no repeat sends it as a
// handle.
Result<std::optional<VolumeId>> VolumeToDelete(const MounterParts& parts, const VolumeId& named,
                                               bool is_dry_run);

// The one volume that has this name, of `driver` if that is set. A handle that has records comes
// first. Nothing if there is none or several drivers have that handle; kUsage if several have the
// name.
Result<std::optional<VolumeId>> VolumeOfName(const MounterParts& parts, std::string_view name,
                                             const std::optional<std::string>& driver);

}  // namespace csi_shim
