// A record on the disk: two cells of equal size, an empty line, and the body. A change of progress
// overwrites the older cell, so it needs no room, and a torn write leaves the other one. Where
// even that needs room, as under a snapshot, the file's mode takes the two changes that a teardown
// needs.
#pragma once

#include <string>
#include <vector>

#include "store/record_codec.h"
#include "store/state_root.h"

namespace csi_shim {

// We write no record that holds more, so that we can always read it back.
inline constexpr std::size_t kLargestRecord = std::size_t{8} << 20U;

// Nothing if it is missing.
Result<std::optional<FileContent>> ReadOwnFile(const Disk& disk, const AbsolutePath& file);

// False only for a readable file that has no such JSON string. Searching is far cheaper than
// decoding. Every file may have "".
bool MayHaveString(const Disk& disk, const AbsolutePath& file, std::string_view text);

// With no valid cell the record is uncertain, and not released. So is a phase of another boot, but
// for a confirmed one, which has lapsed.
Record DecodeRecord(std::string_view bytes, std::string_view boot_id);
Progress InBoot(Cell cell, std::string_view boot_id);
// Applies what MarkInMode has written.
void ReadMark(mode_t mode, Record& record);
// The whole file, for `record.file.body` and the progress. Brings `record.file` into line with it.
Result<std::string> EncodeRecord(Record& record, std::string_view boot_id);

template <typename Body>
Stored<Body> DecodeBody(const AbsolutePath& file, std::string_view text) {
  auto body = DecodeJson<Body>(text);
  if (!body) return {.damage = body.error().While(file.str()).message};
  return {.body = std::move(*body)};
}

// For a file that never changes in place, and so is a body alone.
template <typename Body>
Stored<Body> ReadBody(const Disk& disk, const AbsolutePath& file) {
  const auto bytes = ReadOwnFile(disk, file);
  if (!bytes) return {.damage = bytes.error().message};
  return *bytes ? DecodeBody<Body>(file, (*bytes)->bytes) : Stored<Body>();
}

template <typename Body>
RecordOf<Body> ReadRecord(const StateRoot& root, const AbsolutePath& file) {
  const auto bytes = ReadOwnFile(root.disk(), file);
  RecordOf<Body> record;
  if (!bytes || *bytes) {
    static_cast<Record&>(record) = DecodeRecord(bytes ? (*bytes)->bytes : "", root.boot_id());
    record.file.name = file.Name();
    if (bytes) ReadMark((*bytes)->mode, record);
    static_cast<Stored<Body>&>(record) = bytes ? DecodeBody<Body>(file, record.file.body)
                                               : Stored<Body>{.damage = bytes.error().message};
  }
  record.name = file.Name();
  return record;
}

// Writes the whole file by way of `temporary`. `sync_first` is durable before it appears, and the
// caller syncs `directory`.
Result<void> WriteRecord(StateRoot& root, const AbsolutePath& directory, Record& record,
                         const AbsolutePath& temporary,
                         const std::vector<AbsolutePath>& sync_first);

// Puts the progress into the older cell. False, with nothing written, if it has no cell that large.
Result<bool> OverwriteProgress(StateRoot& root, const AbsolutePath& directory, Record& record,
                               bool syncs);

// Says, with no room and in either format, that the record is uncertain, and durably that it is
// released if it is. It can then be written only as a whole.
Result<void> MarkInMode(Disk& disk, const AbsolutePath& directory, Record& record);

}  // namespace csi_shim
