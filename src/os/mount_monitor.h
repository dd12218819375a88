#pragma once

#include <memory>
#include <stop_token>

#include "base/error.h"

struct libmnt_monitor;

namespace csi_shim {

// Tells that this namespace's mount table has changed, but not how. For one thread.
class MountMonitor {
 public:
  static Result<MountMonitor> Open();

  // Returns once it has since the last call, or on `stop`. However many changes count as one.
  void AwaitChange(std::stop_token stop);

 private:
  explicit MountMonitor(libmnt_monitor* monitor);

  std::shared_ptr<libmnt_monitor> monitor_;
};

}  // namespace csi_shim
