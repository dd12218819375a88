#include "cli/doctor_report.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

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

// Series with the same labels add up, since Prometheus refuses a file that repeats one.
class Gauges {
 public:
  using Labels = std::map<std::string, std::string>;

  Gauges(std::string name, std::string help) : name_(std::move(name)), help_(std::move(help)) {}

  void Add(Labels labels, double value) {
    for (auto& label : labels) label.second = Printable(label.second);
    values_[std::move(labels)] += value;
  }

  prometheus::MetricFamily Family() const {
    prometheus::MetricFamily family = {name_, help_, prometheus::MetricType::Gauge};
    for (const auto& [labels, value] : values_) {
      prometheus::ClientMetric& metric = family.metric.emplace_back();
      for (const auto& [key, text] : labels) metric.label.push_back({key, text});
      metric.gauge.value = value;
    }
    return family;
  }

 private:
  std::string name_;
  std::string help_;
  std::map<Labels, double> values_;
};

Gauges::Labels LabelsOf(const VolumeId& volume, const doctor::Pod& pod) {
  const auto [space, name] = SplitName(pod.name);
  return {
      {"driver", volume.driver}, {"volume", volume.handle}, {"namespace", space}, {"pod", name}};
}

}  // namespace

std::string DoctorDocument(const DoctorReport& report) {
  Json findings = Json::array();
  for (const doctor::Finding& finding : report.diagnosis.findings) {
    Json pods = Json::array();
    for (const doctor::Pod& pod : finding.pods) {
      const auto [space, name] = SplitName(pod.name);
      pods.push_back({{"uid", pod.uid}, {"namespace", OrNull(space)}, {"name", OrNull(name)}});
    }
    findings.push_back({{"kind", NameOf(finding.kind)},
                        {"severity", NameOf(finding.severity)},
                        {"path", finding.path.str()},
                        {"message", Printable(finding.evidence)},
                        {"consequence", finding.consequence},
                        {"fix", finding.fix.command},
                        {"action", Printable(finding.fix.action)},
                        {"interrupts", OrNull(Printable(finding.fix.interrupts))},
                        {"pods", std::move(pods)}});
  }
  Json document = {{"findings", std::move(findings)},
                   {"kubeletRuns", report.diagnosis.kubelet_runs}};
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
        "{}: {}\n  at      {}\n  found   {}\n  effect  {}\n  to do   {}{}\n  fix     {}\n\n",
        NameOf(finding.severity), NameOf(finding.kind), Printable(finding.path.str()),
        Printable(finding.evidence), Printable(finding.consequence), Printable(fix.action),
        fix.interrupts.empty() ? "" : "; this interrupts " + Printable(fix.interrupts),
        fix.command);
  }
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

std::string DoctorMetrics(const doctor::Diagnosis& diagnosis) {
  using doctor::Severity;
  Gauges volumes("csi_shim_doctor_volumes", "Volumes that doctor examined.");
  Gauges counts("csi_shim_doctor_findings", "Findings, by severity.");
  Gauges findings("csi_shim_doctor_finding", "Findings, by what they concern.");
  Gauges devices("csi_shim_volume_info", "Each mounted volume with its block device and its pod.");
  volumes.Add({}, static_cast<double>(diagnosis.volumes));
  for (const Severity severity : {Severity::kError, Severity::kWarning, Severity::kInfo}) {
    counts.Add({{"severity", std::string(NameOf(severity))}},
               static_cast<double>(
                   std::ranges::count(diagnosis.findings, severity, &doctor::Finding::severity)));
  }
  for (const doctor::Finding& finding : diagnosis.findings) {
    for (const doctor::Pod& pod :
         finding.pods.empty() ? std::vector<doctor::Pod>(1) : finding.pods) {
      Gauges::Labels labels = LabelsOf(finding.volume.value_or(VolumeId()), pod);
      labels["kind"] = NameOf(finding.kind);
      labels["severity"] = NameOf(finding.severity);
      findings.Add(std::move(labels), 1);
    }
  }
  std::set<Gauges::Labels> uses;
  for (const doctor::VolumeUse& use : diagnosis.uses) {
    Gauges::Labels labels = LabelsOf(use.volume, use.pod.value_or(doctor::Pod()));
    labels["device"] = use.device;
    labels["persistentvolume"] = use.pv_name;
    labels["persistentvolumeclaim"] = SplitName(use.claim).second;
    if (uses.insert(labels).second) devices.Add(std::move(labels), 1);
  }
  return prometheus::TextSerializer().Serialize(
      {volumes.Family(), counts.Family(), findings.Family(), devices.Family()});
}

}  // namespace csi_shim::cli
