#pragma once

#include <set>
#include <stop_token>
#include <string>
#include <vector>

#include "reconcile/reconciler.h"

namespace csi_shim {

// Asks drivers how their volumes are, a slice of them at a time. Thread-safe.
class HealthChecks {
 public:
  static constexpr int kSlices = 8;

  // The drivers that have volumes in use.
  static std::set<std::string> Drivers(const ChangeFeed& feed);

  // Asks about the driver's next slice, one volume after another. It holds no lock and changes no
  // record: it notes the answers, and gives the keys that have news. An error proves nothing.
  std::vector<VolumeKey> AskNextSlice(const ReconcileParts& parts, const std::string& driver,
                                      std::stop_token stop);

 private:
  std::size_t TakeTurn(const std::string& driver);

  Mutex mutex_;
  std::map<std::string, std::size_t> turns_ CSI_GUARDED_BY(mutex_);
};

}  // namespace csi_shim
