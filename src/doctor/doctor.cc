#include "doctor/doctor.h"

#include <algorithm>
#include <future>
#include <tuple>

#include "base/encoding.h"
#include "base/text.h"
#include "doctor/causes.h"
#include "doctor/checks.h"
#include "doctor/fixes.h"
#include "doctor/wording.h"
#include "os/system_clock.h"
#include "os/system_host.h"
#include "store/locked_volume.h"
#include "store/volume_names.h"

namespace csi_shim::doctor {
namespace {

Finding PartialView(const Survey& survey) {
  const pid_t host = survey.blindness.is_certain ? std::max(survey.blindness.host_pid, 1) : 1;
  return {Kind::kViewPartial,
          Severity::kWarning,
          survey.layout().root(),
          survey.blindness.reason,
          "what looks unmounted here may be in use, so no leftover is reported and --repair "
          "removes nothing; run it on the host, or in a container with the host's PID namespace",
          LookWith(survey, "look from the host", fmt::format("--enter {} doctor", host))};
}

Finding UnreadProcesses(const Survey& survey) {
  return {Kind::kViewPartial,
          Severity::kWarning,
          survey.layout().root(),
          survey.foreign.gap(),
          "a holder may be missing here, and no volume is released without --force",
          LookWith(survey, "give csi-shim CAP_SYS_PTRACE and no security profile, then look again",
                   "doctor")};
}

Finding ClusterUnreachable(const Survey& survey) {
  return {Kind::kClusterUnreachable,
          Severity::kError,
          survey.layout().root(),
          "the daemon's link to the cluster does not work: " + survey.clues.cluster_problem,
          "mounts stay as they are, and no pod gets or gives back a volume; a Node that is not "
          "Ready can have its volumes detached by force",
          LookWith(survey,
                   "mend the network, the credentials or the rights; the daemon keeps trying, so "
                   "then look again",
                   "doctor")};
}

// A root with volumes of its own can have a kubelet for a neighbour.
Finding KubeletElsewhere(const Survey& survey, const AbsolutePath& its_root) {
  return {
      Kind::kViewPartial,
      survey.sites.empty() ? Severity::kError : Severity::kInfo,
      its_root,
      fmt::format("a kubelet is running on the root {}, and this is {}", its_root,
                  survey.layout().root()),
      "none of its pods' volumes has been examined",
      {"examine that root", ReplaceAll(survey.clues.program, CommandOn("--root", survey.clues.root),
                                       CommandOn("--root", its_root)) +
                                " doctor"}};
}

// The same only for the same trouble and cure, of the same pods: a successor has another uid.
std::string FingerprintOf(const Finding& finding) {
  constexpr std::size_t kDigits = 12;
  std::string text = fmt::format("{}\n{}", finding.path, finding.fix.command);
  for (const Pod& pod : finding.pods) text += pod.uid;
  return Sha256Hex(text).substr(0, kDigits);
}

void AddVolumeNames(const Survey& survey, Findings& findings) {
  if (findings.empty()) return;
  const auto names = ReadVolumeNames(survey.parts.root);
  for (Finding& finding : findings) {
    if (!names || !finding.volume || !names->contains(*finding.volume)) continue;
    const std::string& name = names->lower_bound(*finding.volume)->second;
    if (name != finding.volume->handle)
      finding.evidence = fmt::format("volume {}: {}", name, finding.evidence);
  }
}

// Says whose each finding is. Drops those that are muted, and those about the records of a volume
// that one of our commands or the daemon is changing now, however long its driver takes.
void Attribute(const Survey& survey, Findings& findings) {
  if (findings.empty()) return;
  std::map<AbsolutePath, const Site*> sites;
  for (const Site& site : survey.sites) {
    sites[site.path] = &site;
    if (site.pod != nullptr && !site.pod->block_link) sites[site.path.Parent()] = &site;
    if (site.IsStaging()) sites[survey.layout().VolumeDirectory(site.volume->key)] = &site;
  }
  std::erase_if(findings, [&](Finding& finding) {
    AbsolutePath path = finding.path;
    while (!path.IsRoot() && !sites.contains(path)) path = path.Parent();
    const Site* site = path.IsRoot() ? nullptr : sites[path];
    if (site != nullptr && finding.pods.empty()) finding.pods = survey.PodsAt(*site);
    if (const std::string pods = ListPods(finding.pods);
        finding.evidence.find(pods) == std::string::npos) {
      finding.evidence = fmt::format("{}: {}", pods, finding.evidence);
    }
    if (site != nullptr && finding.pv_name.empty()) finding.pv_name = survey.PvAt(*site);
    const bool has_volume = site != nullptr && site->volume != nullptr;
    if (has_volume && !finding.volume) finding.volume = site->volume->Identify();
    if (finding.volume) finding.driver = finding.volume->driver;
    const auto& muted = survey.clues.muted;
    if (muted.contains({finding.kind, ""}) || muted.contains({finding.kind, finding.driver}))
      return true;
    if (!has_volume) return false;
    return (finding.kind == Kind::kStagedUnused || finding.kind == Kind::kLeftoverRecord) &&
           IsVolumeLocked(survey.parts.root, site->volume->key);
  });
}

void PutInOrder(Findings& findings) {
  const auto rank = [](const Finding& finding) {
    return std::tie(finding.severity, finding.kind, finding.path, finding.evidence);
  };
  std::ranges::sort(findings, {}, rank);
  // A volume with two stages has its targets looked at once for each.
  const auto repeats = std::ranges::unique(findings, {}, rank);
  findings.erase(repeats.begin(), repeats.end());
}

std::vector<VolumeUse> UsesOf(const Survey& survey) {
  const auto& pvs = survey.clues.objects.volumes;
  std::vector<VolumeUse> uses;
  for (const Site& site : survey.sites) {
    if (site.mounts.empty() || (site.IsStaging() && !site.volume->Users().empty())) continue;
    const auto volume = site.volume == nullptr ? std::nullopt : site.volume->Identify();
    if (!volume) continue;
    VolumeUse& use = uses.emplace_back(*volume, site.pod != nullptr ? site.pod->name : "");
    if (const auto pv = pvs.find(use.pv_name); pv != pvs.end()) use.claim = pv->second.claim;
    if (const auto device = WholeDeviceAt(survey, site)) use.device = KernelNameOf(*device);
    use.pod = site.of_pod;
  }
  return uses;
}

std::map<std::string, bool> PersistentVolumesOf(const Survey& survey) {
  std::map<std::string, bool> volumes;
  for (const Site& site : survey.sites) {
    if (!site.mounts.empty() || (site.volume != nullptr && site.volume->HasRecords()))
      volumes[survey.PvAt(site)] |= !site.mounts.empty();
  }
  for (const auto& [mount, uid] : survey.in_tree)
    volumes[std::string(mount->mount_point.Name())] = true;
  volumes.erase("");
  return volumes;
}

// Successive looks at one root.
class Examination {
 public:
  Examination(Engine& engine, const Clues& clues, const Call& call,
              std::optional<HealthMap> health = std::nullopt)
      : engine_(engine), clues_(clues), call_(call), health_(std::move(health)) {}

