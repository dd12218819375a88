#include "cli/doctor_metrics.h"

#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <ctime>
#include <map>

#include "base/mutex.h"
#include "base/text.h"
#include "daemon/metrics.h"

namespace csi_shim::cli {
namespace {

// Series with the same labels add up, since Prometheus refuses a file that repeats one.
class GaugeFamily {
 public:
  using Labels = std::map<std::string, std::string>;

  GaugeFamily(std::string name, std::string help)
      : name_(std::move(name)), help_(std::move(help)) {}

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

GaugeFamily::Labels LabelsOf(const VolumeId& volume, const doctor::Pod& pod) {
  const auto [space, name] = SplitName(pod.name);
  // A scrape of a pod gives `namespace` and `pod` to that pod, and renames ours.
  return {{"driver", volume.driver},     {"volume", volume.handle},
          {"namespace", space},          {"pod", name},
          {"workload_namespace", space}, {"workload_pod", name}};
}

std::vector<prometheus::MetricFamily> FamiliesOf(const doctor::Diagnosis& diagnosis) {
  using doctor::Severity;
  GaugeFamily volumes("csi_shim_doctor_volumes", "Volumes that doctor examined.");
  GaugeFamily counts("csi_shim_doctor_findings", "Findings, by severity.");
  GaugeFamily findings("csi_shim_doctor_finding", "Findings, by what they concern.");
  GaugeFamily devices("csi_shim_volume_info",
                      "Each mounted volume with its block device and its pod.");
  GaugeFamily time("csi_shim_doctor_last_run_timestamp_seconds", "When doctor last finished.");
  time.Add({}, static_cast<double>(std::time(nullptr)));
  volumes.Add({}, static_cast<double>(diagnosis.volumes));
  for (const Severity severity : {Severity::kError, Severity::kWarning, Severity::kInfo}) {
    counts.Add({{"severity", std::string(NameOf(severity))}},
               static_cast<double>(
                   std::ranges::count(diagnosis.findings, severity, &doctor::Finding::severity)));
  }
  for (const doctor::Finding& finding : diagnosis.findings) {
    for (const doctor::Pod& pod :
         finding.pods.empty() ? std::vector<doctor::Pod>(1) : finding.pods) {
      GaugeFamily::Labels labels = LabelsOf(finding.volume.value_or(VolumeId()), pod);
      labels["driver"] = finding.driver;
      labels["kind"] = NameOf(finding.kind);
      labels["severity"] = NameOf(finding.severity);
      findings.Add(std::move(labels), 1);
    }
  }
  std::set<GaugeFamily::Labels> uses;
  for (const doctor::VolumeUse& use : diagnosis.uses) {
    GaugeFamily::Labels labels = LabelsOf(use.volume, use.pod.value_or(doctor::Pod()));
    labels["device"] = use.device;
    labels["persistentvolume"] = use.pv_name;
    labels["persistentvolumeclaim"] = SplitName(use.claim).second;
    if (uses.insert(labels).second) devices.Add(std::move(labels), 1);
  }
  return {volumes.Family(), counts.Family(), findings.Family(), devices.Family(), time.Family()};
}

class LatestMetrics final : public prometheus::Collectable {
 public:
  void Set(std::vector<prometheus::MetricFamily> families) {
    const MutexLock lock(mutex_);
    families_ = std::move(families);
  }

  std::vector<prometheus::MetricFamily> Collect() const override {
    const MutexLock lock(mutex_);
    return families_;
  }

 private:
  mutable Mutex mutex_;
  std::vector<prometheus::MetricFamily> families_ CSI_GUARDED_BY(mutex_);
};

class ExposedMetrics final : public DoctorMetricsServer {
 public:
  explicit ExposedMetrics(const std::string& address) : exposer_(address) {
    exposer_.RegisterCollectable(latest_);
  }

  void Show(const doctor::Diagnosis& diagnosis) override { latest_->Set(FamiliesOf(diagnosis)); }

 private:
  std::shared_ptr<LatestMetrics> latest_ = std::make_shared<LatestMetrics>();
  prometheus::Exposer exposer_;
};

}  // namespace

std::string DoctorMetrics(const doctor::Diagnosis& diagnosis) {
  return prometheus::TextSerializer().Serialize(FamiliesOf(diagnosis));
}

Result<std::unique_ptr<DoctorMetricsServer>> DoctorMetricsServer::Start(
    const std::string& address) {
  try {
    return std::unique_ptr<DoctorMetricsServer>(std::make_unique<ExposedMetrics>(address));
  } catch (const std::exception&) {
    return CannotServeMetrics(address);
  }
}

}  // namespace csi_shim::cli
