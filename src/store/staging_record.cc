#include "store/staging_record.h"

#include "base/document.h"
#include "base/text.h"

namespace csi_shim {
namespace {

Result<std::string> RequiredText(const DocumentNode& document, std::string_view key) {
  const DocumentNode* value = document.Find(key);
  if (value == nullptr) return Usage("it has no {}", key);
  if (!value->quoted) return Usage("line {}: {} is not a string", value->line, key);
  return value->text;
}

}  // namespace

std::string EncodeStagingRecord(const VolumeId& volume) {
  return fmt::format("{{\"driverName\":\"{}\",\"volumeHandle\":\"{}\"}}\n",
                     JsonEscaped(volume.driver), JsonEscaped(volume.handle));
}

std::string EncodePodRecord(const VolumeId& volume, std::string_view name, bool is_inline) {
  return fmt::format(
      R"({{"driverName":"{}","specVolID":"{}","volumeHandle":"{}","volumeLifecycleMode":"{}"}}{})",
      JsonEscaped(volume.driver), JsonEscaped(name), JsonEscaped(volume.handle),
      is_inline ? "Ephemeral" : "Persistent", '\n');
}

Result<VolumeId> DecodeStagingRecord(std::string_view bytes) {
  const DocumentNode document = CSI_TRY(ParseJson(bytes));
  VolumeId volume;
  volume.driver = CSI_TRY(RequiredText(document, "driverName"));
  volume.handle = CSI_TRY(RequiredText(document, "volumeHandle"));
  CSI_TRY(VolumeKey::Of(volume));
  return volume;
}

Stored<VolumeId> ReadStagingRecord(const Disk& disk, const AbsolutePath& file) {
  constexpr std::size_t kLargest = 65536;
  const auto bytes = disk.Read(file, kLargest);
  if (!bytes) return {.damage = bytes.error().message};
  if (!*bytes) return {};
  auto volume = DecodeStagingRecord(**bytes);
  if (!volume) return {.damage = volume.error().While(file.str()).message};
  return {.body = std::move(*volume)};
}

}  // namespace csi_shim
