#include "store/record_codec.h"

#include <array>
#include <limits>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "base/encoding.h"
#include "base/text.h"
#include "model/copies.h"
#include "model/options.h"

namespace csi_shim {
namespace {

using Json = nlohmann::json;

// Each record lists its fields once, for both directions. `field` is a FieldWriter or a
// FieldReader.

void Fields(auto& field, VolumeId& volume) {
  field("driver", volume.driver);
  field("handle", volume.handle);
}

void Fields(auto& field, VolumeOptions& options) {
  for (const VolumeOption& option : kVolumeOptions) {
    std::visit([&](auto member) { field(option.key, options.*member); }, option.member);
  }
}

void Fields(auto& field, Settings& settings) {
  field("volume", settings.volume);
  field("options", settings.options);
  field("endpoint", settings.endpoints.node);
  field("controllerEndpoint", settings.endpoints.controller);
}

// Absent while it has its default.
template <typename T>
void Sparse(auto& field, std::string_view key, T& value) {
  std::optional<T> given = value == T() ? std::nullopt : std::optional(value);
  field(key, given);
  value = given.value_or(T());
}

void Fields(auto& field, CreationRecord& record) {
  Fields(field, record.settings);
  field("name", record.name);
  field("bytes", record.bytes);
  field("topology", record.topology);
  Sparse(field, "parameters", record.parameters);
  Sparse(field, "protected", record.is_protected);
}

void Fields(auto& field, SnapshotRecord& record) {
  SnapshotInfo& snapshot = record.snapshot;
  field("name", snapshot.name);
  field("handle", snapshot.handle);
  field("bytes", snapshot.bytes);
  field("createdAt", snapshot.created_at);
  field("ready", snapshot.is_ready);
  field("parameters", record.parameters);
  field("source", record.source);
  snapshot.driver = record.source.settings.volume.driver;
  snapshot.volume = record.source.settings.volume.handle;
}

void Fields(auto& field, PendingCopy& copy) {
  Fields(field, copy.settings);
  field("bytes", copy.storage.bytes);
  field("parameters", copy.storage.parameters);
  field("topology", copy.storage.topology);
  field("sourceVolume", copy.storage.source_volume);
  field("sourceSnapshot", copy.storage.source_snapshot);
}

void Fields(auto& field, Ownership& ownership) {
  field("owner", ownership.owner);
  field("pinned", ownership.pinned);
}

void Fields(auto& field, BlockDevice& device) {
  field("number", device.number);
  field("sequence", device.sequence);
}

void Fields(auto& field, StagingMount& mount) {
  field("mount", mount.shape);
  field("readOnly", mount.read_only);
  field("device", mount.device);
}

void Fields(auto& field, Footprint& footprint) {
  field("bootId", footprint.boot_id);
  field("device", footprint.device);
  field("filesystem", footprint.filesystem);
  auto raw_file = footprint.is_raw ? std::optional(footprint.part) : std::nullopt;
  field("rawFile", raw_file);
  footprint.is_raw = raw_file.has_value();
  raw_file ? void(footprint.part = *raw_file) : Sparse(field, "part", footprint.part);
  Sparse(field, "instance", footprint.instance.token);
  Sparse(field, "filesId", footprint.instance.files_id);
  Sparse(field, "hasSource", footprint.has_source);
}

void Fields(auto& field, MountIdentity& identity) {
  field("bootId", identity.boot_id);
  field("namespace", identity.seen_from);
  field("filesystem", identity.filesystem);
  field("root", identity.root);
  field("origin", identity.origin);
  field("device", identity.device);
  Sparse(field, "raw", identity.is_raw);
  Sparse(field, "readOnly", identity.read_only);
  Sparse(field, "showsStaging", identity.shows_staging);
}

void Fields(auto& field, Cell& cell) {
  Progress& progress = cell.progress;
  field("bootId", cell.boot_id);
  field("phase", progress.phase);
  Sparse(field, "released", progress.released);
  field("mount", progress.identity);
  Sparse(field, "publishContext", progress.publish_context);
  Sparse(field, "staging", progress.staging_mount);
  field("footprints", progress.footprints);
  Sparse(field, "repeatedPublishes", progress.repeated_publishes);
  field("publishesUnsealed", progress.publishes_unsealed);
  Sparse(field, "driversFiles", progress.drivers_files);
}

void Fields(auto& field, PendingGrowth& growth) { field("bytes", growth.bytes); }

void Fields(auto& field, StageBody& body) {
  Fields(field, body.settings);
  Fields(field, body.ownership);
}

void Fields(auto& field, AttachmentBody& body) {
  Fields(field, body.settings);
  Fields(field, body.ownership);
  field("nodeId", body.node_id);
  field("readOnly", body.read_only);
}

void Fields(auto& field, TargetOptions& options) {
  for (const TargetOption& option : kTargetOptions) {
    // The format is older than that key.
    const std::string_view key = option.key == "targetContext" ? "context" : option.key;
    std::visit([&](auto member) { field(key, options.*member); }, option.member);
  }
}

void Fields(auto& field, TargetBody& body) {
  field("volume", body.volume);
  field("path", body.path);
  field("owner", body.owner);
  Fields(field, body.options);
}

void Fields(auto& field, PodClaim& names) {
  field("pod", names.pod);
  field("claim", names.claim);
}

void Fields(auto& field, DesiredMount& mount) {
  field("volume", mount.request.volume);
  field("path", mount.request.target);
  field("owner", mount.owner);
  field("options", mount.request.options);
  field("endpoint", mount.endpoints.node);
  field("controllerEndpoint", mount.endpoints.controller);
  Fields(field, mount.request.target_options);
  field("onlyInBoot", mount.only_in_boot);
  field("podClaim", mount.pod_claim);
}

void Fields(auto& field, PluginVolume& record) {
  field("options", record.options);
  field("volume", record.volume);
  field("createdAs", record.created_as);
  field("createdAt", record.created_at);
  // A record with neither key is older than both, and keeps what it has always shown.
  std::optional<bool> is_undecided = record.shows_data ? std::nullopt : std::optional(true);
  if constexpr (std::remove_reference_t<decltype(field)>::kReads) is_undecided.reset();
  field("undecided", is_undecided);
  field("showsData", record.shows_data);
  if (!is_undecided && !record.shows_data) record.shows_data = record.created_as.has_value();
}

using Names = std::vector<std::string_view>;

// In the order of their enums. On the disk a step that is undone, or absent, is uncertain.
Names NamesOfValues(StagingShape /*any*/) { return {"nothing", "below", "at"}; }
Names NamesOfValues(Phase /*any*/) {
  return {"uncertain", "unsent", "uncertain", "skipped", "uncertain", "lapsed", "confirmed"};
}

template <typename T>
concept Named = requires(T value) { NamesOfValues(value); };

template <typename T>
concept PlainJson = std::is_constructible_v<Json, T> && !std::is_enum_v<T>;

class FieldWriter {
 public:
  static constexpr bool kReads = false;

