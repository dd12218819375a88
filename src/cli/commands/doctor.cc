// doctor, and fix, which carries out what doctor suggests.
#include "doctor/doctor.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/doctor_metrics.h"
#include "cli/doctor_report.h"
#include "cli/invocation.h"
#include "cli/json.h"
#include "cli/likely_slips.h"
#include "cli/options.h"
#include "daemon/api_client.h"
#include "daemon/metrics.h"
#include "doctor/causes.h"
#include "os/system_clock.h"

namespace csi_shim::cli {
namespace {

constexpr Option kRepair = {"--repair", "",
                            "Rebuild lost staging records and remove empty directories"};
constexpr Option kPreviewRepair = {kDryRun.name, "", "Say what --repair would do"};
constexpr Option kThisNode = {"--node-name", "NAME", "Which Node this is [as its pods say]"};
constexpr Option kPrometheus = {
    "--prometheus", "", "Print findings and devices as metrics, and exit 0 whatever is found"};
constexpr Option kAbout = {"--about", "OBJECT",
                           "Give the one cause for pod/NAMESPACE/NAME or pv/NAME"};
constexpr Option kMute = {"--mute", "KIND[:DRIVER]", "Leave out such findings",
                          Option::Count::kRepeated};
constexpr Option kVia = {
    "--via", "COMMAND",
    "How fixes reach this node: what runs csi-shim here, with the objects as its input"};
constexpr Option kListenOn = {"--listen", "HOST:PORT", "Keep running, and serve the metrics there"};
constexpr Option kEvery = {"--every", "TIME", "With --listen, the pause between examinations [1m]"};

constexpr Option kFindingKind = {"KIND", "", "The finding's kind, such as stray-data", kRequired};
constexpr Option kSubject = {
    "SUBJECT", "", "The path, device, process or fingerprint that doctor named", kRequired};
constexpr Option kHandle = {"--handle", "HANDLE",
                            "With --driver, the volume that a record is to name"};
constexpr Option kKill = {kForce.name, "", "Stop a process with SIGKILL, in place of SIGTERM"};
constexpr Option kPreviewFix = {kDryRun.name, "", "Say what it would do"};
constexpr Option kCheck = {"--check", "",
                           "Change nothing, and exit 3 unless the finding still holds"};

Result<doctor::Kind> ParseKind(const std::string& text) {
  for (int number = 0; number <= static_cast<int>(doctor::kLastKind); ++number) {
    if (const auto kind = static_cast<doctor::Kind>(number); NameOf(kind) == text) return kind;
  }
  return Usage("{} is no kind of finding", Quoted(text))
      .WithHint("copy the command that doctor prints", {.operation = "doctor"});
}

Result<doctor::Clues> ReadClues(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  doctor::Clues clues = {.endpoints = invocation.endpoints(),
                         .node_name = arguments.Get(kThisNode),
                         .program = invocation.Program(arguments.Get(kVia)),
                         .root = invocation.root_as_given()};
  if (arguments.Has(kVia)) clues.feed.clear();
  for (const std::string& text : arguments.All(kMute)) {
    const std::size_t colon = text.find(':');
    const std::string driver =
        colon == std::string::npos ? "" : FullDriverName(text.substr(colon + 1));
    if (colon != std::string::npos) CSI_TRY(CheckDriverName(driver));
    clues.muted.emplace(CSI_TRY(ParseKind(text.substr(0, colon))), driver);
  }
  if (arguments.Has(kObjects))
    clues.objects = CSI_TRY(doctor::ReadClusterObjects(arguments.Get(kObjects)));
  return clues;
}

Result<doctor::Diagnosis> Diagnose(Invocation& invocation, doctor::Clues& clues) {
  Engine& engine = invocation.engine();
  clues.cluster_problem.clear();
  if (const auto daemon = ApiClient::Connect(engine.layout())) {
    const auto problem = daemon->ClusterProblem(AtMost(invocation.call(), std::chrono::seconds(2)));
    if (problem) clues.cluster_problem = *problem;
  }
  return doctor::Examine(engine, clues, invocation.call());
}

Result<int> KeepWatch(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  for (const Option& option : {kObjects, kAbout, kRepair, kPreviewRepair, kPrometheus, kJson}) {
    if (arguments.Has(option)) return Usage("{} does not go with --listen", option.name);
  }
  const std::string address = CSI_TRY(ReadOption(arguments, kListenOn, ParseMetricsAddress));
  const Duration pause = arguments.Has(kEvery)
                             ? CSI_TRY(ReadOption(arguments, kEvery, ParseDuration))
                             : Duration(std::chrono::minutes(1));
  doctor::Clues clues = CSI_TRY(ReadClues(invocation));
  const auto server = CSI_TRY(DoctorMetricsServer::Start(address));
  const std::stop_token stop = invocation.call().stop;
  for (std::string last_text; !stop.stop_requested(); SystemClock().Sleep(pause, stop)) {
    auto diagnosis = Diagnose(invocation, clues);
    if (!diagnosis) {
      Log(LogLevel::kWarning, "{}", Describe(diagnosis.error()));
      continue;
    }
    server->Show(*diagnosis);
    const std::string text =
        DoctorText({.diagnosis = *std::move(diagnosis)}, invocation.engine().layout().root());
    if (std::exchange(last_text, text) != text) invocation.Print("", text);
  }
  return 0;
}

Result<int> RunDoctor(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  if (arguments.Has(kPrometheus) && invocation.wants_json()) {
    return Usage("give either --prometheus or --json");
  }
  if (arguments.Has(kEvery) && !arguments.Has(kListenOn)) return Usage("--every needs --listen");
  std::optional<doctor::Topic> topic;
  if (arguments.Has(kAbout)) topic = CSI_TRY(ReadOption(arguments, kAbout, doctor::ParseTopic));
  CSI_TRY(invocation.FallBackOnKubeletsRoot());
  CSI_TRY(CheckRootIsSeen(invocation));
  if (arguments.Has(kListenOn)) return KeepWatch(invocation);
  Engine& engine = invocation.engine();
  doctor::Clues clues = CSI_TRY(ReadClues(invocation));
  DoctorReport report = {.is_dry_run = arguments.Has(kDryRun)};
  if (report.is_dry_run || arguments.Has(kRepair)) {
    const Operation operation = CSI_TRY(invocation.BeginChange());
    report.repairs = CSI_TRY(doctor::Repair(engine, clues, operation));
  }
  report.diagnosis = CSI_TRY(Diagnose(invocation, clues));
  if (topic) NarrowTo(*topic, clues.objects, report.diagnosis);
  if (arguments.Has(kPrometheus)) return invocation.Print("", DoctorMetrics(report.diagnosis));
  if (invocation.wants_json()) {
    invocation.Print(DoctorDocument(report, invocation.root_as_given()), "");
  } else {
    invocation.Print("", DoctorText(report, engine.layout().root()));
  }
  return report.diagnosis.HasFault() ? static_cast<int>(ErrorCode::kFailed) : 0;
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
      {kObjects, kThisNode, kAbout, kMute, kOfKubelet, kVia, kPrometheus, kListenOn, kEvery,
       kRepair, kPreviewRepair},
      {"doctor --root /var/lib/kubelet", "doctor --root /var/lib/kubelet --objects cluster.json",
       "doctor --root /var/lib/kubelet --repair --dry-run"},
      RunDoctor};
}

Command FixCommand() {
  return {"fix",
          kLookingGroup,
          "Carry out a fix that doctor suggests, if its finding still holds",
          {kFindingKind, kSubject, kHandle, kKill, kCheck, kObjects, kThisNode, kMute, kVia,
           kPreviewFix},
          {"fix --root /var/lib/kubelet mount-held /mnt/backup"},
          RunFix};
}

}  // namespace csi_shim::cli
