#pragma once

#include <condition_variable>
#include <optional>

#include "base/error.h"
#include "base/mutex.h"
#include "base/time.h"

namespace csi_shim {

// A value that is slow to get and that many threads want at once. One of them fetches it while the
// others wait, each under its own deadline. A failure is not kept. Thread-safe.
template <typename T>
class SharedFetch {
 public:
  // Fetches again if `is_good` rejects the value that is kept.
  Result<T> Get(const Call& call, const auto& fetch, const auto& is_good) {
    MutexLock lock(mutex_);
    if (!changed_.wait_until(lock, call.stop, DeadlineOf(call),
                             [&]() CSI_REQUIRES(mutex_) { return !fetching_; })) {
      return Retry("the driver has not answered an earlier question");
    }
    if (value_ && is_good(*value_)) return *value_;
    value_.reset();
    fetching_ = true;
    lock.unlock();
    Result<T> fetched = fetch();
    lock.lock();
    fetching_ = false;
    if (fetched) value_ = *fetched;
    changed_.notify_all();
    return fetched;
  }

  Result<T> Get(const Call& call, const auto& fetch) {
    return Get(call, fetch, [](const T&) { return true; });
  }

 private:
  Mutex mutex_;
  std::condition_variable_any changed_;
  bool fetching_ CSI_GUARDED_BY(mutex_) = false;
  std::optional<T> value_ CSI_GUARDED_BY(mutex_);
};

}  // namespace csi_shim
