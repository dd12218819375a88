// The rules for a volume's options: what is valid, what is inherited and what conflicts.
#pragma once

#include <string_view>

#include "base/error.h"
#include "csi_shim/volume.h"

namespace csi_shim {

// The CSI or the Kubernetes spelling, or its short form such as RWO, in any case.
Result<AccessMode> ParseAccessMode(std::string_view text);
std::string_view NameOf(AccessMode mode);

// The CSI mode that kubelet would send to such a driver.
AccessMode ToCsiMode(std::optional<AccessMode> mode, bool driver_has_multi_writer);

Result<std::uint32_t> ParseGroupId(std::string_view text);

Result<void> CheckOptions(const VolumeOptions& options);
Result<void> CheckOptions(const TargetOptions& options);

// How far earlier options bind a later request.
enum class Commitment {
  kCreated,   // Only what is in the storage itself: block, filesystem and context.
  kAttached,  // All that was said. What was left unset can still be chosen.
  kStaged,    // Everything, since the driver has acted on the defaults too.
};

// `asked`, with what it omits taken from `earlier`. A conflict is kRefused and names the option.
Result<VolumeOptions> Inherit(const VolumeOptions& earlier, Commitment commitment,
                              const VolumeOptions& asked, bool driver_has_multi_writer);

// Refuses a repeated request for one target that differs from the first.
Result<void> CheckSameTarget(const TargetOptions& earlier, const TargetOptions& asked);

}  // namespace csi_shim
