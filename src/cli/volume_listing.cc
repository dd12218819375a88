#include "cli/volume_listing.h"

#include "base/text.h"
#include "cli/json.h"
#include "cli/options.h"
#include "cli/table.h"
#include "volume/options.h"

namespace csi_shim::cli {
namespace {

// A damaged record still lies in its driver's directory, except in kubelet's older layout.
std::string DriverOf(const VolumeStatus& status) {
  if (status.volume) return status.volume->driver;
  const std::string name = status.state.key.DriverName();
  return name == kLegacyDirectory ? "" : name;
}

std::vector<std::string> KeysOf(const std::optional<StringMap>& map) {
  std::vector<std::string> keys;
  for (const auto& entry : map.value_or(StringMap())) keys.push_back(entry.first);
  return keys;
}

Json TargetJson(const TargetStatus& status) {
  const auto& record = status.target.record;
  return {{"path", record ? Json(record->path.str()) : Json()},
          {"state", NameOf(status.summary)},
          {"readOnly", record ? Json(record->options.read_only) : Json()},
          {"owner", record ? Json(record->owner) : Json()}};
}

Json VolumeJson(const VolumeStatus& status) {
  const VolumeState& state = status.state;
  Json targets = Json::array();
  for (const TargetStatus& target : status.targets) targets.push_back(TargetJson(target));
  const bool attachment_is_known = state.attach == Phase::kDone || state.attach == Phase::kAbsent;
  return {{"driver", OrNull(DriverOf(status))},
          {"volume", status.volume ? Json(status.volume->handle) : Json()},
          {"uniqueName", status.volume ? Json(UniqueName(*status.volume)) : Json()},
          {"stagingPath", state.staging_path.str()},
          {"state", NameOf(status.summary)},
          {"attached", attachment_is_known ? Json(state.attach == Phase::kDone) : Json()},
          {"inUse", status.in_use},
          {"targets", targets},
          {"problem", OrNull(status.problem)}};
}

std::string DescribeTarget(const TargetStatus& status) {
  const auto& record = status.target.record;
  if (!record) return "? (unreadable)";
  std::vector<std::string> remarks;
  if (status.summary != TargetSummary::kPublished) remarks.emplace_back(NameOf(status.summary));
  if (record->options.read_only) remarks.emplace_back("read-only");
  if (record->owner != kManualOwner) remarks.push_back("owner " + record->owner);
  return remarks.empty() ? record->path.str()
                         : fmt::format("{} ({})", record->path, Join(remarks, ", "));
}

std::string DescribeAttachment(const VolumeState& state) {
  if (state.attach == Phase::kAbsent) return "no";
  return state.attach == Phase::kDone ? "yes" : "uncertain";
}

}  // namespace

Result<std::vector<VolumeStatus>> GatherVolumes(Invocation& invocation) {
  std::vector<VolumeStatus> volumes = CSI_TRY(ListVolumes(invocation.engine().parts()));
  if (const auto driver = invocation.arguments().Find(kDriver)) {
    std::erase_if(volumes, [name = FullDriverName(*driver)](const VolumeStatus& status) {
      return !DriverOf(status).empty() && DriverOf(status) != name;
    });
  }
  return volumes;
}

std::string ListDocument(const std::vector<VolumeStatus>& volumes) {
  Json list = Json::array();
  for (const VolumeStatus& status : volumes) list.push_back(VolumeJson(status));
  return Dump({{"volumes", list}});
}

std::string ListTable(const std::vector<VolumeStatus>& volumes) {
  if (volumes.empty()) return "no volume is attached, staged or mounted";
  std::vector<Row> rows = {{"DRIVER", "VOLUME", "STATE", "ATTACHED", "IN USE", "TARGETS"}};
  std::string problems;
  for (const VolumeStatus& status : volumes) {
    const std::string driver = DriverOf(status);
    rows.push_back({driver.empty() ? "?" : driver, status.volume ? status.volume->handle : "?",
                    std::string(NameOf(status.summary)), DescribeAttachment(status.state),
                    status.in_use ? "yes" : "no", "-"});
    for (const TargetStatus& target : status.targets) {
      if (&target != &status.targets.front()) rows.emplace_back(rows.front().size());
      rows.back().back() = DescribeTarget(target);
    }
    if (status.problem.empty()) continue;
    const std::string name =
        status.volume ? DisplayName(*status.volume) : status.state.staging_path.str();
    problems += "\n" + Printable(fmt::format("{}: {}", name, status.problem));
  }
  return FormatTable(std::move(rows)) + problems;
}

std::string InspectDocument(const VolumeStatus& volume, const MountList& mounts) {
  const VolumeState& state = volume.state;
  const Settings settings = state.CurrentSettings() ? *state.CurrentSettings() : Settings();
  const VolumeOptions& options = settings.options;
  Json document = VolumeJson(volume);
  if (!volume.IsPresent()) document["state"] = nullptr;
  document["endpoint"] = OrNull(settings.endpoints.node);
  document["controllerEndpoint"] = OrNull(settings.endpoints.controller);
  document["nodeId"] = state.attachment.record ? Json(state.attachment.record->node_id) : Json();
  document["block"] = options.block.value_or(false);
  document["fsType"] = OrNull(options.fs_type);
  document["accessMode"] = NameOf(options.access_mode.value_or(AccessMode::kReadWriteOnce));
  document["fsGroup"] = OrNull(options.fs_group);
  document["contextKeys"] = KeysOf(options.context);
  document["secrets"] = OrNull(options.secrets_path);
  document["mounts"] = Json::array();
  for (const MountEntry& mount : mounts) {
    document["mounts"].push_back({{"path", mount.mount_point.str()},
                                  {"source", mount.source},
                                  {"fsType", mount.fs_type},
                                  {"readOnly", mount.read_only}});
  }
  return Dump(document);
}

std::string InspectText(const VolumeStatus& volume, const MountList& mounts) {
  const VolumeState& state = volume.state;
  const Settings settings = state.CurrentSettings() ? *state.CurrentSettings() : Settings();
  const VolumeOptions& options = settings.options;
  std::vector<Row> rows;
  const auto add = [&](std::string label, std::string_view value) {
    if (!value.empty()) rows.push_back({std::move(label), std::string(value)});
  };
  add("Volume", volume.volume ? volume.volume->handle : "unknown");
  add("Driver", DriverOf(volume));
  add("Endpoint", settings.endpoints.node);
  add("Controller", settings.endpoints.controller);
  add("State", volume.IsPresent() ? NameOf(volume.summary) : "created");
  add("Problem", volume.problem);
  add("In use", volume.in_use ? "yes" : "no");
  add("Attached", DescribeAttachment(state));
  add("Node id", state.attachment.record ? state.attachment.record->node_id : "");
  add("Type", options.block == true ? "raw block" : options.fs_type.value_or(""));
  add("Access mode", NameOf(options.access_mode.value_or(AccessMode::kReadWriteOnce)));
  add("Group", options.fs_group ? std::to_string(*options.fs_group) : "");
  add("Context keys", Join(KeysOf(options.context), ", "));
  add("Secrets", options.secrets_path.value_or(""));
  add("Staging path", volume.in_use ? state.staging_path.str() : "");
  for (const MountEntry& mount : mounts) {
    add("Mounted", fmt::format("{} ({}{})", mount.source, mount.fs_type,
                               mount.read_only ? ", read-only" : ""));
  }
  for (const TargetStatus& target : volume.targets) add("Target", DescribeTarget(target));
  return FormatTable(std::move(rows));
}

}  // namespace csi_shim::cli
