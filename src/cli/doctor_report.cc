#include "cli/doctor_report.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "cli/json.h"

namespace csi_shim::cli {
namespace {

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

Json PodsDocument(const std::vector<doctor::Pod>& pods) {
  Json list = Json::array();
  for (const doctor::Pod& pod : pods) {
    const auto [space, name] = SplitName(pod.name);
    list.push_back({{"uid", pod.uid}, {"namespace", OrNull(space)}, {"name", OrNull(name)}});
  }
  return list;
}

Json FindingDocument(const doctor::Finding& finding) {
  Json symptoms = Json::array();
  for (const doctor::Symptom& symptom : finding.symptoms) {
    symptoms.push_back({{"kind", NameOf(symptom.kind)},
                        {"path", symptom.path.str()},
                        {"message", Printable(symptom.evidence)}});
  }
  Json heal;
  if (const auto& healing = finding.fix.heal) {
    heal = {{"commands", healing->commands},
            {"evicts", PodsDocument(healing->evicts)},
            {"restages", healing->restages}};
  }
  return {{"kind", NameOf(finding.kind)},
          {"severity", NameOf(finding.severity)},
          {"path", finding.path.str()},
          {"message", Printable(finding.evidence)},
          {"consequence", finding.consequence},
          {"fix", finding.fix.command},
          {"action", Printable(finding.fix.action)},
          {"interrupts", OrNull(Printable(finding.fix.interrupts))},
          {"pods", PodsDocument(finding.pods)},
          {"persistentVolume", OrNull(finding.pv_name)},
          {"symptoms", std::move(symptoms)},
          {"heal", std::move(heal)}};
}

// Such as "  causes  mount-broken (2), volume-abnormal".
std::string SymptomsText(const std::vector<doctor::Symptom>& symptoms) {
  std::map<doctor::Kind, int> counts;
  for (const doctor::Symptom& symptom : symptoms) ++counts[symptom.kind];
  std::vector<std::string> kinds;
  kinds.reserve(counts.size());
  for (const auto& [kind, count] : counts)
    kinds.push_back(
        fmt::format("{}{}", NameOf(kind), count > 1 ? fmt::format(" ({})", count) : ""));
  return kinds.empty() ? "" : fmt::format("  causes  {}\n", Join(kinds, ", "));
}

}  // namespace

std::string DoctorDocument(const DoctorReport& report, const AbsolutePath& root) {
  const doctor::Diagnosis& diagnosis = report.diagnosis;
  Json findings = Json::array();
  for (const doctor::Finding& finding : diagnosis.findings)
    findings.push_back(FindingDocument(finding));
  Json document = {{"findings", std::move(findings)},
                   {"kubeletRuns", diagnosis.kubelet_runs},
                   {"root", root.str()},
                   {"persistentVolumes", diagnosis.persistent_volumes}};
  if (!diagnosis.verdict.empty()) document["verdict"] = Printable(diagnosis.verdict);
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

std::string DoctorText(const DoctorReport& report, const AbsolutePath& root) {
  const doctor::Findings& findings = report.diagnosis.findings;
  std::string text = report.repairs ? RepairsText(*report.repairs, report.is_dry_run) : "";
  for (const doctor::Finding& finding : findings) {
    const doctor::Fix& fix = finding.fix;
    text += fmt::format(
        "{}: {}\n  at      {}\n  found   {}\n  effect  {}\n{}  to do   {}{}\n  fix     {}\n\n",
        NameOf(finding.severity), NameOf(finding.kind), Printable(finding.path.str()),
        Printable(finding.evidence), Printable(finding.consequence), SymptomsText(finding.symptoms),
        Printable(fix.action),
        fix.interrupts.empty() ? "" : "; this interrupts " + Printable(fix.interrupts),
        fix.command);
  }
  if (!report.diagnosis.verdict.empty()) return text + Printable(report.diagnosis.verdict);
  const auto count = [&](doctor::Severity severity) {
    return Counted(std::ranges::count(findings, severity, &doctor::Finding::severity),
                   NameOf(severity));
  };
  const bool was_repaired = report.repairs && !report.is_dry_run;
  text += fmt::format("{} under {}: {}, {}{}.\n", Counted(report.diagnosis.volumes, "volume"),
                      Printable(root.str()), count(doctor::Severity::kError),
                      count(doctor::Severity::kWarning), was_repaired ? " left" : "");
  if (report.diagnosis.kubelet_runs && report.diagnosis.HasFault()) {
    text +=
        "A kubelet is running here. The fixes leave it what it needs, and so say "
        "--ignore-kubelet.\n";
  }
  return text;
}

}  // namespace csi_shim::cli
