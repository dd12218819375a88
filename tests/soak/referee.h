#pragma once

#include <map>
#include <mutex>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "base/time.h"
#include "fakes/driver_script.h"

namespace csi_shim::test {

// Stands in a driver for every call that changes a volume. It keeps its own account of each volume,
// notes every call that breaks the specification's order, and lets some calls time out.
// Thread-safe.
class Referee {
 public:
  // `timeout` is the caller's. One call in `calls_per_timeout` gets no answer.
  Referee(std::uint64_t seed, Duration timeout, int calls_per_timeout)
      : random_(seed), timeout_(timeout), calls_per_timeout_(calls_per_timeout) {}

  Reply Answer(const Turn& turn);
  // Drops the accounts that say nothing, so that counting stays quick.
  void ForgetReleased();

  std::vector<std::string> violations() const;
  std::size_t timeouts() const;
  std::size_t published() const;
  // The volumes that are attached, staged or published.
  std::size_t held() const;

 private:
  struct Volume {
    bool attached = false;
    bool staged = false;
    std::set<std::string> targets;
    bool busy = false;
    bool overlapped = false;

    bool IsHeld() const { return attached || staged || !targets.empty(); }
  };

  void Account(const DriverCall& call);

  mutable std::mutex mutex_;  // Guards all below.
  std::mt19937_64 random_;
  Duration timeout_;
  int calls_per_timeout_;
  std::map<std::string, Volume> volumes_;
  std::vector<std::string> violations_;
  std::size_t timeouts_ = 0;
};

}  // namespace csi_shim::test
