#include <sys/stat.h>

#include <algorithm>
#include <future>
#include <map>
#include <tuple>

#include "base/text.h"
#include "doctor/checks.h"
#include "doctor/fixes.h"
#include "doctor/wording.h"
#include "library/user_input.h"
#include "mounter/driver_health.h"
#include "os/directory_tree.h"
#include "os/processes.h"
#include "os/unix_socket.h"

namespace csi_shim::doctor {
namespace {

void CheckSocket(const Survey& survey, const AbsolutePath& path, Severity severity,
                 std::string consequence, Findings& findings) {
  const auto socket = SocketFile::Open(path);
  const Result<void> listening = socket ? socket->CheckListening() : socket.error();
  if (listening || listening.error().os_error != ECONNREFUSED) return;
  findings.push_back({Kind::kSocketStale, severity, path, "nobody listens on this socket",
                      std::move(consequence), RemoveSocket(survey, path)});
}

void CheckSockets(const Survey& survey, Findings& findings) {
  const auto check_registration = [&](const AbsolutePath& path, const TreeEntry& entry) {
    if (entry.type != S_IFSOCK) return;
    CheckSocket(survey, path, Severity::kWarning,
                "kubelet tries to register it for ever, and logs an error each time", findings);
  };
  std::ignore = WalkTree(survey.layout().Registrations(), check_registration);
  const auto plugins = survey.disk().List(survey.layout().Plugins());
  if (!plugins) return;
  for (const std::string& name : *plugins) {
    CheckSocket(survey, survey.layout().Plugins() / name / "csi.sock", Severity::kInfo,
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
                        "its workload may get errors",
                        LookWith(survey, "mend the storage, then ask the driver again", "doctor")});
  }
  return findings;
}

// The pods that wait here, by the drivers of their volumes.
std::multimap<std::string, Pod> WaitingPodsByDriver(const Survey& survey) {
  const ClusterObjects& objects = survey.clues.objects;
  std::multimap<std::string, Pod> pods;
  for (const std::string& uid : survey.pods.of_kubelet().waiting()) {
    const auto object = objects.pods.find(uid);
    if (object == objects.pods.end()) continue;
    std::set<std::string> drivers;
    for (const auto& [name, driver] : object->second.inline_drivers) drivers.insert(driver);
    for (const std::string& name : objects.VolumesOf(object->second)) {
      if (objects.volumes.contains(name)) drivers.insert(objects.volumes.at(name).volume.driver);
    }
    for (const std::string& driver : drivers) pods.emplace(driver, survey.pods.Find(uid));
  }
  return pods;
}

std::vector<const Site*> SitesOfDriver(const Survey& survey, const std::string& driver) {
  std::vector<const Site*> sites;
  for (const Site& site : survey.sites) {
    if (site.volume != nullptr && site.volume->key.DriverName() == driver) sites.push_back(&site);
  }
  return sites;
}

std::vector<Pod> PodsOfDriver(const Survey& survey, const std::string& driver) {
  std::map<std::string, Pod> by_uid;
  for (const auto& [needed, pod] : WaitingPodsByDriver(survey)) {
    if (needed == driver) by_uid.emplace(pod.uid, pod);
  }
  for (const Site* site : SitesOfDriver(survey, driver)) {
    if (site->of_pod) by_uid.emplace(site->of_pod->uid, *site->of_pod);
  }
  std::vector<Pod> pods;
  pods.reserve(by_uid.size());
  for (const auto& entry : by_uid) pods.push_back(entry.second);
  return pods;
}

// A node plugin is often the server of its FUSE mounts, which would die with it.
Fix RestartRegistrar(const Survey& survey, const std::string& driver, const std::string& endpoint) {
  const auto socket = SocketOfEndpoint(endpoint);
  const auto listener = socket ? ListenerOf(*socket) : std::nullopt;
  const auto pod = survey.pods.In(MountNamespaceOf(listener.value_or(0)));
  const bool has_fuse = std::ranges::any_of(SitesOfDriver(survey, driver), [](const Site* site) {
    return !site->mounts.empty() && site->mounts.back().fs_type.starts_with("fuse");
  });
  if (pod && !pod->name.empty() && !has_fuse) return DeletePods({*pod});
  return LookWith(survey,
                  fmt::format("start its node-driver-registrar{}, then look again",
                              pod ? ", in " + pod->Label() : ""),
                  "doctor");
}

// Kubelet knows a driver only by its registration socket, whoever else can reach the plugin.
Findings FindUnregistered(const Survey& survey, const Call& call) {
  if (!survey.pods.kubelet_runs()) return {};
  const auto registered = ScanRegistrations(survey.layout().Registrations(), call);
  std::map<std::string, std::string> endpoints;  // Empty for a driver that we cannot find.
  for (const auto& [driver, pod] : WaitingPodsByDriver(survey)) {
    if (CheckDriverName(driver)) endpoints[driver];
  }
  std::vector<std::string> candidates = survey.engine.drivers().ConventionalEndpoints();
  if (!survey.clues.endpoints.node.empty()) candidates.push_back(survey.clues.endpoints.node);
  for (const std::string& endpoint : candidates) {
    const auto plugin =
        survey.engine.drivers().Connect(endpoint, AtMost(call, std::chrono::seconds(1)));
    if (plugin) endpoints[plugin->name()] = endpoint;
  }
  Findings findings;
  for (const auto& [driver, endpoint] : endpoints) {
    if (std::ranges::count(registered, driver, &Registration::name) > 0) continue;
    findings.push_back(
        {Kind::kDriverUnregistered, Severity::kError, survey.layout().CsiStaging() / driver,
         fmt::format("no registrar offers {} to kubelet, {}", driver,
                     endpoint.empty() ? "and we find no node plugin of it"
                                      : "although its node plugin answers"),
         "kubelet says \"not found in the list of registered CSI drivers\", and neither mounts nor "
         "unmounts its volumes",
         endpoint.empty()
             ? LookWith(survey, "run its node plugin on this node, and check that it is listed",
                        "drivers")
             : RestartRegistrar(survey, driver, endpoint),
         PodsOfDriver(survey, driver)});
    findings.back().driver = driver;
  }
  return findings;
}

void BlameFailingPlugin(const Survey& survey, Finding& finding) {
  const PodObject* plugin = FailingPluginOf(survey, finding.driver);
  if (plugin == nullptr) return;
  const auto [space, name] = SplitName(plugin->name);
  finding.evidence += fmt::format("; the container {} of its pod {} fails with {}",
                                  plugin->failing_container, plugin->name, plugin->failure);
  const bool has_run = plugin->failure == "CrashLoopBackOff" || plugin->failure == "Error";
  const std::string which =
      fmt::format("--namespace {} -- {}", ShellQuoted(space), ShellQuoted(name));
  finding.fix = {"read why that pod fails, and mend it; kubelet then carries on",
                 has_run ? fmt::format("kubectl logs --container {} {}",
                                       ShellQuoted(plugin->failing_container), which)
                         : "kubectl describe pod " + which};
}

}  // namespace

