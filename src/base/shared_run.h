#pragma once

#include <condition_variable>
#include <memory>
#include <optional>
#include <utility>

#include "base/mutex.h"

namespace csi_shim {

// Work that many threads ask for at once, and that must begin after each has asked. Those who ask
// while one run is under way share the next. Thread-safe.
template <typename T>
class SharedRun {
 public:
  T Join(const auto& work) {
    MutexLock lock(mutex_);
    if (!next_) next_ = std::make_shared<std::optional<T>>();
    const auto outcome = next_;
    ended_.wait(lock, [&]() CSI_REQUIRES(mutex_) { return outcome->has_value() || !is_running_; });
    if (outcome->has_value()) return **outcome;
    next_.reset();
    is_running_ = true;
    lock.unlock();
    T result = work();
    lock.lock();
    *outcome = result;
    is_running_ = false;
    lock.unlock();
    ended_.notify_all();
    return result;
  }

 private:
  Mutex mutex_;
  std::condition_variable_any ended_;
  bool is_running_ CSI_GUARDED_BY(mutex_) = false;
  std::shared_ptr<std::optional<T>> next_ CSI_GUARDED_BY(mutex_);
};

}  // namespace csi_shim
