// doctor, and fix, which carries out what doctor suggests.
#include "doctor/doctor.h"

#include <algorithm>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/doctor_report.h"
#include "cli/invocation.h"
#include "cli/json.h"
#include "cli/likely_slips.h"
#include "cli/options.h"
#include "daemon/api_client.h"

namespace csi_shim::cli {
namespace {

constexpr Option kRepair = {"--repair", "",
                            "Rebuild lost staging records and remove empty directories"};
constexpr Option kPreviewRepair = {kDryRun.name, "", "Say what --repair would do"};
constexpr Option kThisNode = {"--node-name", "NAME", "Which Node this is [as its pods say]"};
constexpr Option kPrometheus = {
    "--prometheus", "", "Print findings and devices as metrics, and exit 0 whatever is found"};

constexpr Option kFindingKind = {"KIND", "", "The finding's kind, such as stray-data", kRequired};
constexpr Option kSubject = {
    "SUBJECT", "", "The path, device, process or fingerprint that doctor named", kRequired};
constexpr Option kHandle = {"--handle", "HANDLE",
                            "With --driver, the volume that a record is to name"};
constexpr Option kKill = {kForce.name, "", "Stop a process with SIGKILL, in place of SIGTERM"};
constexpr Option kPreviewFix = {kDryRun.name, "", "Say what it would do"};
constexpr Option kCheck = {"--check", "",
                           "Change nothing, and exit 3 unless the finding still holds"};

Result<doctor::Clues> ReadClues(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  doctor::Clues clues = {.endpoints = invocation.endpoints(),
                         .node_name = arguments.Get(kThisNode),
                         .program = invocation.Program(),
                         .root = invocation.root_as_given()};
  if (arguments.Has(kObjects))
    clues.objects = CSI_TRY(doctor::ReadClusterObjects(arguments.Get(kObjects)));
  return clues;
}

// On a cluster's node we have most likely never run, and kubelet's root is the one that is meant.
Result<void> TurnToKubeletIfWeHaveNoRoot(Invocation& invocation) {
  const StateRoot& root = invocation.engine().root();
  if (invocation.is_root_given() ||
      CSI_TRY(root.disk().KindOf(root.layout().root())) != FileKind::kMissing)
    return {};
  const auto roots = RootsOfRunningKubelets();
  return roots.size() == 1 ? invocation.OpenRoot(roots.front().str()) : Result<void>();
}

Result<int> RunDoctor(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  if (arguments.Has(kPrometheus) && invocation.wants_json()) {
    return Usage("give either --prometheus or --json");
  }
  CSI_TRY(TurnToKubeletIfWeHaveNoRoot(invocation));
  CSI_TRY(CheckRootIsSeen(invocation));
  Engine& engine = invocation.engine();
  doctor::Clues clues = CSI_TRY(ReadClues(invocation));
  if (const auto daemon = ApiClient::Connect(engine.layout())) {
    const auto problem = daemon->ClusterProblem(AtMost(invocation.call(), std::chrono::seconds(2)));
    if (problem) clues.cluster_problem = *problem;
  }
  DoctorReport report = {.is_dry_run = arguments.Has(kDryRun)};
  if (report.is_dry_run || arguments.Has(kRepair)) {
    const Operation operation = CSI_TRY(invocation.BeginChange());
    report.repairs = CSI_TRY(doctor::Repair(engine, clues, operation));
  }
  report.diagnosis = CSI_TRY(doctor::Examine(engine, clues, invocation.call()));
  if (arguments.Has(kPrometheus)) return invocation.Print("", DoctorMetrics(report.diagnosis));
  if (invocation.wants_json()) {
    invocation.Print(DoctorDocument(report), "");
  } else {
    invocation.Print("", DoctorText(report, engine.layout().root()));
  }
  return report.diagnosis.HasFault() ? static_cast<int>(ErrorCode::kFailed) : 0;
}

Result<doctor::Kind> ParseKind(const std::string& text) {
  for (int number = 0; number <= static_cast<int>(doctor::kLastKind); ++number) {
    if (const auto kind = static_cast<doctor::Kind>(number); NameOf(kind) == text) return kind;
  }
  return Usage("{} is no kind of finding", Quoted(text))
      .WithHint("copy the command that doctor prints", {.operation = "doctor"});
}

Result<int> RunFix(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  const doctor::Kind kind = CSI_TRY(ParseKind(arguments.Get(kFindingKind)));
  const bool only_checks = arguments.Has(kCheck);
  const Operation operation = only_checks ? Operation() : CSI_TRY(invocation.BeginChange());
  const doctor::Clues clues = CSI_TRY(ReadClues(invocation));
  const auto diagnosis = CSI_TRY(doctor::Examine(invocation.engine(), clues, invocation.call()));
  const std::string subject = arguments.Get(kSubject);
  const auto finding = std::ranges::find_if(diagnosis.findings, [&](const doctor::Finding& one) {
    return one.kind == kind && (only_checks || one.fix.carry_out) && one.fix.subject == subject;
  });
  if (only_checks) {
    if (finding != diagnosis.findings.end()) {
      return invocation.Print(
          Dump({{"result", "planned"}, {"action", Printable(finding->fix.action)}}), "");
    }
    return Refused("doctor no longer suggests that fix, so nothing is done")
        .WithHint("look again", {.operation = "doctor"});
  }
  if (finding == diagnosis.findings.end()) {
    return invocation.Print(
        Dump({{"result", "none"}, {"action", nullptr}}),
        fmt::format("doctor has no such fix for {} now, so nothing was done", Quoted(subject)));
  }
  if (!operation.dry_run) {
    const VolumeId volume = {FullDriverName(arguments.Get(kDriver)), arguments.Get(kHandle)};
    CSI_TRY(finding->fix.carry_out({invocation.call(), volume, operation.force}));
  }
  const std::string action = Printable(finding->fix.action);
  return invocation.Print(
      Dump({{"result", operation.dry_run ? "planned" : "done"}, {"action", action}}),
      fmt::format("{} {}", operation.dry_run ? "would" : "did", action));
}

}  // namespace

Command DoctorCommand() {
  return {
      "doctor",
      kLookingGroup,
      "Explain what is stuck and what is safe to do; exit 1 on an error or a warning",
      {kObjects, kThisNode, kPrometheus, kRepair, kPreviewRepair},
      {"doctor --root /var/lib/kubelet", "doctor --root /var/lib/kubelet --objects cluster.json",
       "doctor --root /var/lib/kubelet --repair --dry-run"},
      RunDoctor};
}

Command FixCommand() {
  return {"fix",
          kLookingGroup,
          "Carry out a fix that doctor suggests, if its finding still holds",
          {kFindingKind, kSubject, kHandle, kKill, kCheck, kObjects, kThisNode, kPreviewFix},
          {"fix --root /var/lib/kubelet mount-held /mnt/backup"},
          RunFix};
}

}  // namespace csi_shim::cli
