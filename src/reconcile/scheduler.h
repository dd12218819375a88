#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "base/time.h"
#include "reconcile/backoff.h"

namespace csi_shim {

enum class OnBackoff {
  kRespect,  // Nothing has changed, as in a resync.
  kReset,    // The request has changed, so earlier failures say nothing about it.
};

enum class RunOutcome { kDone, kFailed };

struct SchedulerOptions {
  std::size_t max_running_per_group = 64;
  BackoffPolicy backoff;
  std::uint64_t seed = 0;
};

// Decides which key runs when. A key never runs twice at once, and no mark is lost: a run starts
// after each. It does no I/O, reads no clock and keeps nothing about a key that is done. Each
// operation takes logarithmic time per key that it affects. Not thread-safe.
class Scheduler {
 public:
  explicit Scheduler(const SchedulerOptions& options = {});

  // Asks for a run of `key` at `at`, which is the present or a later time. Marks that no run has
  // taken yet become one, at the earliest of their times. A key keeps its group until it is done.
  void Mark(const std::string& key, const std::string& group, TimePoint at, OnBackoff on_backoff);

  // Starts the key that has been due longest, of those whose group has room.
  std::optional<std::string> Take(TimePoint now);

  // Ends the run that Take started. A key that failed runs again after its backoff.
  void Finish(const std::string& key, RunOutcome outcome, TimePoint now);

  // Resets the backoff of the group's keys. That includes those that are running, since they may be
  // about to fail for the reason that has just gone away.
  void WakeGroup(const std::string& group);

  // When Take will next give a key, unless a call of the above comes first. May be in the past.
  std::optional<TimePoint> NextDue() const;
  // When the key is due. Nothing if it is running or done.
  std::optional<TimePoint> NextAttempt(const std::string& key) const;

  std::size_t running() const { return running_; }
  // Whether due or not.
  std::size_t waiting() const { return keys_.size() - running_; }

 private:
  // A place in a line: the time that a key is due, then the order of arrival.
  using Turn = std::pair<TimePoint, std::uint64_t>;

  struct Key {
    std::string group;
    std::optional<TimePoint> marked_for;
    std::optional<Turn> turn;  // Set while it waits.
    std::uint64_t failures = 0;
    TimePoint backoff_ends = TimePoint::min();
    bool reset_during_run = false;
  };

  struct Group {
    std::map<Turn, std::string> line;
    std::set<std::string> running;
    std::set<std::string> backed_off;
    std::optional<Turn> offered;  // Its entry in offers_.
  };

  void ResetBackoff(const std::string& name, Key& key);
  void PlaceInLine(const std::string& name, Key& key);
  void UpdateOffer(const std::string& group_name);

  std::size_t max_running_per_group_;
  Backoff backoff_;
  std::map<std::string, Key> keys_;
  std::map<std::string, Group> groups_;
  std::map<Turn, std::string> offers_;  // The first turn of each group that has room, and its name.
  std::uint64_t arrivals_ = 0;
  std::size_t running_ = 0;
};

}  // namespace csi_shim
