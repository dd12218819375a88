#include <nlohmann/json.hpp>

#include "fuzz/properties.h"
#include "fuzz/targets.h"
#include "store/record_codec.h"
#include "store/staging_record.h"

namespace csi_shim::test {
namespace {

// Whether `file` says all that `read` does. It may have other keys, and other spellings of the two
// values that are cleaned on reading.
bool Supports(const nlohmann::json& file, const nlohmann::json& read) {
  if (!read.is_object()) return file.dump() == read.dump();
  if (!file.is_object()) return false;
  for (auto field = read.begin(); field != read.end(); ++field) {
    if (!file.contains(field.key())) return false;
    const bool is_cleaned = field.key() == "path" || field.key() == "accessMode";
    if (!is_cleaned && !Supports(file.at(field.key()), *field)) return false;
  }
  return true;
}

template <typename Record>
void CheckOwnRecord(std::string_view input) {
  const auto record = DecodeRecord<Record>(input);
  if (!record) return RequireDiscreet(record.error());
  const std::string written = EncodeRecord(*record);
  const auto file = nlohmann::json::parse(input);
  auto read = nlohmann::json::parse(written);
  // Reading moves that to the footprints.
  if (file.contains("staging") && file.at("staging").contains("soleDevice"))
    read.erase("targetDevices");
  Require(Supports(file, read), "a record is read as the file has it");
  const auto again = DecodeRecord<Record>(written);
  Require(again && EncodeRecord(*again) == written, "a record survives a round trip");
}

void CheckStagingRecord(std::string_view input) {
  const auto volume = DecodeStagingRecord(input);
  if (!volume) return RequireClear(volume.error());
  const auto key = VolumeKey::Of(*volume);
  const auto directory = AbsolutePath::Parse("/root/" + (key ? key->str() : ""));
  Require(directory && directory->Parent().Parent().str() == "/root",
          "a volume's directory lies inside the root");
  Require(Gives(DecodeStagingRecord(EncodeStagingRecord(*volume)), *volume),
          "vol_data.json survives a round trip");
}

}  // namespace

void CheckRecords(std::string_view input) {
  CheckStagingRecord(input);
  CheckOwnRecord<CreationRecord>(input);
  CheckOwnRecord<PluginVolume>(input);
  CheckOwnRecord<VolumeRecord>(input);
  CheckOwnRecord<AttachmentRecord>(input);
  CheckOwnRecord<TargetRecord>(input);
  CheckOwnRecord<DesiredMount>(input);
}

}  // namespace csi_shim::test
