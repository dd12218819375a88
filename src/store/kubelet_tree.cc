#include "store/kubelet_tree.h"

#include <algorithm>
#include <set>

#include "base/encoding.h"
#include "store/kubelet_layout.h"
#include "store/staging_record.h"
#include "store/target_links.h"

namespace csi_shim {
namespace {

bool MayExist(const StateRoot& root, const AbsolutePath& path) {
  const auto kind = root.disk().KindOf(path);
  return !kind || *kind != FileKind::kMissing;
}

bool IsOurTarget(const StateRoot& root, const AbsolutePath& path) {
  const auto key = VolumeUsingPath(root, path);
  return key && *key;
}

bool IsOurs(const StateRoot& root, const PodUse& use) {
  return IsOurTarget(root, use.target) || (use.block_link && IsOurTarget(root, *use.block_link));
}

Target AsTarget(const PodUse& use, const Stored<VolumeId>& stored) {
  Target target;
  target.damage = stored.damage;
  target.name = Sha256Hex(use.target.str());
  target.phase = Phase::kUncertain;  // A kubelet records no phase.
  target.pod = use;
  if (stored.body) {
    target.body = {.volume = *stored.body, .path = use.target};
    target.pod->is_inline = stored.body->handle == InlineHandleOf(use);
  }
  return target;
}

// A raw device's pods share one record, so they are users even when it is gone.
Stored<VolumeId> ReadRecordOf(const StateRoot& root, const PodUse& use) {
  Stored<VolumeId> stored = ReadStagingRecord(root.disk(), use.record_file);
  if (use.block_link && !stored.Exists()) {
    stored.damage = fmt::format("{} is missing", use.record_file);
  }
  return stored;
}

VolumeKey KeyOf(const PodUse& use, const Stored<VolumeId>& stored) {
  return stored.body ? *VolumeKey::Of(*stored.body) : StandInKey(use);
}

using UseVisitor = std::function<void(const PodUse&, const Stored<VolumeId>&)>;

// What cannot be listed is taken for one use, called "*", whose record is damaged.
std::vector<std::string> ListOrReport(const StateRoot& root, const AbsolutePath& directory,
                                      const PodUse& stand_in, const UseVisitor& visit) {
  auto names = root.disk().List(directory);
  if (names) return std::move(*names);
  visit(stand_in, {.damage = names.error().message});
  return {};
}

// Any one of a raw device's three traces of a pod counts, since a teardown can stop between them.
Result<void> VisitBlockUses(const StateRoot& root, const std::vector<std::string>& pods,
                            const UseVisitor& visit) {
  const Layout& layout = root.layout();
  if (!MayExist(root, layout.BlockVolumes())) return {};
  std::set<std::pair<std::string, std::string>> found;
  const auto stagings = CSI_TRY(BlockStagingPaths(root));
  for (const AbsolutePath& staging : stagings) {
    const PodUse any = BlockUse(layout, "*", staging.Name());
    for (const AbsolutePath& directory : {any.target.Parent(), any.binds.Parent()}) {
      for (const std::string& pod : ListOrReport(root, directory, any, visit)) {
        found.emplace(pod, any.name);
      }
    }
  }
  for (const std::string& pod : pods) {
    const PodUse any = BlockUse(layout, pod, "*");
    for (const std::string& name : ListOrReport(root, any.block_link->Parent(), any, visit)) {
      found.emplace(pod, name);
    }
  }
  for (const auto& [pod, name] : found) {
    const PodUse use = BlockUse(layout, pod, name);
    visit(use, ReadRecordOf(root, use));
  }
  return {};
}

Result<void> VisitUses(const StateRoot& root, const UseVisitor& visit) {
  const auto pods = CSI_TRY(root.disk().List(root.layout().Pods()));
  for (const std::string& pod : pods) {
    const PodUse any = FilesystemUse(root.layout(), pod, "*");
    for (const std::string& name : ListOrReport(root, any.target.Parent().Parent(), any, visit)) {
      const PodUse use = FilesystemUse(root.layout(), pod, name);
      visit(use, ReadRecordOf(root, use));
    }
  }
  return VisitBlockUses(root, pods, visit);
}

// Whether one of kubelet's other volume plugins, such as NFS, has a volume of that name in the pod.
bool IsOtherPluginsVolume(const StateRoot& root, const PodUse& use) {
  const AbsolutePath ours = use.target.Parent().Parent();
  const auto plugins = root.disk().List(ours.Parent());
  return plugins && std::ranges::any_of(*plugins, [&](const std::string& plugin) {
           return plugin != ours.Name() && MayExist(root, ours.Parent() / plugin / use.name);
         });
}

}  // namespace

Result<KubeletTree> ReadKubeletTree(const StateRoot& root) {
  KubeletTree tree;
  CSI_TRY(VisitUses(root, [&](const PodUse& use, const Stored<VolumeId>& stored) {
    if (IsOurs(root, use)) return;
    if (stored.Exists()) {
      tree.users[KeyOf(use, stored)].push_back(AsTarget(use, stored));
    } else {
      tree.unrecorded.push_back(use);
    }
  }));
  return tree;
}

Result<std::map<VolumeKey, std::vector<Target>>> ReadPodUsers(const StateRoot& root,
                                                              const KeyFilter& is_sought) {
  std::map<VolumeKey, std::vector<Target>> users;
  if (!root.MayHavePodRecords() ||
      (!MayExist(root, root.layout().Pods()) && !MayExist(root, root.layout().BlockVolumes())))
    return users;
  const auto records =
      CSI_TRY(root.pod_readings().Join([&]() -> Result<std::shared_ptr<const PodRecords>> {
        auto found = std::make_shared<PodRecords>();
        CSI_TRY(VisitUses(root, [&](const PodUse& use, const Stored<VolumeId>& stored) {
          if (stored.Exists()) found->emplace_back(KeyOf(use, stored), use, stored);
        }));
        return found;
      }));
  for (const auto& [key, use, stored] : *records) {
    if (is_sought(key) && !IsOurs(root, use)) users[key].push_back(AsTarget(use, stored));
  }
  return users;
}

void AddUnrecordedUser(KubeletTree& tree, const PodUse& use) {
  tree.users[StandInKey(use)].push_back(AsTarget(
      use,
      {.damage = fmt::format("something is mounted at {}, and its record is gone", use.target)}));
}

Result<std::vector<AbsolutePath>> BlockStagingPaths(const StateRoot& root) {
  const AbsolutePath blocks = root.layout().BlockVolumes();
  std::set<AbsolutePath> paths;
  const auto names = CSI_TRY(root.disk().List(blocks));
  for (const std::string& name : names) {
    if (name != "staging" && name != "publish") {
      paths.insert(blocks / "staging" / name);
      continue;
    }
    const auto volumes = CSI_TRY(root.disk().List(blocks / name));
    for (const std::string& volume : volumes) paths.insert(blocks / "staging" / volume);
  }
  return std::vector(paths.begin(), paths.end());
}

std::optional<PodUse> FindPodUse(const StateRoot& root, const AbsolutePath& path) {
  auto use = PodUseAround(root.layout(), path);
  if (!use || IsOurs(root, *use)) return std::nullopt;
  if (!use->block_link) {
    return path == use->target && MayExist(root, use->record_file) ? use : std::nullopt;
  }
  const std::vector<AbsolutePath> traces = {use->target, use->binds, *use->block_link};
  const bool is_found =
      std::ranges::count(traces, path) > 0 && MayExist(root, root.layout().BlockVolumes()) &&
      std::ranges::any_of(traces, [&](const AbsolutePath& trace) { return MayExist(root, trace); });
  return is_found ? use : std::nullopt;
}

Result<std::optional<VolumeKey>> VolumeOfTarget(const StateRoot& root, const AbsolutePath& target) {
  const auto use = FindPodUse(root, target);
  if (!use || use->target != target) return ReadTargetLink(root, target);
  return KeyOf(*use, ReadRecordOf(root, *use));
}

Result<void> RemovePodRecord(Disk& disk, const PodUse& use) {
  if (use.block_link) {
    // The record is the stage's too, and goes with that. The pod is gone when its files are.
    if (CSI_TRY(disk.ReadLink(*use.block_link))) CSI_TRY(disk.Unlink(*use.block_link));
    return CSI_TRY(disk.KindOf(use.binds)) == FileKind::kEmptyFile ? disk.Unlink(use.binds)
                                                                   : Result<void>();
  }
  CSI_TRY(disk.Unlink(use.record_file));
  CSI_TRY(disk.Sync(use.record_file.Parent()));
  std::ignore = disk.RemoveEmptyDirectory(use.record_file.Parent());
  return {};
}

PodDirectory ReadPodDirectory(const StateRoot& root, std::string_view pod_uid) {
  const AbsolutePath pod = root.layout().Pods() / pod_uid;
  if (MayExist(root, pod / "containers") || MayExist(root, pod / "etc-hosts")) {
    return PodDirectory::kWithContainers;
  }
  if (MayExist(root, pod / "plugins")) return PodDirectory::kBeforeContainers;
  return MayExist(root, pod) ? PodDirectory::kBare : PodDirectory::kMissing;
}

bool IsRecordedPodMount(const StateRoot& root, const AbsolutePath& mount_point) {
  const Layout& layout = root.layout();
  if (!mount_point.IsAtOrUnder(layout.Pods())) return false;
  if (const auto use = PodUseAround(layout, mount_point)) {
    return ReadRecordOf(root, *use).body || IsOurs(root, *use) ||
           (mount_point.IsAtOrUnder(use->binds) && IsOtherPluginsVolume(root, *use));
  }
  return IsInPodVolume(layout, mount_point);
}

}  // namespace csi_shim
