#include <sys/stat.h>

#include <future>
#include <map>
#include <tuple>

#include "doctor/checks.h"
#include "doctor/wording.h"
#include "mounter/driver_health.h"
#include "os/directory_tree.h"
#include "os/unix_socket.h"

namespace csi_shim::doctor {
namespace {

void CheckSocket(const AbsolutePath& path, Severity severity, std::string consequence,
                 Findings& findings) {
  const auto socket = SocketFile::Open(path);
  const Result<void> listening = socket ? socket->CheckListening() : socket.error();
  if (listening || listening.error().os_error != ECONNREFUSED) return;
  findings.push_back({Kind::kSocketStale, severity, path, "nobody listens on this socket",
                      std::move(consequence), CommandOn("rm", path)});
}

void CheckSockets(const Survey& survey, Findings& findings) {
  const auto check_registration = [&](const AbsolutePath& path, const TreeEntry& entry) {
    if (entry.type != S_IFSOCK) return;
    CheckSocket(path, Severity::kWarning,
                "kubelet tries to register it for ever, and logs an error each time", findings);
  };
  std::ignore = WalkTree(survey.layout().Registrations(), check_registration);
  const auto plugins = survey.disk().List(survey.layout().Plugins());
  if (!plugins) return;
  for (const std::string& name : *plugins) {
    CheckSocket(survey.layout().Plugins() / name / "csi.sock", Severity::kInfo,
                "none, unless its driver should be running", findings);
  }
}

// The volumes that one socket serves. Gives those that it calls abnormal.
Result<Findings> AskDriver(const Survey& survey, DriverQuery query,
                           const std::vector<const Site*>& stages, const Call& call) {
  // A socket that the user named is for one driver, and the others are found as usual.
  if (query.asked.node.empty() || !survey.parts.drivers.FindDriver(query, call)) {
    query.asked = {};
    CSI_TRY(survey.parts.drivers.FindDriver(query, call));
  }
  // One volume that hangs must leave time for the rest.
  const Operation operation = {.call = AtMost(call, std::chrono::seconds(1)),
                               .endpoints = query.asked};
  std::map<const VolumeState*, const AbsolutePath*> mounted;
  for (const Site& site : survey.sites) {
    if (!site.mounts.empty() && (!site.IsStaging() || !mounted.contains(site.volume))) {
      mounted[site.volume] = &site.path;
    }
  }
  Findings findings;
  for (const Site* stage : stages) {
    if (!mounted.contains(stage->volume)) continue;
    const auto condition =
        AskHealth(survey.parts, *stage->volume, operation, mounted[stage->volume]);
    if (condition && !*condition) break;
    if (!condition || !(*condition)->abnormal) continue;
    findings.push_back({Kind::kVolumeAbnormal, Severity::kError, stage->path,
                        fmt::format("{}: {}", VolumeAt(*stage), Describe(**condition)),
                        "its workload may get errors; mend the storage, then ask the driver again",
                        ShimCommand(survey, "doctor")});
  }
  return findings;
}

}  // namespace

void CheckDrivers(const Survey& survey, const Endpoints& endpoints, const Call& call,
                  Findings& findings) {
  CheckSockets(survey, findings);
  struct Need {
    std::vector<const Site*> stages;
    std::future<Result<Findings>> answer;
  };
  std::map<std::pair<std::string, std::string>, Need> by_name_and_endpoint;
  for (const Site& site : survey.sites) {
    // A pod's volume that has no stage is known by its target alone.
    if (site.volume == nullptr || site.IsStaging() != site.volume->place.exists) continue;
    const auto name = site.volume->HasRecords() ? site.volume->Identify() : std::nullopt;
    const Settings* settings = site.volume->CurrentSettings();
    if (!name) continue;
    by_name_and_endpoint[{name->driver, settings == nullptr ? "" : settings->endpoints.node}]
        .stages.push_back(&site);
  }
  for (auto& [driver, need] : by_name_and_endpoint) {
    need.answer = std::async(std::launch::async, AskDriver, std::cref(survey),
                             DriverQuery{driver.first, endpoints, {driver.second}},
                             std::cref(need.stages), std::cref(call));
  }
  for (auto& [driver, need] : by_name_and_endpoint) {
    const Result<Findings> answer = need.answer.get();
    if (answer) {
      findings.insert(findings.end(), answer->begin(), answer->end());
      continue;
    }
    findings.push_back(
        {Kind::kDriverUnreachable, Severity::kError,
         need.stages.front()->volume->staging_path.Parent().Parent(),
         fmt::format("{} has {} volume{} here: {}", driver.first, need.stages.size(),
                     need.stages.size() == 1 ? "" : "s", answer.error().message),
         "its volumes can be neither mounted nor unmounted until its node plugin runs again; "
         "start that, and check that it is listed",
         ShimCommand(survey, "drivers")});
  }
}

}  // namespace csi_shim::doctor
