#include "kube/driver_publisher.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "kube/wire.h"

namespace csi_shim::kube {
namespace {

constexpr const char* kNodeIdAnnotation = "csi.volume.kubernetes.io/nodeid";

// Adds each driver's topology to `labels`, or makes the driver an error.
void MergeTopology(RegisteredDrivers& drivers, StringMap& labels) {
  for (auto& [name, info] : drivers) {
    if (!info) continue;
    const StringMap topology = info->topology;
    for (const auto& [key, value] : topology) {
      const auto label = labels.find(key);
      if (label == labels.end() || label->second == value) continue;
      info = Refused("it gives {} as {}, and the Node's label says {}", Quoted(key), Quoted(value),
                     Quoted(label->second))
                 .WithHint("correct the driver or remove the label");
    }
    if (info) labels.insert(topology.begin(), topology.end());
  }
}

Result<void> UpdateNode(const OwnNode& own, const Json& node, RegisteredDrivers& drivers,
                        const Call& call) {
  const StringMap old_labels = MapAt(node, "metadata.labels");
  StringMap labels = old_labels;
  MergeTopology(drivers, labels);
  const Json old_ids = ParseOrNull(MapAt(node, "metadata.annotations")[kNodeIdAnnotation]);
  Json ids;
  for (const auto& [name, info] : drivers) {
    if (info) ids[name] = info->id;
    if (!info && old_ids.contains(name)) ids[name] = old_ids[name];
  }
  if (ids == old_ids && labels == old_labels) return {};
  Json patch;
  patch["metadata"]["labels"] = labels;
  patch["metadata"]["annotations"][kNodeIdAnnotation] = ids.empty() ? Json() : Json(Serialize(ids));
  CSI_TRY(own.Patch(node, patch, call));
  return {};
}

// In the form in which the server gives it back.
Json EntryFor(const std::string& name, const NodeInfo& info) {
  Json entry = {{"name", name}, {"nodeID", info.id}, {"topologyKeys", nullptr}};
  for (const auto& [key, value] : info.topology) entry["topologyKeys"].push_back(key);
  if (info.max_volumes > 0) {
    entry["allocatable"]["count"] = std::min<std::int64_t>(info.max_volumes, INT32_MAX);
  }
  return entry;
}

bool IsSameEntry(const Json& a, const Json& b) {
  return TextAt(a, "nodeID") == TextAt(b, "nodeID") &&
         TextsAt(a, "topologyKeys") == TextsAt(b, "topologyKeys") &&
         At(a, "allocatable.count") == At(b, "allocatable.count");
}

Result<Json> ReadOrCreateCsiNode(const OwnNode& own, const Json& node, const Call& call) {
  const std::string path = PathOf(kStorageApi, "csinodes", own.name());
  auto stored = own.api().Get(path, call);
  if (!stored && !FailedWith(stored, kNotFound)) return stored;
  if (stored) {
    const Json& owners = ListAt(*stored, "metadata.ownerReferences");
    if (owners.empty() || TextAt(owners[0], "uid") == TextAt(node, "metadata.uid")) return stored;
    // It belongs to an earlier Node of this name, and the garbage collector is about to take it.
    Json options;
    options["preconditions"]["uid"] = TextAt(*stored, "metadata.uid");
    CSI_TRY(own.api().Delete(path, options, call));
  }
  Json fresh = {{"apiVersion", "storage.k8s.io/v1"}, {"kind", "CSINode"}};
  fresh["metadata"] = {{"name", own.name()}, {"ownerReferences", OwnedBy(node)}};
  fresh["spec"]["drivers"] = Json::array();
  return own.api().Create(PathOf(kStorageApi, "csinodes"), fresh, call);
}

Result<void> UpdateCsiNode(const OwnNode& own, const Json& node, const RegisteredDrivers& drivers,
                           const Call& call) {
  Json stored = CSI_TRY(ReadOrCreateCsiNode(own, node, call));
  const auto write = [&](const Json& entries) -> Result<void> {
    if (entries == ListAt(stored, "spec.drivers")) return {};
    stored["spec"]["drivers"] = entries;
    stored = CSI_TRY(own.api().Replace(PathOf(kStorageApi, "csinodes", own.name()), stored, call));
    return {};
  };
  // An entry is immutable, so one that has changed goes in one write and returns in the next.
  Json entries = Json::array();
  RegisteredDrivers missing = drivers;
  for (const Json& entry : ListAt(stored, "spec.drivers")) {
    const auto driver = drivers.find(TextAt(entry, "name"));
    if (driver == drivers.end()) continue;
    const auto& [name, info] = *driver;
    if (info && !IsSameEntry(entry, EntryFor(name, *info))) continue;
    entries.push_back(entry);
    missing.erase(name);
  }
  CSI_TRY(write(entries));
  for (const auto& [name, info] : missing) {
    if (info) entries.push_back(EntryFor(name, *info));
  }
  return write(entries);
}

}  // namespace

Result<void> PublishDrivers(const OwnNode& node, const RegisteredDrivers& drivers,
                            const Call& call) {
  return RepeatOnConflict([&]() -> Result<void> {
    const Json read = CSI_TRY(node.Read(call));
    RegisteredDrivers checked = drivers;
    CSI_TRY(UpdateNode(node, read, checked, call));
    CSI_TRY(UpdateCsiNode(node, read, checked, call));
    for (const auto& [name, info] : checked) {
      if (!info) return info.error().While("the driver " + name);
    }
    return {};
  });
}

}  // namespace csi_shim::kube
