#pragma once

#include <condition_variable>
#include <functional>
#include <string>
#include <thread>

#include "base/error.h"
#include "base/mutex.h"
#include "base/time.h"

namespace csi_shim::kube {

// One job on a thread of its own. It runs at the start, when triggered, a period after its last
// run, and with backoff after a failure. Triggers that come during a run become one more run. A
// failure is logged when its reason changes. Thread-safe.
class Routine {
 public:
  using Job = std::function<Result<void>(const Call&)>;

  // `action` ("renewing the Lease") starts its log lines.
  Routine(std::string action, Duration period, Job job)
      : action_(std::move(action)), period_(period), job_(std::move(job)) {}

  void Start();
  void Trigger();
  // Cancels the job and waits for it. One thread alone starts and stops.
  void Stop() { thread_ = {}; }
  // Why its last run failed, if that may pass by itself, as the server's errors do. Else empty.
  std::string problem() const;

 private:
  void Run(std::stop_token stop);

  const std::string action_;
  const Duration period_;
  const Job job_;

  mutable Mutex mutex_;
  std::condition_variable_any wake_;
  bool triggered_ CSI_GUARDED_BY(mutex_) = false;
  std::string problem_ CSI_GUARDED_BY(mutex_);
  std::jthread thread_;
};

}  // namespace csi_shim::kube
