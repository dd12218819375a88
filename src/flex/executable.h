#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "base/time.h"
#include "flex/installation.h"
#include "flex/reply.h"

namespace csi_shim::flex {

// A driver whose `init` has succeeded. Thread-safe.
class Executable {
 public:
  static Result<std::shared_ptr<Executable>> Init(const Installation& installation,
                                                  const Call& call);

  Executable(Installation installation, Capabilities capabilities)
      : installation_(std::move(installation)), capabilities_(capabilities) {}

  const Installation& installation() const { return installation_; }
  const Capabilities& capabilities() const { return capabilities_; }

  // Runs the command that is the first of `arguments`. Nothing if the driver does not support it,
  // which is remembered. Without a clear reply the error is kRetry, since the driver may have
  // acted. Errors quote the driver in full: cutting a secret in two would hide it from redaction.
  Result<std::optional<Reply>> Run(const std::vector<std::string>& arguments, const Call& call);

 private:
  const Installation installation_;
  const Capabilities capabilities_;

  Mutex mutex_;
  std::set<std::string> unsupported_ CSI_GUARDED_BY(mutex_);
};

}  // namespace csi_shim::flex
