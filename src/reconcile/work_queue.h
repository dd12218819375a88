#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "base/time.h"
#include "reconcile/scheduler.h"

namespace csi_shim {

struct WorkQueueOptions {
  SchedulerOptions scheduling;
  // How long a worker with nothing to do stays.
  Duration worker_idle_time = std::chrono::seconds(5);
};

struct QueueDepth {
  std::size_t waiting = 0;  // Due, backed off, or marked for later.
  std::size_t running = 0;
  std::size_t workers = 0;
};

// Runs a Scheduler's keys in real time, each on a thread of its own. Only the cap per group limits
// the pool, so one group's stuck keys hold up no other group. Thread-safe, and a handler may call
// all but Stop.
class WorkQueue {
 public:
  // The token is stopped by Stop.
  using Handler = std::function<RunOutcome(const std::string& key, std::stop_token stop)>;

  explicit WorkQueue(Handler handler, const WorkQueueOptions& options = {});
  WorkQueue(const WorkQueue&) = delete;
  WorkQueue& operator=(const WorkQueue&) = delete;
  // Stops, and waits for every handler that Stop has not given up on.
  ~WorkQueue();

  // These three are the Scheduler's.
  void Mark(const std::string& key, const std::string& group, OnBackoff on_backoff,
            std::optional<TimePoint> not_before = std::nullopt);
  void WakeGroup(const std::string& group);
  std::optional<TimePoint> NextAttempt(const std::string& key) const;

  QueueDepth Depth() const;

  // Starts no more runs, cancels those under way and waits for them. False if a handler was still
  // running at `deadline`: it is abandoned, so whatever it uses must last until the process exits.
  bool Stop(TimePoint deadline);

 private:
  class Pool;

  std::shared_ptr<Pool> pool_;  // Shared with its threads, which may outlive the queue.
};

}  // namespace csi_shim
