#include <nlohmann/json.hpp>

#include "fuzz/properties.h"
#include "fuzz/targets.h"
#include "store/record_codec.h"
#include "store/record_file.h"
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
  const auto record = DecodeJson<Record>(input);
  if (!record) return RequireDiscreet(record.error());
  const std::string written = EncodeJson(*record);
  const auto file = nlohmann::json::parse(input);
  Require(Supports(file, nlohmann::json::parse(written)), "a record is read as the file has it");
  const auto again = DecodeJson<Record>(written);
  Require(again && EncodeJson(*again) == written, "a record survives a round trip");
}

// As a whole file, and as the text of a cell whose checksum is right.
void CheckRecordFile(std::string_view input) {
  Record record = DecodeRecord(input, "boot");
  Require(!record.file.cell.empty() || record == Progress{Phase::kUncertain},
          "a record with no valid cell is uncertain, and no more");
  if (const auto cell = DecodeJson<Cell>(input)) static_cast<Progress&>(record) = cell->progress;
  const auto bytes = EncodeRecord(record, "boot");
  if (!bytes) return RequireDiscreet(bytes.error());
  const Record again = DecodeRecord(*bytes, "boot");
  Require(again == record && again.file.body == record.file.body,
          "a record's file survives a round trip");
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
  CheckRecordFile(input);
  CheckOwnRecord<CreationRecord>(input);
  CheckOwnRecord<PluginVolume>(input);
  CheckOwnRecord<StageBody>(input);
  CheckOwnRecord<AttachmentBody>(input);
  CheckOwnRecord<TargetBody>(input);
  CheckOwnRecord<DesiredMount>(input);
}

}  // namespace csi_shim::test
