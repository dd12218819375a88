#pragma once

#include <mutex>
#include <string>
#include <string_view>
#include <thread>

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

  std::mutex mutex_;
  std::string what_;           // Guarded by mutex_. Empty when nothing is awaited.
  TimePoint since_;            // Guarded by mutex_.
  bool is_on_screen_ = false;  // Guarded by mutex_.
  std::jthread shower_;
};

}  // namespace csi_shim::cli
