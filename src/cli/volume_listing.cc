#include "cli/volume_listing.h"

#include <fmt/chrono.h>

#include <set>

#include "base/table.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/json.h"
#include "cli/options.h"
#include "cli/report_json.h"
#include "daemon/api_client.h"
#include "doctor/wording.h"
#include "loop_driver/volume_store.h"
#include "model/options.h"
#include "store/copy_records.h"
#include "store/volume_names.h"
#include "store/volume_reader.h"

namespace csi_shim::cli {
namespace {

// A damaged record still lies in its driver's directory, except where kubelet goes by the PV's
// name.
std::string DriverOf(const VolumeStatus& status) {
  return status.volume ? status.volume->driver : status.state.place.driver;
}

std::vector<std::string> KeysOf(const std::optional<StringMap>& map) {
  std::vector<std::string> keys;
  for (const auto& entry : map.value_or(StringMap())) keys.push_back(entry.first);
  return keys;
}

// RFC 3339, in UTC.
std::string NextAttemptOf(const VolumeStatus& status) {
  if (!status.next_attempt) return "";
  const auto when = std::chrono::ceil<std::chrono::seconds>(*status.next_attempt);
  return fmt::format("{:%FT%TZ}", fmt::gmtime(std::chrono::system_clock::to_time_t(when)));
}

std::optional<std::int64_t> SizeOf(const VolumeStatus& status) {
  const auto& creation = status.state.creation.body;
  return creation ? creation->bytes : std::nullopt;
}

Json VolumeJson(const VolumeStatus& status, const PodNamer& pods) {
  Json document = ReportJson(ReportOf(status));
  document["driver"] = OrNull(DriverOf(status));
  document["nextAttempt"] = OrNull(NextAttemptOf(status));
  document["name"] = OrNull(status.name);
  document["bytes"] = OrNull(SizeOf(status));
  document["protected"] = status.state.creation.body && status.state.creation.body->is_protected;
  document["pendingBytes"] = OrNull(status.state.pending_size);
  if (!status.HasStagingPath()) document["stagingPath"] = nullptr;
  for (std::size_t i = 0; i < status.targets.size(); ++i) {
    const auto& [target, summary, mount] = status.targets[i];
    if (!target.pod) continue;
    Json& entry = document["targets"][i];
    entry["path"] = target.pod->target.str();
    if (summary != ListedState::kPublished) entry["readOnly"] = nullptr;
    const auto [space, name] = SplitName(pods.NameOf(target));
    entry["pod"] = {{"uid", target.pod->pod_uid},
                    {"namespace", OrNull(space)},
                    {"name", OrNull(name)},
                    {"volumeName", target.pod->name},
                    {"inline", target.pod->is_inline}};
  }
  return document;
}

// The disk is the truth, so a daemon that is dead or slow only leaves its remarks out.
void AddDaemonRemarks(Invocation& invocation, std::vector<VolumeStatus>& volumes,
                      const std::optional<VolumeId>& only = std::nullopt) {
  const auto daemon = ApiClient::Connect(invocation.engine().layout());
  if (!daemon) return;
  const auto listed = daemon->List(AtMost(invocation.call(), std::chrono::seconds(5)), only);
  if (!listed) return Log(LogLevel::kWarning, "{}", listed.error().message);
  std::map<std::string_view, const ListedVolume*> by_path;
  for (const ListedVolume& volume : *listed) by_path[volume.report.staging_path] = &volume;
  for (VolumeStatus& status : volumes) {
    const auto found = by_path.find(status.state.staging_path.str());
    if (found == by_path.end()) continue;
    const auto& [report, next_attempt] = *found->second;
    // The daemon may not have looked since.
    if (report.problem.find(status.problem) != std::string::npos) {
      status.problem = report.problem;
    } else if (!report.problem.empty()) {
      status.problem += "; " + report.problem;
    }
    status.last_error = report.last_error;
    status.next_attempt = next_attempt;
  }
}

std::string DescribeTarget(const TargetStatus& status, const PodNamer& pods) {
  const auto& record = status.target.body;
  std::vector<std::string> remarks;
  if (const std::string name = pods.NameOf(status.target); !name.empty())
    remarks.push_back("pod " + name);
  if (!record) {
    remarks.emplace_back("unreadable");
  } else {
    if (status.summary != ListedState::kPublished) remarks.emplace_back(NameOf(status.summary));
    if (record->options.read_only) remarks.emplace_back("read-only");
    if (record->owner != kManualOwner) remarks.push_back("owner " + record->owner);
  }
  const auto path = status.target.Path();
  return (path ? path->str() : "?") +
         (remarks.empty() ? "" : fmt::format(" ({})", Join(remarks, ", ")));
}

// A kubelet keeps a volume's options and its attachment in the API server, out of our sight.
bool IsKubelets(const VolumeStatus& status) {
  return status.in_use && status.state.CurrentSettings() == nullptr;
}

bool IsRawBlock(const VolumeState& state) {
  const Settings* settings = state.CurrentSettings();
  return settings != nullptr ? settings->options.block == true : state.place.is_raw_block;
}

std::string DescribeAttachment(const VolumeState& state) {
  if (state.attachment.phase == Phase::kAbsent) return "no";
  return state.attachment.phase == Phase::kDone ? "yes" : "uncertain";
}

// A volume that a container engine knows goes by that name.
Result<void> AddNames(const StateRoot& root, std::vector<VolumeStatus>& volumes,
                      std::string_view handle = "") {
  std::map<VolumeId, std::string> of_engines;
  const auto records = CSI_TRY(ReadPluginVolumes(root, handle));
  for (const auto& [name, stored] : records) {
    if (stored.body) of_engines.emplace(stored.body->volume, name);
  }
  for (VolumeStatus& status : volumes) {
    if (const auto& creation = status.state.creation.body)
      status.name = creation->name.value_or("");
    if (status.volume && of_engines.contains(*status.volume))
      status.name = of_engines.at(*status.volume);
  }
  return {};
}

// Those that no creation's record names: a copy that was never confirmed, and a volume of the
// built-in driver whose directory has come from another host.
Result<void> AddUnrecorded(StateRoot& root, std::vector<VolumeStatus>& volumes) {
  std::set<VolumeId> listed;
  for (const VolumeStatus& status : volumes) {
    if (status.volume) listed.insert(*status.volume);
  }
  const auto add = [&](const VolumeId& volume, std::optional<std::int64_t> bytes,
                       std::string problem) {
    const auto key = VolumeKey::Of(volume);
    if (!key || !listed.insert(volume).second) return;
    volumes.push_back({.state = EmptyState(root.layout(), *key),
                       .volume = volume,
                       .summary = problem.empty() ? ListedState::kCreated : ListedState::kUncertain,
                       .problem = std::move(problem)});
    volumes.back().state.creation.body = {.settings = {volume}, .bytes = bytes};
  };
  for (const auto& [settings, storage] : CSI_TRY(PendingCopies(root).ReadAll()))
    add(settings.volume, storage.bytes,
        "its copying is under way or was cut short; repeat the create, or delete it");
  const loop::VolumeStore store(root.layout().LoopDriverState());
  CSI_TRY(store.Exists());
  for (const std::string& name : CSI_TRY(store.Names())) {
    const auto volume = listed.contains({std::string(kLoopDriverName), name})
                            ? std::nullopt
                            : CSI_TRY(store.Find(name));
    if (!volume) continue;
    const auto description = volume->ReadDescription();
    add({std::string(kLoopDriverName), name},
        description ? std::optional(description->bytes) : std::nullopt,
        description ? "" : description.error().message);
  }
  return {};
}

// What stands below the table, each on a new line.
std::string RemarksOn(const VolumeStatus& status) {
  const std::string name = status.volume ? DisplayName(*status.volume) : status.Where().str();
  std::vector<std::string> remarks;
  if (!status.problem.empty()) remarks.push_back(fmt::format("{}: {}", name, status.problem));
  if (const auto bytes = status.state.pending_size)
    remarks.push_back(fmt::format("{}: {}", name, DescribePendingGrowth(*bytes)));
  if (!status.last_error.empty())
    remarks.push_back(
        fmt::format("{}; next attempt at {}", status.last_error, NextAttemptOf(status)));
  std::string text;
  for (const std::string& remark : remarks) text += "\n" + Printable(remark);
  return text;
}

}  // namespace

std::string DescribePendingGrowth(std::int64_t bytes) {
  return "its filesystem has yet to grow to " + FormatSize(bytes);
}

Result<std::optional<VolumeStatus>> GatherOwnVolume(Invocation& invocation,
                                                    const VolumeId& volume) {
  const MounterParts& parts = invocation.engine().parts();
  const VolumeKey key = CSI_TRY(VolumeKey::Of(volume));
  std::vector volumes = {StatusOf(parts, CSI_TRY(ReadVolume(parts.root, key)))};
  if (!volumes.front().state.stage.body || !volumes.front().IsPresent()) return std::nullopt;
  CSI_TRY(AddAllDesired(parts.root, volumes, volume));
  CSI_TRY(AddNames(parts.root, volumes, volume.handle));
  AddDaemonRemarks(invocation, volumes, volume);
  return std::move(volumes.front());
}

Result<std::vector<VolumeStatus>> GatherVolumes(Invocation& invocation, bool all) {
  std::vector<VolumeStatus> volumes = CSI_TRY(ListVolumes(invocation.engine().parts()));
  if (all)
    std::ranges::move(CSI_TRY(ListAbsentVolumes(invocation.engine().parts())),
                      std::back_inserter(volumes));
  CSI_TRY(AddAllDesired(invocation.engine().root(), volumes));
  if (all) CSI_TRY(AddUnrecorded(invocation.engine().root(), volumes));
  CSI_TRY(AddNames(invocation.engine().root(), volumes));
  AddDaemonRemarks(invocation, volumes);
  if (const auto driver = invocation.arguments().Find(kDriver)) {
    std::erase_if(volumes, [name = FullDriverName(*driver)](const VolumeStatus& status) {
      return !DriverOf(status).empty() && DriverOf(status) != name;
    });
  }
  return volumes;
}

std::string ListDocument(const std::vector<VolumeStatus>& volumes, const PodNamer& pods) {
  Json list = Json::array();
  for (const VolumeStatus& status : volumes) list.push_back(VolumeJson(status, pods));
  return Dump({{"volumes", list}});
}

std::string ListTable(const std::vector<VolumeStatus>& volumes, const PodNamer& pods, bool all) {
  if (volumes.empty())
    return all ? "no volume is known here" : "no volume is attached, staged or mounted";
  const bool shows_names = std::ranges::any_of(volumes, [](const VolumeStatus& status) {
    return !status.name.empty() && status.volume && status.name != status.volume->handle;
  });
  std::vector<Row> rows;
  const auto add = [&](Row row, const std::string& name, const std::string& size) {
    if (all) row.insert(row.begin() + 2, size);
    if (shows_names) row.insert(row.begin() + 2, name.empty() ? "-" : name);
    rows.push_back(std::move(row));
  };
  add({"DRIVER", "VOLUME", "STATE", "ATTACHED", "IN USE", "TARGETS"}, "NAME", "SIZE");
  std::string remarks;
  for (const VolumeStatus& status : volumes) {
    const std::string driver = DriverOf(status);
    const auto bytes = SizeOf(status);
    add({driver.empty() ? "?" : driver, status.volume ? status.volume->handle : "?",
         std::string(NameOf(status.summary)), DescribeAttachment(status.state),
         status.in_use ? "yes" : "no", "-"},
        status.name, bytes ? FormatSize(*bytes) : "-");
    for (const TargetStatus& target : status.targets) {
      if (&target != &status.targets.front()) rows.emplace_back(rows.front().size());
      rows.back().back() = DescribeTarget(target, pods);
    }
    remarks += RemarksOn(status);
  }
  return FormatTable(std::move(rows)) + remarks;
}

std::string InspectDocument(const VolumeStatus& volume, const MountList& mounts,
                            const PodNamer& pods, bool reveals) {
  const VolumeState& state = volume.state;
  const Settings settings = state.CurrentSettings() ? *state.CurrentSettings() : Settings();
  const VolumeOptions& options = settings.options;
  Json document = VolumeJson(volume, pods);
  if (!volume.IsPresent() && volume.targets.empty()) document["state"] = nullptr;
  document["endpoint"] = OrNull(settings.endpoints.node);
  document["controllerEndpoint"] = OrNull(settings.endpoints.controller);
  document["nodeId"] = state.attachment.body ? Json(state.attachment.body->node_id) : Json();
  document["block"] = IsRawBlock(state);
  document["fsType"] = OrNull(options.fs_type);
  document["accessMode"] = NameOf(options.access_mode.value_or(AccessMode::kReadWriteOnce));
  if (IsKubelets(volume)) document["accessMode"] = nullptr;
  document["fsGroup"] = OrNull(options.fs_group);
  document["contextKeys"] = KeysOf(options.context);
  if (reveals) {
    document["context"] = options.context.value_or(StringMap());
    document["mountFlags"] = options.mount_flags.value_or(std::vector<std::string>());
  }
  document["secrets"] = OrNull(options.secrets_path);
  document["mounts"] = Json::array();
  for (const MountEntry& mount : mounts) {
    document["mounts"].push_back({{"path", mount.mount_point.str()},
                                  {"source", OrNull(doctor::SafeSourceOf(mount))},
                                  {"fsType", mount.fs_type},
                                  {"readOnly", mount.read_only}});
  }
  return Dump(document);
}

std::string InspectText(const VolumeStatus& volume, bool reveals) {
  const VolumeState& state = volume.state;
  const Settings settings = state.CurrentSettings() ? *state.CurrentSettings() : Settings();
  const VolumeOptions& options = settings.options;
  std::vector<Row> rows;
  const auto add = [&](std::string label, std::string_view value) {
    if (!value.empty()) rows.push_back({std::move(label), std::string(value)});
  };
  add("Volume", volume.volume ? volume.volume->handle : "unknown");
  if (volume.volume && volume.name != volume.volume->handle) add("Name", volume.name);
  add("Driver", DriverOf(volume));
  add("Endpoint", settings.endpoints.node);
  add("Controller", settings.endpoints.controller);
  add("State", volume.IsPresent() || !volume.targets.empty() ? NameOf(volume.summary) : "created");
  if (const auto bytes = SizeOf(volume)) add("Size", FormatSize(*bytes));
  if (state.pending_size) add("Growth", DescribePendingGrowth(*state.pending_size));
  if (state.creation.body && state.creation.body->is_protected) add("Protected", "yes");
  add("Problem", volume.problem);
  add("Last error", volume.last_error);
  add("Next attempt", NextAttemptOf(volume));
  add("In use", volume.in_use ? "yes" : "no");
  add("Attached", IsKubelets(volume) ? "unknown" : DescribeAttachment(state));
  add("Node id", state.attachment.body ? state.attachment.body->node_id : "");
  add("Type", IsRawBlock(state) ? "raw block" : options.fs_type.value_or(""));
  add("Access mode", IsKubelets(volume)
                         ? "unknown"
                         : NameOf(options.access_mode.value_or(AccessMode::kReadWriteOnce)));
  add("Group", options.fs_group ? std::to_string(*options.fs_group) : "");
  add("Context keys", Join(KeysOf(options.context), ", "));
  if (reveals) {
    for (const auto& [key, value] : options.context.value_or(StringMap()))
      add("Context", fmt::format("{}={}", key, value));
    add("Mount flags", Join(options.mount_flags.value_or(std::vector<std::string>()), ","));
  }
  add("Secrets", options.secrets_path.value_or(""));
  return FormatTable(std::move(rows));
}

}  // namespace csi_shim::cli
