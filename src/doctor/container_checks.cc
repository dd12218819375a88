// A container's copy of a mount outlives the node's. By then no record or path leads to it, so
// these checks start from the mount namespaces.

#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>

#include "doctor/checks.h"
#include "doctor/fixes.h"
#include "doctor/wording.h"
#include "kernel_view/footprint_holders.h"
#include "os/processes.h"
#include "os/system_host.h"

namespace csi_shim::doctor {
namespace {

// The mounts that no later one covers. `mounts` are oldest first.
std::map<AbsolutePath, const MountEntry*> Uncovered(const MountList& mounts) {
  std::map<AbsolutePath, const MountEntry*> tops;
  for (const MountEntry& mount : mounts) tops[mount.mount_point] = &mount;
  return tops;
}

// The namespaces that have no more right to a volume: those of pods that kubelet is done with, and
// others that were copied from ours. Only a mount of the root's own tells the latter from services.
std::set<const MountNamespace*> NamespacesLetGo(const Survey& survey) {
  const auto kind = survey.disk().KindOf(survey.layout().Pods());
  const MountEntry* carrier = survey.mounts.Around(survey.layout().Pods());
  if (!kind || *kind == FileKind::kMissing || carrier == nullptr) return {};
  std::set<const MountNamespace*> let_go;
  for (const ForeignMount& foreign : survey.foreign.all()) {
    const MountEntry& mount = *foreign.mount;
    if (mount.device != carrier->device) continue;
    const auto pod = survey.pods.In(foreign.where->id);
    const bool is_copy =
        !carrier->mount_point.IsRoot() && mount.mount_point == carrier->mount_point;
    if (pod ? pod->need == Pod::Need::kNone : is_copy && !survey.IsHost(foreign.where->id)) {
      let_go.insert(foreign.where);
    }
  }
  return let_go;
}

Finding StillHeld(const Survey& survey, const MountNamespace& where, pid_t pid,
                  const std::string& what) {
  Finding finding = {
      Kind::kMountHeld,
      Severity::kWarning,
      survey.layout().Pods(),
      fmt::format("process {} ({}) still has {}, which this node no longer has mounted", pid,
                  CommandOf(pid), what),
      "it can go on writing to a volume that is detached, or in use on another node",
      Stop(survey, Kind::kMountHeld, pid)};
  if (const auto pod = survey.pods.In(where.id)) {
    finding.path = finding.path / pod->uid;
    finding.pods = {*pod};
  }
  return finding;
}

void CheckLetGo(const Survey& survey, Findings& findings) {
  const auto let_go = NamespacesLetGo(survey);
  if (let_go.empty()) return;
  std::set<dev_t> filesystems;
  std::set<Place> shown;
  for (const MountEntry& mount : survey.mounts.all()) {
    filesystems.insert(mount.device);
    shown.emplace(mount.device, mount.root);
  }
  std::set<std::string> named;
  for (const Finding& earlier : findings) named.insert(earlier.fix.subject);
  const auto add = [&](const MountNamespace& where, pid_t pid, const std::string& what) {
    if (named.insert(std::to_string(pid)).second)
      findings.push_back(StillHeld(survey, where, pid, what));
  };
  std::map<NamespaceId, const MountNamespace*> of_pods_gone;
  for (const ForeignMount& foreign : survey.foreign.all()) {
    const MountEntry& mount = *foreign.mount;
    const MountNamespace& where = *foreign.where;
    if (!let_go.contains(&where) || where.pid == 0) continue;
    if (MayBeVolume(mount) && !filesystems.contains(mount.device)) {
      add(where, where.pid, fmt::format("{} at {}", DescribeMount(mount), mount.mount_point));
    } else if (!mount.root.IsRoot() && !shown.contains({mount.device, mount.root})) {
      if (const auto device = KnownBlockDeviceAt(foreign.FromOutside()))
        add(where, where.pid,
            fmt::format("the device /dev/{} at {}", KernelNameOf(*device), mount.mount_point));
    }
    of_pods_gone.emplace(where.id, &where);
  }
  // A runtime gives a container a raw device as a file of its own, which no mount shows.
  std::erase_if(of_pods_gone, [&](const auto& entry) {
    const auto pod = survey.pods.In(entry.first);
    return !pod || ReadPodDirectory(survey.parts.root, pod->uid) != PodDirectory::kMissing;
  });
  if (of_pods_gone.empty()) return;
  for (const auto& [device, open] : survey.scan->files().by_block_device) {
    const OpenFile& file = *open;
    if (file.pid == 0) continue;
    const auto where = of_pods_gone.find(MountNamespaceOf(file.pid));
    if (where == of_pods_gone.end()) continue;
    add(*where->second, file.pid, fmt::format("the device /dev/{} open", KernelNameOf(device)));
  }
}

// Pipes, sockets and memory files are in no mount table either. They have no backing device.
bool IsOfStorage(dev_t filesystem) {
  return major(filesystem) != 0 ||
         access(fmt::format("/sys/class/bdi/0:{}", minor(filesystem)).c_str(), F_OK) == 0;
}

// When kubelet removes a mount point, the kernel detaches its copies, as in an agent that has the
// host's whole tree. A file that is open there keeps the filesystem alive, in no table.
void CheckDetachedFiles(const Survey& survey, Findings& findings) {
  if (survey.pods.running().empty()) return;
  std::set<dev_t> mounted;
  for (const MountEntry& mount : survey.mounts) mounted.insert(mount.device);
  for (const ForeignMount& foreign : survey.foreign.all()) mounted.insert(foreign.mount->device);
  std::set<std::string> named;
  for (const Finding& earlier : findings) named.insert(earlier.fix.action);
  for (const auto& [key, file] : survey.scan->files().detached) {
    if (mounted.contains(file->filesystem) || !IsOfStorage(file->filesystem)) continue;
    const auto pod = survey.pods.In(MountNamespaceOf(file->pid));
    if (!pod) continue;
    Fix fix = Stop(survey, Kind::kMountHeld, file->pid);
    if (!named.insert(fix.action).second) continue;
    const std::string disk = major(file->filesystem) == 0 ? "" : KernelNameOf(file->filesystem);
    findings.push_back(
        {Kind::kMountHeld,
         Severity::kWarning,
         survey.layout().Pods() / pod->uid,
         fmt::format("{} keeps a filesystem{} alive that is mounted nowhere: it {}", file->holder,
                     disk.empty() ? "" : " on /dev/" + disk, file->how),
         "it can go on writing to a volume that is detached, or in use on another node",
         std::move(fix),
         {*pod}});
  }
}

}  // namespace

std::vector<std::pair<const ForeignMount*, AbsolutePath>> MountsOnlyInContainers(
    const Survey& survey) {
  std::set<dev_t> visible;
  for (const auto& [path, mount] : Uncovered(survey.mounts.all())) visible.insert(mount->device);
  std::map<const MountNamespace*, std::map<AbsolutePath, const MountEntry*>> tops;
  std::vector<std::pair<const ForeignMount*, AbsolutePath>> found;
  for (const ForeignMount& foreign : survey.foreign.all()) {
    const MountEntry& mount = *foreign.mount;
    if (visible.contains(mount.device) || !MayBeVolume(mount)) continue;
    const auto pod = survey.pods.In(foreign.where->id);
    if (!pod || !pod->IsLive()) continue;
    if (!tops.contains(foreign.where)) tops[foreign.where] = Uncovered(foreign.where->mounts);
    if (tops[foreign.where][mount.mount_point] == &mount)
      found.emplace_back(&foreign, foreign.FromOutside());
  }
  return found;
}

void CheckContainers(const Survey& survey, const HealthMap& health, Findings& findings) {
  if (survey.blindness.is_certain) return;
  CheckLetGo(survey, findings);
  CheckDetachedFiles(survey, findings);
  for (const auto& [foreign, path] : MountsOnlyInContainers(survey)) {
    const MountEntry& mount = *foreign->mount;
    const auto probed = health.find({mount.device, mount.root});
    if (probed == health.end() || probed->second.state == MountState::kMounted) continue;
    const Pod pod = survey.pods.In(foreign->where->id).value();
    const Kind kind =
        probed->second.state == MountState::kHung ? Kind::kMountHung : Kind::kMountBroken;
    findings.push_back(
        {kind,
         Severity::kError,
         survey.layout().Pods() / pod.uid,
         fmt::format("in its container {}, and the node no longer shows that {}",
                     Describe(mount.mount_point, probed->second), DescribeMount(mount)),
         "a container keeps the mount that it started with, so a repair on the node does not reach "
         "it",
         Stop(survey, kind, foreign->where->pid),
         {pod}});
  }
}

}  // namespace csi_shim::doctor
