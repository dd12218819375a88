// A diagnosis as Prometheus' metrics.
#pragma once

#include <memory>
#include <string>

#include "doctor/doctor.h"

namespace csi_shim::cli {

std::string DoctorMetrics(const doctor::Diagnosis& diagnosis);

// Serves /metrics. A scrape costs no examination.
class DoctorMetricsServer {
 public:
  // `address` is from ParseMetricsAddress.
  static Result<std::unique_ptr<DoctorMetricsServer>> Start(const std::string& address);
  virtual ~DoctorMetricsServer() = default;

  virtual void Show(const doctor::Diagnosis& diagnosis) = 0;
};

}  // namespace csi_shim::cli
