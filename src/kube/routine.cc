#include "kube/routine.h"

#include <random>

#include "base/log.h"
#include "reconcile/backoff.h"

namespace csi_shim::kube {

void Routine::Start() {
  thread_ = std::jthread([this](std::stop_token stop) { Run(stop); });
}

void Routine::Trigger() {
  const MutexLock lock(mutex_);
  triggered_ = true;
  wake_.notify_one();
}

std::string Routine::problem() const {
  const MutexLock lock(mutex_);
  return problem_;
}

void Routine::Run(std::stop_token stop) {
  Backoff backoff({.first = Duration(100), .longest = std::chrono::seconds(7)},
                  std::random_device()());
  std::uint64_t failures = 0;
  std::string last_problem;
  while (!stop.stop_requested()) {
    const Result<void> result = job_({.stop = stop});
    if (stop.stop_requested()) return;
    failures = result ? 0 : failures + 1;
    const std::string problem = result ? "" : Describe(result.error());
    if (problem != last_problem) {
      Log(result ? LogLevel::kInfo : LogLevel::kWarning, "{}: {}", action_,
          result ? "it works again" : problem);
      last_problem = problem;
    }
    MutexLock lock(mutex_);
    problem_ = result || result.error().code != ErrorCode::kRetry
                   ? ""
                   : fmt::format("{}: {}", action_, problem);
    wake_.wait_for(lock, stop, result ? period_ : backoff.After(failures),
                   [&]() CSI_REQUIRES(mutex_) { return triggered_; });
    triggered_ = false;
  }
}

}  // namespace csi_shim::kube
