#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/time.h"
#include "loop_driver/volume.h"
#include "model/disk.h"

namespace csi_shim::loop {

// Letters, digits and "._-", so a name is never a path.
Result<void> CheckVolumeName(std::string_view name);

// The state directory. A volume appears in it and leaves it by one rename. Thread-safe.
class VolumeStore {
 public:
  explicit VolumeStore(AbsolutePath directory) : directory_(std::move(directory)) {}

  // A snapshot is kept as a volume is, under names of its own, and is never attached.
  VolumeStore Snapshots() const;

  // These three write nothing. What is no valid name is no volume.
  Result<std::optional<Volume>> Find(std::string_view name) const;
  Result<Volume> Get(std::string_view name) const;  // NOT_FOUND if there is none.
  Result<std::vector<std::string>> Names() const;   // Sorted.

  // Whether a volume was ever created here, without which there is nothing to lock.
  Result<bool> Exists() const;
  Result<void> Prepare() const;
  // Excludes every other thread and process.
  Result<std::unique_ptr<FileLock>> Lock(std::string_view name, const Call& call) const;

  // These two need the lock. Both finish what a crash left of either.
  // `fill` gives the draft its storage. Without it, that is blank.
  using Fill = std::function<Result<void>(const Volume& draft)>;
  Result<void> Create(std::string_view name, Backing backing, const Description& description,
                      const Fill& fill = nullptr) const;
  Result<void> Delete(std::string_view name) const;

 private:
  AbsolutePath volumes() const { return directory_ / fmt::format("{}s", noun()); }
  AbsolutePath unfinished() const { return directory_ / "unfinished"; }
  std::string_view noun() const { return holds_snapshots_ ? "snapshot" : "volume"; }
  // Among the locks and the drafts, which volumes and snapshots share.
  std::string UniqueName(std::string_view name) const;

  AbsolutePath directory_;
  bool holds_snapshots_ = false;
};

}  // namespace csi_shim::loop