  // One that has the mounts' answers already.
  Examination With(const Clues& clues) const { return {engine_, clues, call_, health_}; }

  Result<Diagnosis> Look() {
    constexpr Duration kPatience = std::chrono::seconds(4);
    const TimePoint start = SystemClock().Now();
    const auto survey = CSI_TRY(TakeSurvey(engine_, clues_, call_));
    auto asking = std::async(std::launch::async, [&] {
      if (drivers_are_slow_) return;
      of_drivers_.clear();
      CheckDrivers(*survey, {.deadline = DeadlineOf(AtMost(call_, kPatience)), .stop = call_.stop},
                   of_drivers_);
      drivers_are_slow_ = SystemClock().Now() - start > kPatience / 2;
    });
    if (!health_) health_ = CSI_TRY(ProbeAll(*survey, AtMost(call_, kPatience)));

    Findings findings;
    if (survey->IsBlind()) findings.push_back(PartialView(*survey));
    if (!survey->foreign.gap().empty()) findings.push_back(UnreadProcesses(*survey));
    if (!clues_.cluster_problem.empty()) findings.push_back(ClusterUnreachable(*survey));
    if (!survey->pods.kubelet_runs()) {
      for (const AbsolutePath& root : RootsOfRunningKubelets())
        findings.push_back(KubeletElsewhere(*survey, root));
    }
    CheckRecords(*survey, findings);
    CheckLeftovers(*survey, CheckMounts(*survey, *health_, findings), findings);
    CheckHolders(*survey, findings);
    CheckContainers(*survey, *health_, findings);
    CheckAttachments(*survey, findings);
    CheckWritability(*survey, *health_, call_, findings);
    CheckPods(*survey, findings);
    asking.get();
    findings.insert(findings.end(), of_drivers_.begin(), of_drivers_.end());
    if (call_.stop.stop_requested())
      return Retry("examining {}: cancelled", survey->layout().root());
    Attribute(*survey, findings);
    AddVolumeNames(*survey, findings);
    PutInOrder(findings);
    FoldIntoCauses(*survey, findings);
    for (Finding& finding : findings) {
      if (finding.fix.needs_check) finding.fix.subject = FingerprintOf(finding);
    }
    const auto volumes = std::ranges::count_if(survey->sites, [](const Site& site) {
      return site.IsStaging() && (site.volume->HasRecords() || !site.mounts.empty());
    });
    return Diagnosis{std::move(findings), static_cast<std::size_t>(volumes), UsesOf(*survey),
                     survey->pods.kubelet_runs(), PersistentVolumesOf(*survey)};
  }

