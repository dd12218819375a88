#pragma once

#include <string>
#include <string_view>
#include <thread>

#include "base/mutex.h"
#include "base/time.h"

namespace csi_shim::cli {

// Shows on stderr what a slow command is waiting for, and for how long. On a terminal that is one
// line, kept current; elsewhere a log line now and then. Thread-safe.
class Progress {
 public:
  Progress() = default;
  ~Progress() { Clear(); }

  void WaitingFor(std::string_view what);
  // Call it before printing anything else.
  void Clear();

 private:
  void Show(std::stop_token stop);

  Mutex mutex_;
  std::string what_ CSI_GUARDED_BY(mutex_);  // Empty when nothing is awaited.
  TimePoint since_ CSI_GUARDED_BY(mutex_);
  bool is_on_screen_ CSI_GUARDED_BY(mutex_) = false;
  std::jthread shower_;
};

}  // namespace csi_shim::cli
