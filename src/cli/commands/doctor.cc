#include "doctor/doctor.h"

#include <algorithm>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/invocation.h"
#include "cli/json.h"
#include "cli/likely_slips.h"
#include "cli/options.h"

namespace csi_shim::cli {
namespace {

constexpr Option kRepair = {"--repair", "",
                            "Rebuild lost staging records and remove empty directories"};
constexpr Option kPreviewRepair = {kDryRun.name, "", "Say what --repair would do"};

struct DoctorReport {
  std::optional<std::vector<doctor::RepairStep>> repairs;
  bool is_dry_run = false;
  doctor::Diagnosis diagnosis;
  bool kubelet_runs = false;
};

std::string DoctorDocument(const DoctorReport& report) {
  Json findings = Json::array();
  for (const doctor::Finding& finding : report.diagnosis.findings) {
    findings.push_back({{"kind", NameOf(finding.kind)},
                        {"severity", NameOf(finding.severity)},
                        {"path", finding.path.str()},
                        {"message", Printable(finding.evidence)},
                        {"consequence", finding.consequence},
                        {"fix", finding.fix}});
  }
  Json document = {{"findings", std::move(findings)}, {"kubeletRuns", report.kubelet_runs}};
  if (!report.repairs) return Dump(document);
  document["repairs"] = Json::array();
  for (const doctor::RepairStep& step : *report.repairs) {
    const char* result = !step.obstacle.empty() ? "left" : report.is_dry_run ? "planned" : "done";
    document["repairs"].push_back({{"path", step.path.str()},
                                   {"action", step.action},
                                   {"result", result},
                                   {"reason", OrNull(Printable(step.obstacle))}});
  }
  return Dump(document);
}

std::string RepairsText(const std::vector<doctor::RepairStep>& steps, bool is_dry_run) {
  std::string text = steps.empty() ? "There is nothing that --repair can safely do.\n" : "";
  for (const doctor::RepairStep& step : steps) {
    const char* verb = !step.obstacle.empty() ? "did not" : is_dry_run ? "would" : "did";
    text += fmt::format("{} {}\n  at      {}\n", verb, Printable(step.action),
                        Printable(step.path.str()));
    if (!step.obstacle.empty()) text += fmt::format("  because {}\n", Printable(step.obstacle));
  }
  return text + "\n";
}

std::string Counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string DoctorText(const DoctorReport& report, const AbsolutePath& root) {
  const doctor::Findings& findings = report.diagnosis.findings;
  std::string text = report.repairs ? RepairsText(*report.repairs, report.is_dry_run) : "";
  for (const doctor::Finding& finding : findings) {
    text +=
        fmt::format("{}: {}\n  at      {}\n  found   {}\n  effect  {}\n  fix     {}\n\n",
                    NameOf(finding.severity), NameOf(finding.kind), Printable(finding.path.str()),
                    Printable(finding.evidence), finding.consequence, finding.fix);
  }
  const auto count = [&](doctor::Severity severity) {
    return Counted(std::ranges::count(findings, severity, &doctor::Finding::severity),
                   NameOf(severity));
  };
  const bool was_repaired = report.repairs && !report.is_dry_run;
  text += fmt::format("{} under {}: {}, {}{}.\n", Counted(report.diagnosis.volumes, "volume"),
                      Printable(root.str()), count(doctor::Severity::kError),
                      count(doctor::Severity::kWarning), was_repaired ? " left" : "");
  if (report.kubelet_runs && !findings.empty()) {
    text +=
        "A kubelet is running here, and may be at work on what was found: look again before you "
        "act.\nOur commands that change anything need it stopped, or --ignore-kubelet.\n";
  }
  return text;
}

Result<int> RunDoctor(Invocation& invocation) {
  WarnOfMissingRoot(invocation);
  Engine& engine = invocation.engine();
  DoctorReport report = {.is_dry_run = invocation.arguments().Has(kDryRun),
                         .kubelet_runs = !engine.CheckNoKubeletRuns()};
  if (report.is_dry_run || invocation.arguments().Has(kRepair)) {
    const Operation operation = CSI_TRY(invocation.BeginChange());
    report.repairs = CSI_TRY(doctor::Repair(engine.parts(), operation));
  }
  report.diagnosis =
      CSI_TRY(doctor::Examine(engine.parts(), invocation.endpoints(), invocation.call()));
  if (invocation.wants_json()) {
    invocation.Print(DoctorDocument(report), "");
  } else {
    invocation.Print("", DoctorText(report, engine.layout().root()));
  }
  return report.diagnosis.HasFault() ? static_cast<int>(ErrorCode::kFailed) : 0;
}

}  // namespace

Command DoctorCommand() {
  return {"doctor",
          kLookingGroup,
          "Explain what is stuck and what is safe to do; exit 1 on an error or a warning",
          {kRepair, kPreviewRepair},
          {"doctor --root /var/lib/kubelet", "doctor --root /var/lib/kubelet --repair --dry-run"},
          RunDoctor};
}

}  // namespace csi_shim::cli
