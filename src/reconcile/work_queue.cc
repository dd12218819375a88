#include "reconcile/work_queue.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <system_error>
#include <thread>

#include "base/log.h"
#include "base/mutex.h"

namespace csi_shim {

// One dispatcher keeps the timer and hands due keys to workers.
class WorkQueue::Pool : public std::enable_shared_from_this<Pool> {
 public:
  Pool(Handler handler, const WorkQueueOptions& options)
      : handler_(std::move(handler)),
        idle_time_(options.worker_idle_time),
        scheduler_(options.scheduling) {}

  void Start() { dispatcher_ = std::thread(&Pool::Dispatch, this); }

  void Change(const std::function<void(Scheduler&)>& change) {
    const MutexLock lock(mutex_);
    const auto due_before = scheduler_.NextDue();
    change(scheduler_);
    if (scheduler_.NextDue() != due_before) changed_.notify_all();
  }

  std::optional<TimePoint> NextAttempt(const std::string& key) const {
    const MutexLock lock(mutex_);
    return scheduler_.NextAttempt(key);
  }

  QueueDepth Depth() const {
    const MutexLock lock(mutex_);
    return {scheduler_.waiting(), scheduler_.running(), workers_.size()};
  }

  bool Stop(TimePoint deadline) {
    std::call_once(stopped_, [&] {
      stop_.request_stop();
      MutexLock lock(mutex_);
      changed_.notify_all();
      key_handed_.notify_all();
      lock.unlock();
      dispatcher_.join();

      lock.lock();
      // Idle workers leave at once, and a deadline that has passed is no reason to abandon them.
      changed_.wait(lock, [&]() CSI_REQUIRES(mutex_) { return idle_ == 0; });
      changed_.wait_until(lock, deadline, [&]() CSI_REQUIRES(mutex_) { return workers_.empty(); });
      for (std::thread& stuck : workers_) stuck.detach();
      JoinRetired();
    });
    return Depth().workers == 0;
  }

 private:
  using Threads = std::list<std::thread>;

  void Dispatch() {
    MutexLock lock(mutex_);
    while (!stop_.stop_requested()) {
      const TimePoint now = std::chrono::steady_clock::now();
      while (auto key = scheduler_.Take(now)) {
        handed_.push_back(*std::move(key));
        key_handed_.notify_one();
      }
      TimePoint next = scheduler_.NextDue().value_or(TimePoint::max());
      if (!HireWorkers()) next = std::min(next, now + std::chrono::seconds(1));
      if (retired_.empty()) {
        changed_.wait_until(lock, next);
      } else {
        JoinRetired();
      }
    }
  }

  bool HireWorkers() CSI_REQUIRES(mutex_) {
    for (; idle_ < handed_.size(); ++idle_) {
      const auto worker = workers_.emplace(workers_.end());
      try {
        *worker = std::thread(&Pool::Work, shared_from_this(), worker);
      } catch (const std::system_error& error) {
        workers_.erase(worker);
        Log(LogLevel::kDebug, "starting a worker: {}", error.what());
        return false;
      }
    }
    return true;
  }

  void Work(Threads::iterator self) {
    MutexLock lock(mutex_);
    const auto is_needed = [&]() CSI_REQUIRES(mutex_) {
      return !handed_.empty() || stop_.stop_requested();
    };
    while (key_handed_.wait_for(lock, idle_time_, is_needed) && !stop_.stop_requested()) {
      const std::string key = std::move(handed_.front());
      handed_.pop_front();
      --idle_;
      lock.unlock();
      const RunOutcome outcome = handler_(key, stop_.get_token());
      lock.lock();
      ++idle_;
      scheduler_.Finish(key, outcome, std::chrono::steady_clock::now());
      if (scheduler_.NextDue()) changed_.notify_all();
    }
    --idle_;
    retired_.splice(retired_.end(), workers_, self);
    changed_.notify_all();
  }

  void JoinRetired() CSI_REQUIRES(mutex_) {
    Threads retired = std::exchange(retired_, {});
    mutex_.unlock();
    for (std::thread& worker : retired) worker.join();
    mutex_.lock();
  }

  const Handler handler_;
  const Duration idle_time_;
  std::stop_source stop_;
  std::once_flag stopped_;
  std::thread dispatcher_;

  mutable Mutex mutex_;
  std::condition_variable_any changed_;
  std::condition_variable_any key_handed_;
  Scheduler scheduler_ CSI_GUARDED_BY(mutex_);
  std::deque<std::string> handed_ CSI_GUARDED_BY(mutex_);  // Taken, and waiting for a worker.
  Threads workers_ CSI_GUARDED_BY(mutex_);
  Threads retired_ CSI_GUARDED_BY(mutex_);
  std::size_t idle_ CSI_GUARDED_BY(mutex_) = 0;
};

WorkQueue::WorkQueue(Handler handler, const WorkQueueOptions& options)
    : pool_(std::make_shared<Pool>(std::move(handler), options)) {
  pool_->Start();
}

WorkQueue::~WorkQueue() { Stop(TimePoint::max()); }

void WorkQueue::Mark(const std::string& key, const std::string& group, OnBackoff on_backoff,
                     std::optional<TimePoint> not_before) {
  const TimePoint now = std::chrono::steady_clock::now();
  const TimePoint at = std::max(now, not_before.value_or(now));
  pool_->Change([&](Scheduler& scheduler) { scheduler.Mark(key, group, at, on_backoff); });
}

void WorkQueue::WakeGroup(const std::string& group) {
  pool_->Change([&](Scheduler& scheduler) { scheduler.WakeGroup(group); });
}

std::optional<TimePoint> WorkQueue::NextAttempt(const std::string& key) const {
  return pool_->NextAttempt(key);
}

QueueDepth WorkQueue::Depth() const { return pool_->Depth(); }

bool WorkQueue::Stop(TimePoint deadline) { return pool_->Stop(deadline); }

}  // namespace csi_shim
