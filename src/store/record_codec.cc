#include "store/record_codec.h"

#include <array>
#include <limits>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "base/text.h"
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

void Fields(auto& field, CreationRecord& record) {
  Fields(field, record.settings);
  field("name", record.name);
  field("bytes", record.bytes);
  field("topology", record.topology);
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
  field("bootId", mount.boot_id);
  field("device", mount.device);
}

// Absent while it has its default.
template <typename T>
void Sparse(auto& field, std::string_view key, T& value) {
  std::optional<T> given = value == T() ? std::nullopt : std::optional(value);
  field(key, given);
  value = given.value_or(T());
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

// Where 0.2.0 kept the footprint of a stage.
struct StagedDevice {
  Footprint footprint;
};

void Fields(auto& field, StagedDevice& staged) {
  field("bootId", staged.footprint.boot_id);
  field("device", staged.footprint.filesystem);
  Sparse(field, "soleDevice", staged.footprint.device);
}

void Fields(auto& field, VolumeRecord& record) {
  Fields(field, record.settings);
  Fields(field, record.ownership);
  field("staging", record.staging_mount);
  field("targetDevices", record.footprints);
  std::optional<StagedDevice> staged;
  field("staging", staged);
  if (staged && staged->footprint.HasDevice()) record.footprints.push_back(staged->footprint);
}

void Fields(auto& field, AttachmentRecord& record) {
  Fields(field, record.settings);
  Fields(field, record.ownership);
  field("nodeId", record.node_id);
  field("readOnly", record.read_only);
  field("publishContext", record.publish_context);
}

void Fields(auto& field, TargetOptions& options) {
  for (const TargetOption& option : kTargetOptions) {
    // The format is older than that key.
    const std::string_view key = option.key == "targetContext" ? "context" : option.key;
    std::visit([&](auto member) { field(key, options.*member); }, option.member);
  }
}

void Fields(auto& field, TargetRecord& record) {
  field("volume", record.volume);
  field("path", record.path);
  field("owner", record.owner);
  Fields(field, record.options);
  field("republished", record.republished);
  field("publishesUnsealed", record.publishes_unsealed);
  field("driversFiles", record.drivers_files);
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

constexpr std::array<std::string_view, 3> kShapeNames = {"nothing", "below", "at"};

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
  static Json Write(AbsolutePath& path) { return path.str(); }
  static Json Write(AccessMode& mode) { return NameOf(mode); }
  static Json Write(StagingShape& shape) { return kShapeNames.at(static_cast<std::size_t>(shape)); }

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
    path = *AbsolutePath::Parse(json.get<std::string>());
  }
  static void Read(const Json& json, AccessMode& mode) {
    mode = *ParseAccessMode(json.get<std::string>());
  }
  static void Read(const Json& json, StagingShape& shape) {
    const auto* name = std::ranges::find(kShapeNames, json.get<std::string>());
    if (name == kShapeNames.end()) throw std::invalid_argument("unknown shape");
    shape = static_cast<StagingShape>(name - kShapeNames.begin());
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

template <typename Record>
std::string EncodeRecord(const Record& record) {
  Record fields = record;
  return FieldWriter::Write(fields).dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

template <typename Record>
Result<Record> DecodeRecord(std::string_view bytes) {
  const Json json = Json::parse(bytes, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) return Usage("it is empty, cut short or not JSON");
  try {
    Record record;
    FieldReader::Read(json, record);
    return record;
  } catch (const std::exception&) {
    return Usage("a field is missing or invalid");
  }
}

// Not JSON, since a directory's name need not be UTF-8. The root comes last, and may have spaces.
std::string EncodeIdentity(const MountIdentity& identity) {
  const BlockDevice device = identity.device.value_or(BlockDevice());
  return fmt::format("{} {} {} {} {} {} -{}{}{} {}", identity.boot_id, identity.seen_from,
                     identity.filesystem, device.number, device.sequence, identity.origin,
                     identity.is_raw ? "b" : "", identity.read_only ? "r" : "",
                     identity.shows_staging ? "s" : "", identity.root);
}

std::optional<MountIdentity> DecodeIdentity(std::string_view text) {
  const std::size_t slash = text.find(" /");
  const auto fields = Split(text.substr(0, slash), ' ');
  if (slash == std::string_view::npos || fields.size() != 7) return std::nullopt;
  const auto seen_from = ParseInteger<NamespaceId>(fields[1]);
  const auto filesystem = ParseInteger<dev_t>(fields[2]);
  const auto number = ParseInteger<dev_t>(fields[3]);
  const auto sequence = ParseInteger<std::uint64_t>(fields[4]);
  if (!seen_from || !filesystem || !number || !sequence) return std::nullopt;
  const auto has = [&](char flag) { return fields[6].find(flag) != std::string_view::npos; };
  return MountIdentity{
      .boot_id = std::string(fields[0]),
      .seen_from = *seen_from,
      .filesystem = *filesystem,
      .root = AbsolutePath() / text.substr(slash + 2),
      .origin = std::string(fields[5]),
      .device = *number == 0 ? std::nullopt : std::optional(BlockDevice{*number, *sequence}),
      .is_raw = has('b'),
      .read_only = has('r'),
      .shows_staging = has('s')};
}

std::string EncodeFootprint(const Footprint& footprint) {
  const MountIdentity identity = {.boot_id = footprint.boot_id,
                                  .seen_from = footprint.instance.files_id,
                                  .filesystem = footprint.filesystem,
                                  .root = footprint.part,
                                  .origin = "-" + footprint.instance.token,
                                  .device = footprint.device,
                                  .is_raw = footprint.is_raw,
                                  .shows_staging = footprint.has_source};
  return ReplaceAll(EncodeIdentity(identity), "/", "^");
}

std::optional<Footprint> DecodeFootprint(std::string_view name) {
  const auto identity = DecodeIdentity(ReplaceAll(name, "^", "/"));
  if (!identity || identity->origin.empty()) return std::nullopt;
  return Footprint{identity->boot_id,
                   identity->filesystem,
                   identity->root,
                   identity->is_raw,
                   identity->device.value_or(BlockDevice()),
                   {identity->origin.substr(1), identity->seen_from},
                   identity->shows_staging};
}

template std::string EncodeRecord(const CreationRecord&);
template std::string EncodeRecord(const PluginVolume&);
template std::string EncodeRecord(const VolumeRecord&);
template std::string EncodeRecord(const AttachmentRecord&);
template std::string EncodeRecord(const TargetRecord&);
template std::string EncodeRecord(const DesiredMount&);
template Result<DesiredMount> DecodeRecord(std::string_view);
template Result<CreationRecord> DecodeRecord(std::string_view);
template Result<PluginVolume> DecodeRecord(std::string_view);
template Result<VolumeRecord> DecodeRecord(std::string_view);
template Result<AttachmentRecord> DecodeRecord(std::string_view);
template Result<TargetRecord> DecodeRecord(std::string_view);

}  // namespace csi_shim