// Nothing in a pod names its driver. Most have a directory of that name under plugins/.
const PodObject* FailingPluginOf(const Survey& survey, std::string_view driver) {
  std::vector<const PodObject*> of_unknown_driver;
  for (const auto& [uid, pod] : survey.clues.objects.pods) {
    const auto has = [&paths = pod.host_paths](std::string_view part) {
      return std::ranges::any_of(paths, [&](const std::string& path) {
        return (path + "/").find(fmt::format("/{}/", part)) != std::string::npos;
      });
    };
    if (pod.failure.empty() || !has("plugins_registry") ||
        ReadPodDirectory(survey.parts.root, uid) == PodDirectory::kMissing)
      continue;
    if (has(driver)) return &pod;
    if (std::ranges::none_of(survey.clues.objects.volumes,
                             [&](const auto& pv) { return has(pv.second.volume.driver); }))
      of_unknown_driver.push_back(&pod);
  }
  return of_unknown_driver.size() == 1 ? of_unknown_driver.front() : nullptr;
}

void CheckDrivers(const Survey& survey, const Call& call, Findings& findings) {
  CheckSockets(survey, findings);
  auto unregistered =
      std::async(std::launch::async, FindUnregistered, std::cref(survey), std::cref(call));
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
                             DriverQuery{driver.first,
                                         survey.clues.endpoints,
                                         {driver.second},
                                         need.stages.front()->volume->IsKubelets()},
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
         "its volumes can be neither mounted nor unmounted until its node plugin runs again",
         LookWith(survey, "start its node plugin, and check that it is listed", "drivers"),
         PodsOfDriver(survey, driver.first)});
    findings.back().driver = driver.first;
    BlameFailingPlugin(survey, findings.back());
  }
  for (Finding& finding : unregistered.get()) {
    const auto says_more = [&](const Finding& earlier) {
      return earlier.kind == Kind::kDriverUnreachable && earlier.path == finding.path;
    };
    if (std::ranges::any_of(findings, says_more)) continue;
    BlameFailingPlugin(survey, findings.emplace_back(std::move(finding)));
  }
}

}  // namespace csi_shim::doctor