  // Keeps the findings that `earlier` had too, and whose records have not been written since.
  Result<Diagnosis> LookAgain(const Diagnosis& earlier, Duration pause) {
    std::map<std::tuple<Kind, AbsolutePath, std::string>, std::optional<std::uint64_t>> stamps;
    for (const Finding& finding : earlier.findings) stamps[KeyOf(finding)] = StampOf(finding);
    SystemClock().Sleep(pause, call_.stop);
    Diagnosis now = CSI_TRY(Look());
    std::erase_if(now.findings, [&](const Finding& finding) {
      const auto before = stamps.find(KeyOf(finding));
      return before == stamps.end() || (before->second && before->second != StampOf(finding));
    });
    return now;
  }

 private:
  static std::tuple<Kind, AbsolutePath, std::string> KeyOf(const Finding& finding) {
    return {finding.kind, finding.path, finding.fix.subject};
  }

  // A path outside the root may lie in a filesystem that hangs.
  std::optional<std::uint64_t> StampOf(const Finding& finding) const {
    const Layout& layout = engine_.layout();
    const bool is_about_use = finding.kind == Kind::kStagedUnused ||
                              finding.kind == Kind::kLeftoverRecord ||
                              finding.kind == Kind::kRecordUnreadable;
    if (!is_about_use || !finding.path.IsAtOrUnder(layout.root())) return 0;
    return engine_.root().disk().StampOf(RecordBeside(finding.path));
  }

  Engine& engine_;
  const Clues& clues_;
  const Call& call_;
  // What takes seconds when it fails is asked once.
  std::optional<HealthMap> health_;
  Findings of_drivers_;
  bool drivers_are_slow_ = false;
};

// Promise 11: a command that is pasted later must first find that it is still the cure.
Result<void> PutChecksFirst(const Examination& examination, const Clues& clues,
                            Findings& findings) {
  const auto changes = [](const Finding& finding) { return finding.fix.needs_check; };
  if (std::ranges::none_of(findings, changes)) return {};
  const ClusterObjects& objects = clues.objects;
  const bool has_objects =
      !objects.pods.empty() || !objects.volumes.empty() || !objects.attachments.empty();
  std::set<std::string> seen_without_objects;
  if (has_objects) {
    const Clues local = {.endpoints = clues.endpoints,
                         .program = clues.program,
                         .root = clues.root,
                         .muted = clues.muted};
    const Diagnosis diagnosis = CSI_TRY(examination.With(local).Look());
    for (const Finding& finding : diagnosis.findings)
      seen_without_objects.insert(finding.fix.subject);
  }
  for (Finding& finding : findings) {
    if (!changes(finding)) continue;
    std::string check = fmt::format("{} fix --check {} {}", clues.program, NameOf(finding.kind),
                                    finding.fix.subject);
    if (has_objects && !seen_without_objects.contains(finding.fix.subject)) {
      check = fmt::format(
          "{}{} --objects -{}", clues.feed, check,
          clues.node_name.empty() ? "" : " --node-name " + ShellQuoted(clues.node_name));
    }
    for (const auto& [kind, driver] : clues.muted)
      check += " --mute " +
               ShellQuoted(fmt::format("{}{}{}", NameOf(kind), driver.empty() ? "" : ":", driver));
    finding.fix.command = fmt::format("{} && {}", check, finding.fix.command);
  }
  return {};
}

}  // namespace

bool Diagnosis::HasFault() const { return std::ranges::any_of(findings, &Finding::IsFault); }

Result<Diagnosis> Examine(Engine& engine, const Clues& clues, const Call& call) {
  Examination examination(engine, clues, call);
  Diagnosis diagnosis = CSI_TRY(examination.Look());
  if (!diagnosis.findings.empty())
    diagnosis = CSI_TRY(examination.LookAgain(diagnosis, Duration(200)));
  // Kubelet takes none of our locks, and waits 100 ms or more between any two of its steps.
  if (diagnosis.HasFault() && diagnosis.kubelet_runs) {
    diagnosis = CSI_TRY(examination.LookAgain(diagnosis, std::chrono::seconds(2)));
  }
  CSI_TRY(PutChecksFirst(examination, clues, diagnosis.findings));
  return diagnosis;
}

}  // namespace csi_shim::doctor
