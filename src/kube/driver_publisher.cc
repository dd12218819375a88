#include "kube/driver_publisher.h"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "kube/wire.h"

namespace csi_shim::kube {
namespace {

constexpr const char* kNodeIdAnnotation = "csi.volume.kubernetes.io/nodeid";

// Letters and digits, with any of `inner` between them.
bool IsLabelWord(std::string_view word, std::size_t longest, std::string_view inner) {
  const auto is_alphanumeric = [](unsigned char letter) { return std::isalnum(letter) != 0; };
  return !word.empty() && word.size() <= longest && is_alphanumeric(word.front()) &&
         is_alphanumeric(word.back()) && std::ranges::all_of(word, [&](char letter) {
           return is_alphanumeric(letter) || inner.find(letter) != std::string_view::npos;
         });
}

bool IsLabel(std::string_view key, std::string_view value) {
  const std::size_t slash = key.find('/');
  const std::string_view prefix = key.substr(0, slash);
  const bool has_good_prefix = slash == std::string_view::npos ||
                               (IsLabelWord(prefix, 253, "-.") && ToLower(prefix) == prefix);
  return has_good_prefix && IsLabelWord(key.substr(slash + 1), 63, "-_.") &&
         (value.empty() || IsLabelWord(value, 63, "-_."));
}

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

// Leaves in `drivers` what the Node contradicts.
Result<void> PublishTogether(const OwnNode& node, RegisteredDrivers& drivers, const Call& call) {
  return RepeatOnConflict([&]() -> Result<void> {
    const Json read = CSI_TRY(node.Read(call));
    CSI_TRY(UpdateNode(node, read, drivers, call));
    return UpdateCsiNode(node, read, drivers, call);
  });
}

// The server does not say whose label or id it has rejected.
Result<void> PublishOneByOne(const OwnNode& node, RegisteredDrivers& drivers, const Call& call) {
  RegisteredDrivers none;
  for (const auto& entry : drivers) none.emplace(entry.first, Retry("left as it is"));
  CSI_TRY(PublishTogether(node, none, call));
  for (auto& [name, info] : drivers) {
    RegisteredDrivers one = none;
    one.at(name) = info;
    const Result<void> published = PublishTogether(node, one, call);
    info = published ? one.at(name) : published.error();
  }
  return {};
}

}  // namespace

Result<void> CheckTopologyLabels(const StringMap& topology) {
  for (const auto& [key, value] : topology) {
    if (!IsLabel(key, value))
      return Refused("its topology gives {} as {}, which is no valid label of a Node", Quoted(key),
                     Quoted(value));
  }
  return {};
}

Result<void> PublishDrivers(const OwnNode& node, const RegisteredDrivers& drivers,
                            const Call& call) {
  RegisteredDrivers checked = drivers;
  const Result<void> published = PublishTogether(node, checked, call);
  const bool is_rejected = FailedWith(published, kInvalid) || FailedWith(published, kForbidden);
  CSI_TRY(is_rejected ? PublishOneByOne(node, checked, call) : published);
  for (const auto& [name, info] : checked) {
    if (!info) return info.error().While("the driver " + name).As(ErrorCode::kRefused);
  }
  return {};
}

}  // namespace csi_shim::kube
