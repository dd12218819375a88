// One look at a root's records and at the mount tables, for every check to share. Taking it locks
// nothing, writes nothing and enters no volume.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "doctor/clues.h"
#include "doctor/pods.h"
#include "kernel_view/foreign_index.h"
#include "library/engine.h"
#include "store/desired_mounts.h"
#include "store/kubelet_tree.h"

namespace csi_shim::doctor {

// A path where a driver mounts, or once did.
struct Site {
  AbsolutePath path;
  const VolumeState* volume = nullptr;  // Null for a pod's directory with no record and no mount.
  const Target* target = nullptr;       // Null for that, and for a staging path.
  const PodUse* pod = nullptr;          // Set for a path of a kubelet's pod.
  MountList mounts;                     // At or under the path.
  // With no mount here: those of other namespaces.
  std::vector<const ForeignMount*> mounts_elsewhere;

  std::optional<Pod> of_pod;  // For a path under a pod's directory, whoever published it.

  // A stage with no user: no record names one, and no pod that a lost record hides has it mounted.
  bool is_unused_stage = false;

  bool IsStaging() const { return target == nullptr && pod == nullptr; }
  bool IsOurTarget() const { return target != nullptr && pod == nullptr; }
  // The filesystem that is mounted, and which directory of it. Needs a mount.
  Place Shown() const { return {mounts.front().device, mounts.front().root}; }
  bool IsUnmountedEverywhere() const { return mounts.empty() && mounts_elsewhere.empty(); }
};

// Why an absence of mounts proves nothing from where we run.
struct Blindness {
  std::string reason;       // Empty when we see all that matters.
  pid_t host_pid = 0;       // A process that does see the mounts, if we know one.
  bool is_certain = false;  // Otherwise the fault may lie with the other namespace.
};

// Its parts point into each other.
struct Survey {
  Survey(Engine& its_engine, const Clues& its_clues, std::shared_ptr<const NodeScan> its_scan,
         const Call& call);

  Engine& engine;
  const MounterParts& parts;
  const Clues& clues;
  std::shared_ptr<const NodeScan> scan;
  const MountIndex& mounts;
  const ForeignIndex& foreign;
  Pods pods;
  KubeletTree tree;
  std::vector<VolumeState> volumes;
  std::vector<Site> sites;
  std::multimap<const VolumeState*, const Site*> targets_of;
  std::map<const VolumeState*, const Site*> stage_of;
  std::set<AbsolutePath> desired;    // The targets that the daemon is asked for.
  std::set<AbsolutePath> withdrawn;  // Those that it is taking down, and is not asked for again.
  std::vector<StoredDesired> damaged_desired;
  std::vector<pid_t> hosts;  // Process 1, our ancestors and kubelet, which no fix stops.
  Blindness blindness;
  std::map<VolumeKey, std::string> pv_names;  // From the cluster's objects.
  // Pods' mounts of kubelet's own plugins, such as NFS, with the pods' uids.
  std::vector<std::pair<const MountEntry*, std::string>> in_tree;

  const Layout& layout() const { return parts.root.layout(); }
  const Disk& disk() const { return parts.root.disk(); }
  bool IsBlind() const { return !blindness.reason.empty(); }
  bool IsHost(NamespaceId id) const;
  // The site itself if it is a target, or else its volume's targets.
  std::vector<const Site*> TargetsAt(const Site& site) const;
  std::vector<Pod> PodsAt(const Site& site) const;
  // The name of its PersistentVolume. Empty if it has none that we know.
  std::string PvAt(const Site& site) const;
  // Null if its volume has none.
  const Site* StageOf(const Site& site) const;
};

Result<std::unique_ptr<const Survey>> TakeSurvey(Engine& engine, const Clues& clues,
                                                 const Call& call);

}  // namespace csi_shim::doctor
