#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "csi_shim/volume.h"

namespace csi_shim {

// Has no formatter and no conversion, so a value reaches a log or a file only by way of Reveal.
class Secrets {
 public:
  Secrets() = default;
  explicit Secrets(StringMap values) : values_(std::move(values)) {}

  const StringMap& Reveal() const { return values_; }

 private:
  StringMap values_;
};

// Thread-safe.
class SecretsSource {
 public:
  virtual ~SecretsSource() = default;
  // `path` is what the volume's options name for this use, or empty.
  virtual Result<Secrets> Read(const VolumeId& volume, SecretsUse use, std::string_view path) = 0;
  // Those of a target whose options name no path. Unset if it has none of its own.
  virtual Result<std::optional<Secrets>> ReadForTarget(const VolumeId& /*volume*/,
                                                       const std::string& /*target*/) {
    return std::nullopt;
  }
};

}  // namespace csi_shim
