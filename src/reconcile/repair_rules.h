// What the daemon does about a wanted mount, given what it sees. Values in, values out.
#pragma once

#include <string>
#include <vector>

#include "mounter/inventory.h"
#include "reconcile/desired_state.h"
#include "reconcile/observations.h"

namespace csi_shim {

enum class Verdict {
  kSound,       // Published. Any trouble with it is only reported.
  kMount,       // Mount it, or repair it.
  kHung,        // A hung mount is only reported.
  kNotAllOurs,  // It needs a restage, which would touch what we do not own.
  kWaiting,     // An earlier mount of this volume at this target is yet to be released.
};

// `wishes` are all those of the volume.
Verdict Judge(const VolumeStatus& status, const Observed& observed, const Wish& wish,
              const std::vector<Wish>& wishes);

// Whether every target of the volume is wanted of the daemon, and nobody staged it by name.
bool IsWhollyDeclared(const VolumeState& state, const std::vector<Wish>& wishes);

// The daemon's released targets that no wish speaks of: teardowns that a crash cut short.
std::vector<Wish> UnfinishedTeardowns(const VolumeState& state, const std::vector<Wish>& wishes);

// What is wrong with the volume's mounts and attachment. Empty if nothing is.
std::string DescribeTrouble(const VolumeStatus& status, const Observed& observed);

}  // namespace csi_shim
