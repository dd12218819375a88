// What doctor prints: text or JSON.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "doctor/doctor.h"

namespace csi_shim::cli {

struct DoctorReport {
  std::optional<std::vector<doctor::RepairStep>> repairs;
  bool is_dry_run = false;
  doctor::Diagnosis diagnosis;
};

std::string DoctorText(const DoctorReport& report, const AbsolutePath& root);
std::string DoctorDocument(const DoctorReport& report, const AbsolutePath& root);

}  // namespace csi_shim::cli
