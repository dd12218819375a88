#include "doctor/doctor.h"

#include <algorithm>
#include <future>
#include <tuple>

#include "doctor/checks.h"
#include "doctor/wording.h"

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
          fmt::format("nsenter --target {} --mount {}", host, ShimCommand(survey, "doctor"))};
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

}  // namespace

bool Diagnosis::HasFault() const {
  return !findings.empty() && findings.front().severity != Severity::kInfo;
}

Result<Diagnosis> Examine(const MounterParts& parts, const Endpoints& endpoints, const Call& call) {
  constexpr Duration kPatience = std::chrono::seconds(4);
  const auto survey = CSI_TRY(TakeSurvey(parts));
  const Call for_drivers = {.deadline = DeadlineOf(AtMost(call, kPatience)), .stop = call.stop};
  auto of_drivers = std::async(std::launch::async, [&] {
    Findings found;
    CheckDrivers(*survey, endpoints, for_drivers, found);
    return found;
  });

  Findings findings;
  if (survey->IsBlind()) findings.push_back(PartialView(*survey));
  CSI_TRY(CheckRecords(*survey, findings));
  const auto out_of_reach = CSI_TRY(CheckMounts(*survey, AtMost(call, kPatience), findings));
  CheckLeftovers(*survey, out_of_reach, findings);
  CheckHolders(*survey, findings);
  std::ranges::move(of_drivers.get(), std::back_inserter(findings));
  if (call.stop.stop_requested()) return Retry("examining {}: cancelled", survey->layout().root());
  PutInOrder(findings);
  const auto volumes = std::ranges::count_if(survey->sites, [](const Site& site) {
    return site.IsStaging() && (site.volume->HasRecords() || !site.mounts.empty());
  });
  return Diagnosis{std::move(findings), static_cast<std::size_t>(volumes)};
}

}  // namespace csi_shim::doctor
