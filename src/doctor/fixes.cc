#include "doctor/fixes.h"

#include <algorithm>
#include <csignal>
#include <map>

#include "base/encoding.h"
#include "base/text.h"
#include "doctor/wording.h"
#include "kernel_view/holders.h"
#include "model/cluster_marks.h"
#include "os/atomic_file.h"
#include "os/frozen_filesystems.h"
#include "os/processes.h"
#include "planner/planner.h"
#include "planner/record_facts.h"
#include "store/kubelet_layout.h"
#include "store/locked_volume.h"
#include "store/staging_record.h"

namespace csi_shim::doctor {
namespace {

constexpr std::size_t kDigitsInName = 12;
constexpr Duration kLongestFix = std::chrono::seconds(15);

Fix OwnFix(const Survey& survey, Kind kind, std::string action, const std::string& subject,
           decltype(Fix::carry_out) carry_out) {
  Fix fix = ChangeWith(survey, std::move(action),
                       fmt::format("fix {} {}", NameOf(kind), ShellQuoted(subject)));
  fix.subject = subject;
  fix.carry_out = std::move(carry_out);
  fix.needs_check = false;
  fix.heal = {{{"fix", std::string(NameOf(kind)), subject, "--objects", "-"}}};
  return fix;
}

// A change of ours to one path, through its driver.
Fix TakeDown(const Survey& survey, std::string action, std::vector<std::string> words,
             const AbsolutePath& path) {
  Fix fix = ChangeWith(survey, std::move(action), CommandOn(Join(words, " "), path));
  words.push_back(path.str());
  fix.heal = {{std::move(words)}};
  return fix;
}

std::optional<Healing> HealingOfAll(const std::vector<Fix>& fixes) {
  Healing all;
  for (const Fix& fix : fixes) {
    if (!fix.heal) return std::nullopt;
    std::ranges::copy(fix.heal->commands, std::back_inserter(all.commands));
    std::ranges::copy(fix.heal->evicts, std::back_inserter(all.evicts));
    all.restages |= fix.heal->restages;
  }
  return all;
}

Fix InOrder(const std::vector<Fix>& fixes) {
  const auto joined = [&](std::string Fix::* part, std::string_view separator) {
    std::vector<std::string> pieces;
    for (const Fix& fix : fixes) {
      if (!(fix.*part).empty()) pieces.push_back(fix.*part);
    }
    return Join(pieces, separator);
  };
  return {.action = joined(&Fix::action, ", then "),
          .command = joined(&Fix::command, " && "),
          .interrupts = joined(&Fix::interrupts, ", "),
          .needs_check = std::ranges::any_of(fixes, &Fix::needs_check),
          .needs_driver = true,
          .heal = HealingOfAll(fixes)};
}

// Without the cluster's objects, the ending that a controller gives its pods' names must tell.
bool HasController(const Pod& pod) {
  if (pod.controller) return !pod.controller->empty();
  constexpr std::size_t kGeneratedLetters = 5;
  const std::size_t dash = pod.name.rfind('-');
  return dash != std::string::npos && dash > pod.name.find('/') &&
         pod.name.size() - dash - 1 == kGeneratedLetters &&
         pod.name.find_first_not_of("bcdfghjklmnpqrstvwxz2456789", dash + 1) == std::string::npos;
}

// Whatever we did to its mount, kubelet or the daemon would go on running the pod without it.
bool IsForItsPodToEnd(const Survey& survey, const Site& site) {
  if (!site.of_pod) return false;
  if (site.pod != nullptr) return survey.pods.kubelet_runs() && site.of_pod->IsLive();
  return site.target->body && site.target->body->owner.starts_with(kNodeOwnerPrefix) &&
         !survey.withdrawn.contains(site.path);
}

Fix Withdraw(const Survey& survey, const Target& target) {
  if (target.body && !IsManual(target.body->owner)) {
    if (survey.withdrawn.contains(target.body->path)) {
      return ChangeWith(survey,
                        "it is withdrawn, so drop its record if the driver fails once more and "
                        "nothing is mounted",
                        CommandOn("umount --force", target.body->path));
    }
    return ChangeWith(survey, "withdraw it from its owner's file",
                      fmt::format(R"(apply --prune --owner {} "${{FILE_WITHOUT_IT:?}}")",
                                  ShellQuoted(target.body->owner)));
  }
  const auto path = target.Path();
  const bool is_an_agents = target.body && target.body->owner != kManualOwner;
  if (path && !is_an_agents)
    return TakeDown(survey, "unmount it through its driver", {"umount"}, *path);
  const std::string umount =
      is_an_agents ? "umount --owner " + ShellQuoted(target.body->owner) : "umount";
  return ChangeWith(survey, "unmount it through its driver",
                    path ? CommandOn(umount, *path) : R"(umount --force "${TARGET:?}")");
}

// The planner's answer, for an unmount by the target's own owner.
bool UnmountWouldTake(Step step, const VolumeState& volume, const Target& target, bool is_last) {
  const Goal goal = {.kind = Goal::Kind::kUnmount,
                     .target = target.body.value().path,
                     .owner = target.body->owner};
  Facts facts = FactsOfRecords(volume, goal);
  if (is_last) facts.other_users = 0;
  return std::ranges::count(ForeseeTeardown(facts, goal), step) > 0;
}

// A site's record, as kubelet would write it.
Result<std::string> RecordOf(const std::optional<PodUse>& pod, const StagingPlace& place,
                             const VolumeKey& key, const VolumeId& volume) {
  const VolumeKey named = CSI_TRY(VolumeKey::Of(volume));
  if (pod) return EncodePodRecord(volume, pod->name, volume.handle == InlineHandleOf(*pod));
  if (place.is_raw_block) return EncodePodRecord(volume, place.pv_name.value(), false);
  if (!place.pv_name && named != key) {
    return Refused("the directory is not that of {}, whose would be {}", DisplayName(volume),
                   named.str());
  }
  return EncodeStagingRecord(volume);
}

}  // namespace

Fix LookWith(const Survey& survey, std::string action, std::string_view words) {
  return {std::move(action), fmt::format("{} {}", survey.clues.program, words)};
}

Fix ChangeWith(const Survey& survey, std::string action, std::string_view words) {
  Fix fix =
      LookWith(survey, std::move(action),
               fmt::format("{}{}", survey.pods.kubelet_runs() ? "--ignore-kubelet " : "", words));
  fix.needs_check = true;
  return fix;
}

Fix RepairWith(const Survey& survey, std::string action) {
  Fix fix = ChangeWith(survey, std::move(action), "doctor --repair");
  fix.needs_check = false;  // It looks for itself.
  fix.heal = {{{"doctor", "--repair", "--objects", "-"}}};
  return fix;
}

std::string CommandOn(std::string_view words, const AbsolutePath& path) {
  return fmt::format("{} {}", words, ShellQuoted(path.str()));
}

std::string WorkloadsAt(const Survey& survey, const Site& site) {
  std::vector<std::string> workloads;
  for (const Site* target : survey.TargetsAt(site)) {
    const auto& pod = target->of_pod;
    if (!pod && !target->mounts.empty()) workloads.push_back("whatever uses " + target->path.str());
    if (!pod || pod->need == Pod::Need::kNone) continue;
    workloads.push_back(pod->Label() + (pod->IsLive() ? "" : " if it still runs"));
  }
  return Join(workloads, ", ");
}

Fix DeletePods(const std::vector<Pod>& pods) {
  std::map<std::string, std::set<std::string>> by_namespace;
  for (const Pod& pod : pods) {
    if (const auto [space, name] = SplitName(pod.name); !name.empty() && !name.starts_with('-')) {
      by_namespace[ShellQuoted(space)].insert(ShellQuoted(name));
    } else {
      by_namespace[R"("${NAMESPACE:?}")"].insert(R"("${POD:?}")");
    }
  }
  std::vector<std::string> commands;
  commands.reserve(by_namespace.size());
  for (const auto& [space, names] : by_namespace) {
    commands.push_back(fmt::format("kubectl delete pod --wait=false --namespace {} {}", space,
                                   Join({names.begin(), names.end()}, " ")));
  }
  Fix fix = {.action = "delete " + ListPods(pods),
             .command = Join(commands, " && "),
             .interrupts = ListPods(pods),
             .needs_check = true};
  std::vector<Pod> bare;
  std::ranges::copy_if(pods, std::back_inserter(bare),
                       [](const Pod& pod) { return pod.controller && pod.controller->empty(); });
  if (!bare.empty()) {
    fix.action += fmt::format(" (no controller would bring back {}, so save the manifest first)",
                              ListPods(bare));
  } else if (std::ranges::all_of(pods, HasController)) {
    fix.heal = {.evicts = pods};
  }
  return fix;
}

Fix Restage(const Survey& survey, std::vector<Pod> pods) {
  const auto controlled = std::ranges::stable_partition(
      pods, [&](const Pod& pod) { return !survey.pods.kubelet_runs() || !HasController(pod); });
  std::vector<Fix> steps;
  if (controlled.begin() != pods.begin())
    steps.push_back(DeletePods({pods.begin(), controlled.begin()}));
  if (controlled.empty()) return steps.front();
  const std::vector<Pod> replaced(controlled.begin(), controlled.end());
  const auto [space, name] = SplitName(replaced.front().name);
  steps.push_back({.action = fmt::format("evict {}, and let no replacement start until the volume "
                                         "is unstaged",
                                         ListPods(replaced)),
                   .command = fmt::format("kubectl csi-shim heal {} --namespace {}",
                                          ShellQuoted("pod/" + name), ShellQuoted(space)),
                   .interrupts = ListPods(replaced),
                   .heal = Healing{.evicts = replaced, .restages = true}});
  return InOrder(steps);
}

std::vector<Pod> PodsThatMayWaitFor(const Survey& survey, const VolumeState& volume) {
  const ClusterObjects& objects = survey.clues.objects;
  const auto may_be_it = [&](const std::string& claim) {
    const auto name = objects.volume_of_claim.find(claim);
    if (name == objects.volume_of_claim.end() || objects.volumes.empty()) return true;
    const auto pv = objects.volumes.find(name->second);
    return pv != objects.volumes.end() && pv->second.volume == volume.Identify();
  };
  std::vector<Pod> pods;
  if (!volume.IsKubelets()) return pods;
  for (const std::string& uid : survey.pods.of_kubelet().waiting()) {
    const auto object = objects.pods.find(uid);
    if (object != objects.pods.end() && std::ranges::none_of(object->second.claims, may_be_it))
      continue;
    if (Pod pod = survey.pods.Find(uid); pod.need == Pod::Need::kWaits)
      pods.push_back(std::move(pod));
  }
  return pods;
}

Fix SeeWhyPodWaits(const Survey& survey, const Pod& pod) {
  const auto [space, name] = SplitName(pod.name);
  if (name.empty()) {
    return {"learn which pod that is, and what it waits for",
            fmt::format("{}{} doctor --objects -", survey.clues.feed, survey.clues.program)};
  }
  return {"wait, or read the pod's events", fmt::format("kubectl describe pod --namespace {} -- {}",
                                                        ShellQuoted(space), ShellQuoted(name))};
}

Fix DescribeAttachment(const VolumeAttachment& attachment) {
  return {"read what the attacher says",
          "kubectl describe volumeattachment -- " + ShellQuoted(attachment.name)};
}

Fix TearDown(const Survey& survey, const Site& site) {
  std::vector<Fix> steps;
  std::vector<Pod> to_delete;
  for (const Site* target : survey.TargetsAt(site)) {
    if (IsForItsPodToEnd(survey, *target)) {
      to_delete.push_back(*target->of_pod);
      continue;
    }
    steps.push_back(Withdraw(survey, *target->target));
    steps.back().interrupts = WorkloadsAt(survey, *target);
  }
  if (!to_delete.empty())
    steps.push_back(site.IsStaging() ? Restage(survey, to_delete) : DeletePods(to_delete));
  if (!site.IsStaging()) return InOrder(steps);
  const VolumeState& volume = *site.volume;
  // Kubelet stages anew only once no pod wants the volume, and would not notice an unstage of ours.
  if (const auto waiting = PodsThatMayWaitFor(survey, volume); steps.empty() && !waiting.empty()) {
    const auto unnamed = std::ranges::find(waiting, "", &Pod::name);
    return unnamed == waiting.end() ? Restage(survey, waiting) : SeeWhyPodWaits(survey, *unnamed);
  }
  for (const Target& target : volume.targets) {
    const bool is_unlisted_user = !target.released && !target.Path();
    // Repeating an unmount that stopped half way also finishes its detach.
    const bool is_unfinished =
        target.released && steps.empty() && target.body && IsManual(target.body->owner) &&
        UnmountWouldTake(Step::kRemoveAttachment, volume, target, /*is_last=*/false);
    if (is_unlisted_user || is_unfinished) steps.push_back(Withdraw(survey, target));
  }
  const bool goes_with_its_targets =
      !steps.empty() && std::ranges::all_of(volume.targets, [&](const Target& target) {
        return !target.body || !volume.vol_data.body ||
               UnmountWouldTake(Step::kRemoveVolData, volume, target, /*is_last=*/true);
      });
  if (!goes_with_its_targets) {
    steps.push_back(TakeDown(survey, "unstage it", {"unstage", "--path"}, site.path));
  }
  return InOrder(steps);
}

Fix Stop(const Survey& survey, Kind kind, pid_t pid) {
  const std::string process = fmt::format("process {} ({})", pid, CommandOf(pid));
  if (std::ranges::count(survey.hosts, pid) > 0) {
    return LookWith(survey, fmt::format("have {} let go, then look again", process), "doctor");
  }
  const auto pod = survey.pods.In(MountNamespaceOf(pid));
  if (pod && pod->IsLive() && !pod->name.empty() && survey.pods.kubelet_runs()) {
    return DeletePods({*pod});
  }
  Fix fix = OwnFix(survey, kind, "stop " + process, std::to_string(pid),
                   [pid](const FixRequest& request) -> Result<void> {
                     auto stopped = StopProcess(pid, request.force ? SIGKILL : SIGTERM,
                                                AtMost(request.call, kLongestFix));
                     if (stopped || request.force) return stopped;
                     return stopped.error().WithHint("wait, or kill it", {.option = "force"});
                   });
  fix.interrupts = pod ? fmt::format("{} of {}", process, pod->Label()) : process;
  return fix;
}

Fix StopPod(const Survey& survey, Kind kind, const Pod& pod) {
  for (const ForeignMount& foreign : survey.foreign.all()) {
    const auto its = survey.pods.In(foreign.where->id);
    if (its && its->uid == pod.uid) return Stop(survey, kind, foreign.where->pid);
  }
  return DeletePods({pod});
}

Fix Unmount(const Survey& survey, Kind kind, const AbsolutePath& path, std::size_t layers,
            UnmountMode mode) {
  std::string action =
      fmt::format("unmount {}{}", path, mode == UnmountMode::kPlain ? "" : " by force");
  if (layers > 1) action = fmt::format("unmount the top {} layers", layers);
  if (mode == UnmountMode::kAbortOnly) action = "fail the requests that wait for its server";
  Fix fix = OwnFix(survey, kind, std::move(action), path.str(),
                   [=](const FixRequest& request) -> Result<void> {
                     for (std::size_t i = 0; i < layers; ++i) {
                       CSI_TRY(UnmountInChild(path, AtMost(request.call, kLongestFix), mode));
                     }
                     return {};
                   });
  // Force loses unwritten data, and the last mount of a tmpfs takes its files with it.
  const MountList mounts = survey.mounts.AtOrUnder(path);
  const bool is_one_of_several =
      !mounts.empty() &&
      survey.mounts.Containing({mounts.back().device, mounts.back().root}).size() > layers;
  if (mode != UnmountMode::kPlain || !is_one_of_several) fix.heal.reset();
  return fix;
}

Fix Thaw(const Survey& survey, const AbsolutePath& path) {
  return OwnFix(survey, Kind::kVolumeFrozen, "thaw it, unless a snapshot is still being taken",
                path.str(), [path](const FixRequest&) { return ThawFilesystem(path); });
}

Fix DetachLoopDevice(const Survey& survey, const OpenFile& file) {
  return OwnFix(
      survey, Kind::kMountHeld,
      fmt::format("detach {} as soon as nothing has it mounted or open", file.holder), file.holder,
      [path = file.path.value()](const FixRequest&) { return DetachLoopDevicesOn(path); });
}

Fix MoveAside(const Survey& survey, const AbsolutePath& path) {
  const AbsolutePath& root = survey.layout().root();
  AbsolutePath refuge = (path.IsAtOrUnder(root) ? root : path.Parent()) /
                        ("stray-" + Sha256Hex(path.str()).substr(0, kDigitsInName));
  for (auto kind = survey.disk().KindOf(refuge); kind && *kind != FileKind::kMissing;
       kind = survey.disk().KindOf(refuge)) {
    refuge = refuge.Parent() / fmt::format("{}+", refuge.Name());
  }
  return OwnFix(survey, Kind::kStrayData, fmt::format("move it to {}", refuge), path.str(),
                [path, refuge, &parts = survey.parts](const FixRequest&) -> Result<void> {
                  CSI_TRY(CheckUnmountedEverywhere(parts.mounts, parts.root.disk(), path));
                  CSI_TRY(parts.root.disk().Rename(path, refuge));
                  return parts.root.disk().Sync(refuge.Parent());
                });
}

Fix RemoveSocket(const Survey& survey, const AbsolutePath& path) {
  return OwnFix(
      survey, Kind::kSocketStale, "remove the socket", path.str(),
      [path, &disk = survey.parts.root.disk()](const FixRequest&) { return disk.Unlink(path); });
}

Result<void> KeepDamagedRecord(StateRoot& root, const VolumeKey& key, const AbsolutePath& file) {
  constexpr std::size_t kLargestCopy = std::size_t{64} << 20U;
  const FileKind kind = CSI_TRY(root.disk().KindOf(file));
  if (kind != FileKind::kFile && kind != FileKind::kEmptyFile) return {};
  const std::string bytes = CSI_TRY(root.disk().Read(file, kLargestCopy)).value_or("");
  // Named after the content, so that no copy ever replaces a different one.
  const AbsolutePath copy = root.layout().DamagedRecords() /
                            fmt::format("{}-{}-{}", key.driver_directory(), key.volume_directory(),
                                        Sha256Hex(bytes).substr(0, kDigitsInName));
  CSI_TRY(root.MakeDirectory(copy.Parent()));
  return WriteDurably(root.disk(), copy, TemporaryBeside(copy), bytes, 0600);
}

Fix WriteRecord(const Survey& survey, Kind kind, const Site& site, const VolumeId& known) {
  const auto pod = site.pod != nullptr ? std::optional(*site.pod) : std::nullopt;
  const AbsolutePath file = pod ? pod->record_file : RecordBeside(site.path);
  const auto write = [pod, file, place = site.volume->place, key = site.volume->key,
                      &root = survey.parts.root](const FixRequest& request) -> Result<void> {
    if (request.volume.driver.empty() || request.volume.handle.empty()) {
      return Usage("a record needs --driver and --handle");
    }
    const std::string record = CSI_TRY(RecordOf(pod, place, key, request.volume));
    const auto lock = CSI_TRY(LockVolume(root, key, request.call));
    CSI_TRY(KeepDamagedRecord(root, key, file));
    if (CSI_TRY(root.disk().KindOf(file)) == FileKind::kDirectory) {
      CSI_TRY(root.disk().RemoveEmptyDirectory(file));
    }
    CSI_TRY(MakeDirectories(root.disk(), file.Parent(), 0750));
    return WriteDurably(root.disk(), file, TemporaryBeside(file), record, 0644);
  };
  const auto word = [](const std::string& value, std::string_view variable) {
    return value.empty() ? fmt::format(R"("${{{}:?}}")", variable) : ShellQuoted(value);
  };
  Fix fix = OwnFix(survey, kind, "rebuild the record", site.path.str(), write);
  fix.command += fmt::format(" --driver={} --handle={}", word(known.driver, "DRIVER"),
                             word(known.handle, "HANDLE"));
  std::vector<std::string>& words = fix.heal.value().commands.front();
  words.insert(words.end(), {"--driver=" + known.driver, "--handle=" + known.handle});
  if (known.driver.empty() || known.handle.empty()) fix.heal.reset();
  return fix;
}

}  // namespace csi_shim::doctor
