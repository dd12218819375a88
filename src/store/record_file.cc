#include "store/record_file.h"

#include <bit>

#include "base/encoding.h"
#include "base/text.h"
#include "base/units.h"
#include "os/atomic_file.h"

namespace csi_shim {
namespace {

// Room for an identity and a footprint, and with a usual body still one block of the disk.
constexpr std::size_t kLeastCellBytes = 1024;

// Exact modes, so that no usual chmod -R releases anything.
constexpr mode_t kUncertainMode = 0400;
constexpr mode_t kReleasedMode = 01400;

std::string ChecksumOf(std::string_view text) {
  constexpr std::size_t kHexDigits = 16;
  return Sha256Hex(text).substr(0, kHexDigits);
}

// "<checksum> <sequence> <JSON>". The sequence number's parity says which cell it is in.
std::string CellLine(std::uint64_t sequence, std::string_view json) {
  const std::string checked = fmt::format("{} {}", sequence, json);
  return fmt::format("{} {}", ChecksumOf(checked), checked);
}

std::string Padded(std::string line, std::size_t cell_bytes) {
  line.resize(cell_bytes - 1, ' ');
  return line + '\n';
}

struct ValidCell {
  std::uint64_t sequence;
  std::string_view json;
};

std::optional<ValidCell> ParseCellLine(std::string_view padded) {
  const std::string_view line = Trim(padded);
  const std::string_view checked = line.substr(line.find(' ') + 1);
  const auto sequence = ParseInteger<std::uint64_t>(checked.substr(0, checked.find(' ')));
  if (!sequence || !line.starts_with(ChecksumOf(checked))) return std::nullopt;
  return ValidCell{*sequence, checked.substr(checked.find(' ') + 1)};
}

std::string CellJson(const Record& record, std::string_view boot_id) {
  return EncodeJson(Cell{static_cast<const Progress&>(record), std::string(boot_id)});
}

}  // namespace

Result<std::optional<FileContent>> ReadOwnFile(const Disk& disk, const AbsolutePath& file) {
  // Format 1 once took whatever context a driver's reply could hold.
  constexpr std::size_t kLargestEverWritten = std::size_t{320} << 20U;
  return disk.ReadWithMode(file, kLargestEverWritten);
}

bool MayHaveString(const Disk& disk, const AbsolutePath& file, std::string_view text) {
  // Any other can be spelt in several ways.
  if (ShellQuoted(text) != text) return true;
  const auto content = ReadOwnFile(disk, file);
  return !content || !*content ||
         (*content)->bytes.find(fmt::format("\"{}\"", text)) != std::string::npos;
}

Progress InBoot(Cell cell, std::string_view boot_id) {
  Phase& phase = cell.progress.phase;
  if (cell.boot_id != boot_id) phase = phase >= Phase::kLapsed ? Phase::kLapsed : Phase::kUncertain;
  return std::move(cell.progress);
}

Record DecodeRecord(std::string_view bytes, std::string_view boot_id) {
  Record record;
  record.phase = Phase::kUncertain;
  if (bytes.ends_with('\n')) bytes.remove_suffix(1);
  // Found from the end, since a damaged cell may have lost its own line end.
  const std::size_t gap = bytes.rfind('\n');
  record.file.body = bytes.substr(gap + 1);
  if (gap == std::string_view::npos || gap % (2 * kLeastCellBytes) != 0) return record;
  RecordFile& file = record.file;
  file.cell_bytes = gap / 2;
  auto newer = ParseCellLine(bytes.substr(0, file.cell_bytes));
  const auto second = ParseCellLine(bytes.substr(file.cell_bytes, file.cell_bytes));
  if (!newer || (second && second->sequence > newer->sequence)) newer = second;
  if (!newer) return record;
  file.sequence = newer->sequence;
  if (auto cell = DecodeJson<Cell>(newer->json)) {
    static_cast<Progress&>(record) = InBoot(*std::move(cell), boot_id);
    file.cell = newer->json;
  }
  return record;
}

void ReadMark(mode_t mode, Record& record) {
  if (mode != kUncertainMode && mode != kReleasedMode) return;
  record.phase = Phase::kUncertain;
  record.released |= mode == kReleasedMode;
  record.file.cell_bytes = 0;
}

Result<void> MarkInMode(Disk& disk, const AbsolutePath& directory, Record& record) {
  const AbsolutePath file = directory / record.file.name;
  CSI_TRY(disk.SetMode(file, record.released ? kReleasedMode : kUncertainMode));
  record.file.cell_bytes = 0;
  return record.released ? disk.Sync(file) : Result<void>();
}

Result<std::string> EncodeRecord(Record& record, std::string_view boot_id) {
  RecordFile& file = record.file;
  std::string json = CellJson(record, boot_id);
  if (json.size() + file.body.size() > kLargestRecord) {
    return Failed("the record would be over {}", FormatSize(kLargestRecord));
  }
  // The slack is for the checksum, the sequence number and the progress that is to come.
  file.cell_bytes = std::max(kLeastCellBytes, std::bit_ceil(json.size() + kLeastCellBytes / 2));
  file.name = record.name;
  file.sequence = 1;
  file.cell = std::move(json);
  return fmt::format("{}{}\n{}\n", Padded(CellLine(0, file.cell), file.cell_bytes),
                     Padded(CellLine(1, file.cell), file.cell_bytes), file.body);
}

Result<void> WriteRecord(StateRoot& root, const AbsolutePath& directory, Record& record,
                         const AbsolutePath& temporary,
                         const std::vector<AbsolutePath>& sync_first) {
  Record written = record;
  const std::string bytes = CSI_TRY(EncodeRecord(written, root.boot_id()));
  CSI_TRY(root.RaiseFormat(temporary));
  CSI_TRY(WriteAtomically(root.disk(), directory / record.name, temporary, bytes,
                          {.is_for_overwriting = true}, sync_first));
  record.file = std::move(written.file);
  return {};
}

Result<bool> OverwriteProgress(StateRoot& root, const AbsolutePath& directory, Record& record,
                               bool syncs) {
  RecordFile& file = record.file;
  std::string json = CellJson(record, root.boot_id());
  if (json == file.cell && file.cell_bytes > 0) return true;
  const std::uint64_t sequence = file.sequence + 1;
  const std::string line = CellLine(sequence, json);
  if (line.size() >= file.cell_bytes) return false;
  CSI_TRY(root.disk().Overwrite(directory / record.name, sequence % 2 * file.cell_bytes,
                                Padded(line, file.cell_bytes), syncs));
  file.sequence = sequence;
  file.cell = std::move(json);
  return true;
}

}  // namespace csi_shim
