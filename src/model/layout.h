// Where everything is under a root. docs/format.md describes the files.
#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "base/path.h"
#include "model/identity.h"

namespace csi_shim {

inline constexpr std::string_view kStagingName = "globalmount";
inline constexpr std::string_view kStagingRecordName = "vol_data.json";
// In a volume's own directory. A target's record is named by the hash of its path.
inline constexpr std::string_view kAttachmentName = "attachment";
inline constexpr std::string_view kStageName = "stage";
inline constexpr std::string_view kCreationName = "created.json";
inline constexpr std::string_view kGrowthName = "growth.json";
// Before 1.24 kubelet staged at pv/<PV name>, where the driver's name and the hash are now.
inline constexpr std::string_view kLegacyDirectory = "pv";

// Kubelet stages a raw device at volumeDevices/staging/<PV name>.
inline constexpr std::string_view kBlockDirectory = "volumeDevices";

// By its spelling, under any root.
bool IsStagingPath(const AbsolutePath& path);

// The vol_data.json of a staging path. Only that of a kubelet's raw device lies further off.
AbsolutePath RecordBeside(const AbsolutePath& staging);

class Layout {
 public:
  explicit Layout(AbsolutePath root) : root_(std::move(root)) {}

  const AbsolutePath& root() const { return root_; }

  // Shared with kubelet.
  AbsolutePath Plugins() const { return root_ / "plugins"; }
  AbsolutePath CsiStaging() const { return root_ / "plugins/kubernetes.io/csi"; }
  AbsolutePath FlexStaging() const { return root_ / "plugins/kubernetes.io/flexvolume"; }
  AbsolutePath Registrations() const { return root_ / "plugins_registry"; }
  AbsolutePath BlockVolumes() const { return CsiStaging() / kBlockDirectory; }
  AbsolutePath Pods() const { return root_ / "pods"; }
  AbsolutePath KubeletSocket() const { return root_ / "pod-resources/kubelet.sock"; }

  AbsolutePath StagingPath(const VolumeKey& key) const;
  // The reverse, by spelling alone. Nothing if `path` is no staging path of this root.
  std::optional<VolumeKey> KeyOfStagingPath(const AbsolutePath& path) const;

  // Ours alone.
  AbsolutePath Own() const { return root_ / "csi-shim"; }
  AbsolutePath FormatFile() const { return Own() / "format"; }
  AbsolutePath LockFile() const { return Own() / "lock"; }
  AbsolutePath ApiSocket() const { return Own() / "api.sock"; }
  AbsolutePath LoopDriverState() const { return Own() / "loop"; }
  AbsolutePath LastEndpoints() const { return Own() / "drivers"; }
  AbsolutePath Reserve() const { return Own() / "reserve"; }
  AbsolutePath Wanted() const { return Own() / "wanted"; }
  AbsolutePath DamagedRecords() const { return Own() / "damaged"; }
  AbsolutePath Volumes() const { return Own() / "volumes"; }
  AbsolutePath VolumeDirectory(const VolumeKey& key) const { return Volumes() / key.str(); }
  AbsolutePath PluginVolumes() const { return Own() / "plugin-volumes"; }
  AbsolutePath DeletedNames() const { return Own() / "deleted"; }
  AbsolutePath NameIndex() const { return Own() / "names"; }
  AbsolutePath Snapshots() const { return Own() / "snapshots"; }
  AbsolutePath PendingCopies() const { return Own() / "copying"; }
  AbsolutePath PluginUsers() const { return Own() / "plugin-users"; }

  // For workloads: the volume plugin's targets, and links to those of a cluster's claims.
  AbsolutePath PluginTargets() const { return root_ / "volumes"; }
  AbsolutePath ClaimLinks() const { return root_ / "claims"; }

  // Grouped by the target's parent, so that those inside a directory are found at once.
  AbsolutePath TargetLinks() const { return Own() / "targets"; }
  AbsolutePath TargetLinksInside(const AbsolutePath& directory) const;
  AbsolutePath TargetLink(const AbsolutePath& target) const;

  // Whether a mount at `path` would lie inside our state, or hide it.
  bool OverlapsState(const AbsolutePath& path) const;

 private:
  AbsolutePath root_;
};

}  // namespace csi_shim
