#include <sys/stat.h>

#include <future>
#include <map>
#include <tuple>

#include "doctor/checks.h"
#include "doctor/wording.h"
#include "node/driver_directory.h"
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

Result<void> Reach(const Survey& survey, DriverQuery query, const Call& call) {
  if (!query.asked.node.empty() && survey.parts.drivers.FindDriver(query, call)) return {};
  // A socket that the user named is for one driver, and the others are found as usual.
  query.asked = {};
  CSI_TRY(survey.parts.drivers.FindDriver(query, call));
  return {};
}

}  // namespace

void CheckDrivers(const Survey& survey, const Endpoints& endpoints, const Call& call,
                  Findings& findings) {
  CheckSockets(survey, findings);
  struct Need {
    std::size_t volumes = 0;
    const VolumeState* example = nullptr;
    std::future<Result<void>> answer;
  };
  std::map<std::pair<std::string, std::string>, Need> by_name_and_endpoint;
  for (const VolumeState& volume : survey.volumes) {
    const auto name = volume.HasRecords() ? volume.Identify() : std::nullopt;
    const Settings* settings = volume.CurrentSettings();
    const std::string endpoint = settings == nullptr ? "" : settings->endpoints.node;
    // The built-in driver is always there, and starting it would write to the root.
    const bool is_hosted = endpoint.empty() || endpoint == kHostedEndpoint;
    if (!name || (name->driver == kLoopDriverName && is_hosted)) continue;
    Need& need = by_name_and_endpoint[{name->driver, endpoint}];
    if (need.volumes++ > 0) continue;
    need.example = &volume;
    need.answer = std::async(std::launch::async, Reach, std::cref(survey),
                             DriverQuery{name->driver, endpoints, {endpoint}}, std::cref(call));
  }
  for (auto& [driver, need] : by_name_and_endpoint) {
    const Result<void> answer = need.answer.get();
    if (answer) continue;
    findings.push_back(
        {Kind::kDriverUnreachable, Severity::kError, need.example->staging_path.Parent().Parent(),
         fmt::format("{} has {} volume{} here: {}", driver.first, need.volumes,
                     need.volumes == 1 ? "" : "s", answer.error().message),
         "its volumes can be neither mounted nor unmounted until its node plugin runs again; "
         "start that, and check that it is listed",
         ShimCommand(survey, "drivers")});
  }
}

}  // namespace csi_shim::doctor
