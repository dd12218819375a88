// The files of model/copies.h: one for each driver and name.
#pragma once

#include <vector>

#include "model/copies.h"
#include "store/state_root.h"

namespace csi_shim {

// Changing one needs its lock, and is durable when it returns.
template <typename Record>
class CopyRecords {
 public:
  explicit CopyRecords(StateRoot& root) : root_(root) {}

  Result<std::unique_ptr<FileLock>> Lock(const std::string& driver, std::string_view name,
                                         const Call& call) const;

  // An error if it is damaged.
  Result<std::optional<Record>> Read(const std::string& driver, std::string_view name) const;
  // Those that are damaged are left out, with a warning.
  Result<std::vector<Record>> ReadAll() const;

  Result<void> Save(const std::string& driver, std::string_view name, const Record& record) const;
  Result<void> Remove(const std::string& driver, std::string_view name) const;

 private:
  AbsolutePath Directory() const;
  AbsolutePath FileOf(const std::string& driver, std::string_view name) const;

  StateRoot& root_;
};

using SnapshotRecords = CopyRecords<SnapshotRecord>;
using PendingCopies = CopyRecords<PendingCopy>;

}  // namespace csi_shim
