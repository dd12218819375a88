#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "base/mutex.h"
#include "reconcile/volume_report.h"

namespace csi_shim {

struct FeedEvent {
  enum class Type {
    kSnapshot,  // A volume as it stands.
    kSynced,    // The snapshot is whole.
    kChanged,
    kRemoved,
    kReset,  // Forget everything: a snapshot follows.
  };

  std::uint64_t revision = 0;
  Type type = Type::kChanged;
  std::shared_ptr<const VolumeReport> volume;  // Null for kSynced and kReset.
};

// Such as "changed".
std::string_view NameOf(FeedEvent::Type type);

// The latest report of each volume, and a bounded history of changes. Readers keep only a revision,
// so a slow one costs no memory and holds up nobody. Each volume has one writer at a time, which
// reports what it has just read; nothing is ever queued again. Thread-safe.
class ChangeFeed {
 public:
  // Revisions continue from `revision`, which should lie beyond any that an earlier feed gave.
  explicit ChangeFeed(std::uint64_t revision, std::size_t history = 8192)
      : revision_(revision), history_limit_(history) {}

  // Neither makes an event unless it changes something.
  void Put(VolumeReport report);
  void Remove(const VolumeKey& key);

  std::shared_ptr<const VolumeReport> Find(const VolumeKey& key) const;
  std::vector<std::shared_ptr<const VolumeReport>> All() const;

  // The events after `revision`, waiting for one until the call ends. With no revision, a snapshot;
  // with one that the history does not reach, kReset and a snapshot. Go on from the last event's.
  std::vector<FeedEvent> After(std::optional<std::uint64_t> revision, const Call& call) const;

 private:
  void Append(FeedEvent::Type type, std::shared_ptr<const VolumeReport> volume)
      CSI_REQUIRES(mutex_);
  void AppendSnapshotTo(std::vector<FeedEvent>& events) const CSI_REQUIRES(mutex_);

  mutable Mutex mutex_;
  mutable std::condition_variable_any changed_;
  std::uint64_t revision_ CSI_GUARDED_BY(mutex_);
  const std::size_t history_limit_;
  std::map<VolumeKey, FeedEvent> latest_ CSI_GUARDED_BY(mutex_);
  std::deque<FeedEvent> history_ CSI_GUARDED_BY(mutex_);
};

}  // namespace csi_shim
