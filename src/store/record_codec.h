// Our own records as JSON. docs/format.md describes them. Unknown keys are ignored.
#pragma once

#include <string>
#include <string_view>

#include "model/disk.h"
#include "model/state.h"

namespace csi_shim {

// We write no record that is larger, so that we can always read it back.
inline constexpr std::size_t kLargestRecord = std::size_t{8} << 20U;

// For the four records of a volume, DesiredMount and PluginVolume.
template <typename Record>
std::string EncodeRecord(const Record& record);

template <typename Record>
Result<Record> DecodeRecord(std::string_view bytes);

template <typename Record>
Stored<Record> ReadRecord(const Disk& disk, const AbsolutePath& file) {
  // Version 0.1.0 wrote whatever context a driver's reply could hold.
  constexpr std::size_t kLargestEverWritten = std::size_t{320} << 20U;
  const auto bytes = disk.Read(file, kLargestEverWritten);
  if (!bytes) return {.damage = bytes.error().message};
  if (!*bytes) return {};
  auto record = DecodeRecord<Record>(**bytes);
  if (!record) return {.damage = record.error().While(file.str()).message};
  return {.record = std::move(*record)};
}

// The content of a symlink. Nothing for a text that is not one of these.
std::string EncodeIdentity(const MountIdentity& identity);
std::optional<MountIdentity> DecodeIdentity(std::string_view text);

// The same for the name of a file, without its suffix.
std::string EncodeFootprint(const Footprint& footprint);
std::optional<Footprint> DecodeFootprint(std::string_view name);

}  // namespace csi_shim