  template <typename T>
  static Json Write(T& value) {
    if constexpr (PlainJson<T>) {
      return value;
    } else {
      FieldWriter writer;
      Fields(writer, value);
      return std::move(writer.object_);
    }
  }
  // The name of a directory inside a volume need not be UTF-8.
  static Json Write(AbsolutePath& path) {
    return IsUtf8(path.str()) ? Json(path.str()) : Json{{"base64", Base64(path.str())}};
  }
  static Json Write(AccessMode& mode) { return NameOf(mode); }
  template <Named T>
  static Json Write(T& value) {
    return NamesOfValues(value).at(static_cast<std::size_t>(value));
  }

  template <typename T>
  void operator()(std::string_view key, T& value) {
    object_[key] = Write(value);
  }
  template <typename T>
  void operator()(std::string_view key, std::optional<T>& value) {
    if (value) object_[key] = Write(*value);
  }
  void operator()(std::string_view key, std::vector<Footprint>& list) {
    for (Footprint& item : list) object_[key].push_back(Write(item));
  }

 private:
  Json object_ = Json::object();
};

// Throws on a field that is missing or of the wrong type.
class FieldReader {
 public:
  static constexpr bool kReads = true;

  template <typename T>
  static void Read(const Json& json, T& value) {
    if constexpr (std::is_unsigned_v<T> && !std::is_same_v<T, bool>) {
      // The library would cast -1, 1e99 and true.
      if (!json.is_number_unsigned() || json.get<std::uint64_t>() > std::numeric_limits<T>::max()) {
        throw std::out_of_range("no such number");
      }
    }
    if constexpr (PlainJson<T>) {
      json.get_to(value);
    } else {
      if (!json.is_object()) throw std::invalid_argument("not an object");
      FieldReader reader(json);
      Fields(reader, value);
    }
  }
  static void Read(const Json& json, AbsolutePath& path) {
    path = *AbsolutePath::Parse(json.is_object()
                                    ? DecodeBase64(json.at("base64").get<std::string>()).value()
                                    : json.get<std::string>());
  }
  static void Read(const Json& json, AccessMode& mode) {
    mode = *ParseAccessMode(json.get<std::string>());
  }
  template <Named T>
  static void Read(const Json& json, T& value) {
    const Names names = NamesOfValues(value);
    const auto name = std::ranges::find(names.rbegin(), names.rend(), json.get<std::string>());
    if (name == names.rend()) throw std::invalid_argument("unknown name");
    value = static_cast<T>(names.rend() - name - 1);
  }

