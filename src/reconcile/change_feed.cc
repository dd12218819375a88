#include "reconcile/change_feed.h"

#include <algorithm>
#include <array>

namespace csi_shim {

std::string_view NameOf(FeedEvent::Type type) {
  constexpr std::array<std::string_view, 5> kNames = {"snapshot", "synced", "changed", "removed",
                                                      "reset"};
  return kNames.at(static_cast<std::size_t>(type));
}

void ChangeFeed::Append(FeedEvent::Type type, std::shared_ptr<const VolumeReport> volume) {
  history_.push_back({++revision_, type, std::move(volume)});
  if (history_.size() > history_limit_) history_.pop_front();
  changed_.notify_all();
}

void ChangeFeed::Put(VolumeReport report) {
  const MutexLock lock(mutex_);
  const auto known = latest_.find(report.key);
  if (known != latest_.end() && *known->second.volume == report) return;
  Append(FeedEvent::Type::kChanged, std::make_shared<const VolumeReport>(std::move(report)));
  latest_.insert_or_assign(history_.back().volume->key, history_.back());
}

void ChangeFeed::Remove(const VolumeKey& key) {
  const MutexLock lock(mutex_);
  const auto known = latest_.find(key);
  if (known == latest_.end()) return;
  const VolumeReport& last = *known->second.volume;
  Append(FeedEvent::Type::kRemoved,
         std::make_shared<const VolumeReport>(VolumeReport{.key = key,
                                                           .volume = last.volume,
                                                           .staging_path = last.staging_path,
                                                           .attached = false}));
  latest_.erase(known);
}

std::shared_ptr<const VolumeReport> ChangeFeed::Find(const VolumeKey& key) const {
  const MutexLock lock(mutex_);
  const auto known = latest_.find(key);
  return known == latest_.end() ? nullptr : known->second.volume;
}

std::vector<std::shared_ptr<const VolumeReport>> ChangeFeed::All() const {
  const MutexLock lock(mutex_);
  std::vector<std::shared_ptr<const VolumeReport>> reports;
  reports.reserve(latest_.size());
  for (const auto& [key, event] : latest_) reports.push_back(event.volume);
  return reports;
}

// Each volume has the revision of its last change, so revisions rise through a snapshot too.
void ChangeFeed::AppendSnapshotTo(std::vector<FeedEvent>& events) const {
  const auto start = static_cast<std::ptrdiff_t>(events.size());
  for (const auto& [key, event] : latest_) {
    events.push_back({event.revision, FeedEvent::Type::kSnapshot, event.volume});
  }
  std::ranges::sort(events.begin() + start, events.end(), {}, &FeedEvent::revision);
  events.push_back({revision_, FeedEvent::Type::kSynced});
}

std::vector<FeedEvent> ChangeFeed::After(std::optional<std::uint64_t> revision,
                                         const Call& call) const {
  MutexLock lock(mutex_);
  std::vector<FeedEvent> events;
  if (!revision) {
    AppendSnapshotTo(events);
    return events;
  }
  changed_.wait_until(lock, call.stop, DeadlineOf(call),
                      [&]() CSI_REQUIRES(mutex_) { return revision_ != *revision; });
  if (*revision > revision_ || revision_ - *revision > history_.size()) {
    events.push_back({revision_, FeedEvent::Type::kReset});
    AppendSnapshotTo(events);
    // The reader has seen up to `revision`, and none may come after it that is lower.
    for (FeedEvent& event : events) event.revision = revision_;
    return events;
  }
  constexpr std::size_t kMostAtOnce = 256;
  const std::size_t behind = revision_ - *revision;
  const auto first = history_.end() - static_cast<std::ptrdiff_t>(behind);
  events.assign(first, first + static_cast<std::ptrdiff_t>(std::min(behind, kMostAtOnce)));
  return events;
}

}  // namespace csi_shim
