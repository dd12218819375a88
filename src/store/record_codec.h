// Our own records as JSON. docs/format.md describes them. Unknown keys are ignored.
#pragma once

#include <string>
#include <string_view>

#include "volume/disk.h"
#include "volume/state.h"

namespace csi_shim {

// For Settings, VolumeRecord, AttachmentRecord, TargetRecord and WantedMount.
template <typename Record>
std::string EncodeRecord(const Record& record);

template <typename Record>
Result<Record> DecodeRecord(std::string_view bytes);

template <typename Record>
Stored<Record> ReadRecord(const Disk& disk, const AbsolutePath& file) {
  constexpr std::size_t kLargest = std::size_t{8} << 20U;
  const auto bytes = disk.Read(file, kLargest);
  if (!bytes) return {.damage = bytes.error().message};
  if (!*bytes) return {};
  auto record = DecodeRecord<Record>(**bytes);
  if (!record) return {.damage = record.error().While(file.str()).message};
  return {.record = std::move(*record)};
}

}  // namespace csi_shim
