#include "store/copy_records.h"

#include "base/encoding.h"
#include "base/log.h"
#include "os/atomic_file.h"
#include "store/record_file.h"

namespace csi_shim {

template <typename Record>
AbsolutePath CopyRecords<Record>::Directory() const {
  return std::is_same_v<Record, SnapshotRecord> ? root_.layout().Snapshots()
                                                : root_.layout().PendingCopies();
}

template <typename Record>
AbsolutePath CopyRecords<Record>::FileOf(const std::string& driver, std::string_view name) const {
  return Directory() / Sha256Hex(fmt::format("{}^{}", driver, name));
}

template <typename Record>
Result<std::unique_ptr<FileLock>> CopyRecords<Record>::Lock(const std::string& driver,
                                                            std::string_view name,
                                                            const Call& call) const {
  CSI_TRY(root_.CheckFormat());
  return root_.Lock(FileOf(driver, name).RelativeTo(root_.layout().Own()), call);
}

template <typename Record>
Result<std::optional<Record>> CopyRecords<Record>::Read(const std::string& driver,
                                                        std::string_view name) const {
  const Stored<Record> stored = ReadBody<Record>(root_.disk(), FileOf(driver, name));
  if (stored.damage.empty()) return stored.body;
  return Refused("its record is unreadable: {}", stored.damage)
      .WithHint("restore that file, or remove it and repeat the command that wrote it");
}

template <typename Record>
Result<std::vector<Record>> CopyRecords<Record>::ReadAll() const {
  std::vector<Record> records;
  for (const std::string& name : CSI_TRY(root_.disk().List(Directory()))) {
    if (name.find('.') != std::string::npos) continue;  // A temporary file.
    Stored<Record> stored = ReadBody<Record>(root_.disk(), Directory() / name);
    if (stored.body) records.push_back(*std::move(stored.body));
    if (!stored.damage.empty()) Log(LogLevel::kWarning, "{}", stored.damage);
  }
  return records;
}

template <typename Record>
Result<void> CopyRecords<Record>::Save(const std::string& driver, std::string_view name,
                                       const Record& record) const {
  const AbsolutePath file = FileOf(driver, name);
  Result<void> saved = root_.MakeDirectory(Directory());
  // An earlier release would overlook the record.
  if (saved) saved = root_.RaiseFormat(TemporaryBeside(file));
  if (saved)
    saved =
        WriteDurably(root_.disk(), file, TemporaryBeside(file), EncodeJson(record) + "\n", 0600);
  return saved ? saved : CannotRecord(saved.error());
}

template <typename Record>
Result<void> CopyRecords<Record>::Remove(const std::string& driver, std::string_view name) const {
  CSI_TRY(root_.disk().Unlink(TemporaryBeside(FileOf(driver, name))));
  CSI_TRY(root_.disk().Unlink(FileOf(driver, name)));
  return SyncIfPresent(root_.disk(), {Directory()});
}

template class CopyRecords<SnapshotRecord>;
template class CopyRecords<PendingCopy>;

}  // namespace csi_shim