  template <typename T>
  void operator()(std::string_view key, T& value) {
    Read(object_.at(key), value);
  }
  template <typename T>
  void operator()(std::string_view key, std::optional<T>& value) {
    if (object_.contains(key)) Read(object_.at(key), value.emplace());
  }
  void operator()(std::string_view key, std::vector<Footprint>& list) {
    for (const Json& item : object_.value(key, Json::array())) Read(item, list.emplace_back());
  }

 private:
  explicit FieldReader(const Json& object) : object_(object) {}

  const Json& object_;
};

}  // namespace

template <typename Value>
std::string EncodeJson(const Value& value) {
  Value fields = value;
  return FieldWriter::Write(fields).dump(-1, ' ', false, Json::error_handler_t::replace);
}

template <typename Value>
Result<Value> DecodeJson(std::string_view bytes) {
  const Json json = Json::parse(bytes, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) return Usage("it is empty, cut short or not JSON");
  try {
    Value value;
    FieldReader::Read(json, value);
    return value;
  } catch (const std::exception&) {
    return Usage("a field is missing or invalid");
  }
}

template std::string EncodeJson(const Cell&);
template Result<Cell> DecodeJson(std::string_view);
template std::string EncodeJson(const PendingGrowth&);
template Result<PendingGrowth> DecodeJson(std::string_view);
template std::string EncodeJson(const AttachmentBody&);
template Result<AttachmentBody> DecodeJson(std::string_view);
template std::string EncodeJson(const StageBody&);
template Result<StageBody> DecodeJson(std::string_view);
template std::string EncodeJson(const TargetBody&);
template Result<TargetBody> DecodeJson(std::string_view);
template std::string EncodeJson(const CreationRecord&);
template Result<CreationRecord> DecodeJson(std::string_view);
template std::string EncodeJson(const DesiredMount&);
template Result<DesiredMount> DecodeJson(std::string_view);
template std::string EncodeJson(const SnapshotRecord&);
template Result<SnapshotRecord> DecodeJson(std::string_view);
template std::string EncodeJson(const PendingCopy&);
template Result<PendingCopy> DecodeJson(std::string_view);
template std::string EncodeJson(const PluginVolume&);
template Result<PluginVolume> DecodeJson(std::string_view);

}  // namespace csi_shim
