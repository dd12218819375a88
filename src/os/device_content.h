#pragma once

#include <string>

#include "base/error.h"

namespace csi_shim {

struct DeviceContent {
  enum class Kind { kBlank, kFilesystem, kOther };
  Kind kind = Kind::kOther;
  std::string type;  // Such as "ext4", "crypto_LUKS" or "gpt". Empty when blank.
};

// What libblkid finds on a block device. Blank means that every probe ran and none matched: a read
// that fails, an empty device and signatures that contradict each other are all errors.
Result<DeviceContent> ProbeDeviceContent(const std::string& device);

}  // namespace csi_shim
