#include <algorithm>

#include "base/text.h"
#include "doctor/checks.h"
#include "doctor/fixes.h"
#include "doctor/wording.h"
#include "kernel_view/holders.h"
#include "mounter/holders.h"
#include "os/mount_syscalls.h"
#include "os/processes.h"

namespace csi_shim::doctor {
namespace {

constexpr std::string_view kStaysBusy =
    "its filesystem lives on there after an unstage, so a detach pulls the disk from under it";

// Such as ", in a container of pod shop/a".
std::string ContainerOf(const Survey& survey, NamespaceId id) {
  const auto pod = survey.pods.In(id);
  return pod ? ", in a container of " + pod->Label() : "";
}

// Unmounting inside a container would send its next writes to the disk beneath.
Finding HeldInNamespace(const Survey& survey, const Site& site, const ForeignMount& foreign) {
  const MountNamespace& where = *foreign.where;
  return {Kind::kMountHeld,
          Severity::kWarning,
          site.path,
          foreign.Describe(VolumeAt(site)) + ContainerOf(survey, where.id),
          std::string(kStaysBusy),
          where.pid == 0 ? Unmount(survey, Kind::kMountHeld, KernelPath(where.command))
          : survey.IsHost(where.id)
              ? LookWith(survey, "look from there", fmt::format("--enter {} doctor", where.pid))
              : Stop(survey, Kind::kMountHeld, where.pid)};
}

Fix LetGo(const Survey& survey, const OpenFile& file) {
  if (file.pid != 0) return Stop(survey, Kind::kMountHeld, file.pid);
  if (file.holder.starts_with("/dev/loop")) return DetachLoopDevice(survey, file);
  if (file.holder.starts_with("/dev/")) return {"see what is stacked on it", "lsblk"};
  return {.action = "stop swapping there",
          .command = CommandOn("swapoff", file.path.value()),
          .needs_check = true};
}

Finding HeldByProcess(const Survey& survey, const Site& site, const OpenFile& file) {
  return {Kind::kMountHeld,
          Severity::kWarning,
          site.path,
          fmt::format("{}{} {}, and so holds {}", file.holder,
                      file.pid == 0 ? "" : ContainerOf(survey, MountNamespaceOf(file.pid)),
                      file.how, VolumeAt(site)),
          site.IsStaging() ? "its filesystem is busy, so the unstage cannot finish"
                           : "an unmount fails with \"target is busy\"",
          LetGo(survey, file)};
}

Finding HeldByMount(const Survey& survey, const Site& site, const AbsolutePath& path) {
  const bool is_inside = path.IsAtOrUnder(site.path);
  return {Kind::kMountHeld,
          Severity::kWarning,
          site.path,
          is_inside ? fmt::format("{} is mounted inside {}", path, VolumeAt(site))
                    : fmt::format("{} is also mounted at {}", VolumeAt(site), path),
          is_inside ? "an unmount fails with \"target is busy\""
                    : "the volume is not released until that mount is gone",
          Unmount(survey, Kind::kMountHeld, path)};
}

// One for each process, and each mount of ours.
Findings FindingsOf(const Survey& survey, const Site& site, const std::vector<Holder>& holders) {
  Findings findings;
  std::set<std::string> named;
  for (const Holder& holder : holders) {
    Finding finding = holder.mount != nullptr ? HeldByMount(survey, site, holder.mount->mount_point)
                      : holder.foreign != nullptr ? HeldInNamespace(survey, site, *holder.foreign)
                                                  : HeldByProcess(survey, site, *holder.file);
    if (named.insert(finding.fix.action).second) findings.push_back(std::move(finding));
  }
  return findings;
}

// Whether a teardown is what comes next. Until then, the containers of its users are meant to hold
// it.
bool AwaitsTeardown(const Survey& survey, const Site& site) {
  if (!site.IsOurTarget()) return site.is_unused_stage;
  const bool is_abandoned =
      site.mounts.empty() && !site.target->released && !survey.desired.contains(site.path);
  return is_abandoned || site.target->phase == Phase::kUncertain ||
         survey.withdrawn.contains(site.path);
}

// Its stage, or with nothing mounted there its first target.
bool IsFirstMount(const Survey& survey, const Site& site) {
  if (site.mounts.empty() || !site.IsOurTarget()) return site.IsStaging() && !site.mounts.empty();
  return survey.mounts.AtOrUnder(site.volume->staging_path).empty() && !site.target->released &&
         site.volume->Users().front() == site.target;
}

std::vector<Holder> HoldersOf(const Survey& survey, const Site& site) {
  const bool is_awaited = AwaitsTeardown(survey, site);
  if (!is_awaited && !IsFirstMount(survey, site)) return {};
  const bool is_mounted = !site.mounts.empty();
  std::vector<Holder> holders =
      is_awaited && is_mounted ? WhatKeepsBusy(*survey.scan, site.path) : std::vector<Holder>();
  // A bind of it is reported in any case, and is found without asking the kernel.
  const auto searches = is_awaited
                            ? SearchesFor(survey.parts, *site.volume, {site.path}, is_mounted)
                            : std::vector{BindSearch(survey.parts, site.mounts.front())};
  for (const HolderSearch& search : searches ? *searches : std::vector<HolderSearch>()) {
    const auto report = is_awaited && !survey.blindness.is_certain
                            ? FindHoldersOf(survey.parts.host, *survey.scan, search)
                            : HolderReport{FindBindsOf(survey.mounts, search)};
    if (report) std::ranges::copy(report->holders, std::back_inserter(holders));
  }
  // A pod's mount whose record is lost needs that record back, and no unmount.
  std::erase_if(holders, [&](const Holder& holder) {
    return holder.mount != nullptr &&
           std::ranges::count(survey.sites, holder.mount->mount_point, &Site::path) > 0;
  });
  return holders;
}

// What makes an unmount of a pod's target or of its subPaths fail.
Findings WhatKeepsPodBusy(const Survey& survey, const Site& site) {
  std::vector<Holder> holders = WhatKeepsBusy(*survey.scan, site.path);
  // Kubelet itself keeps a loop device on its bind of a raw device.
  if (!site.pod->block_link)
    std::ranges::copy(WhatKeepsBusy(*survey.scan, site.pod->binds), std::back_inserter(holders));
  return FindingsOf(survey, site, holders);
}

// On disk, an unpublish that failed, or was believed and did nothing, looks like a running pod.
void CheckStoppedPods(const Survey& survey, Findings& findings) {
  for (const Site& site : survey.sites) {
    if (site.pod == nullptr || site.target == nullptr || site.mounts.empty()) continue;
    const Pod& pod = site.of_pod.value();
    const bool is_done = pod.need == Pod::Need::kNone;
    if (!is_done && (pod.has_container || pod.need == Pod::Need::kWaits)) continue;
    Findings holders = WhatKeepsPodBusy(survey, site);
    for (Finding& holder : holders) {
      if (pod.IsLive()) holder.severity = Severity::kInfo;
      findings.push_back(std::move(holder));
    }
    if (!holders.empty() || !site.target->body || pod.IsLive() ||
        (!is_done && pod.state == PodState::kUnknown &&
         ReadPodDirectory(survey.parts.root, pod.uid) != PodDirectory::kWithContainers)) {
      continue;
    }
    findings.push_back({Kind::kMountHeld, is_done ? Severity::kWarning : Severity::kInfo, site.path,
                        fmt::format("{} is still mounted{}; {}", VolumeAt(site),
                                    pod.has_container ? "" : ", and we see no container running",
                                    pod.DescribeState()),
                        "a deleted pod stays Terminating, and the unstage is withheld",
                        TearDown(survey, site)});
  }
}

}  // namespace

void CheckHolders(const Survey& survey, Findings& findings) {
  for (const Site& site : survey.sites) {
    std::vector<Holder> holders = HoldersOf(survey, site);
    if (!site.mounts_elsewhere.empty() && !survey.blindness.is_certain)
      holders.push_back({.foreign = site.mounts_elsewhere.front()});
    std::ranges::move(FindingsOf(survey, site, holders), std::back_inserter(findings));
  }
  if (!survey.blindness.is_certain) CheckStoppedPods(survey, findings);
}

}  // namespace csi_shim::doctor
