#pragma once

#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "reconcile/reconciler.h"

namespace csi_shim {

// Asks drivers how their volumes are, a slice of them at a time. Thread-safe.
class HealthChecks {
 public:
  static constexpr int kSlices = 8;

  // Call it kSlices times a period. Gives the drivers that have volumes left to ask about.
  std::vector<std::string> Tick(const ChangeFeed& feed);

  // Asks about the driver's next slice, one volume after another. It holds no lock and changes no
  // record: it notes the answers, and gives the keys that have news. An error proves nothing.
  std::vector<VolumeKey> AskNextSlice(const ReconcileParts& parts, const std::string& driver,
                                      std::stop_token stop);

 private:
  using Reports = std::vector<std::shared_ptr<const VolumeReport>>;
  struct Round {
    Reports left;
    std::size_t slice = 0;
  };

  Reports TakeSlice(const std::string& driver);
  // Spares the rest of the round an endpoint that reports no health.
  void PassOver(const std::string& driver, const std::string& endpoint);

  Mutex mutex_;
  std::size_t ticks_ CSI_GUARDED_BY(mutex_) = 0;
  std::map<std::string, Round> rounds_ CSI_GUARDED_BY(mutex_);
};

}  // namespace csi_shim
