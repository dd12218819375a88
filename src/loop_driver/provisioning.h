// Creating, copying, growing and deleting volumes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "csi_shim/volume.h"
#include "loop_driver/access.h"
#include "loop_driver/presence.h"
#include "loop_driver/volume_store.h"

namespace csi_shim::loop {

// Starts the parameters that Kubernetes adds by itself.
inline constexpr std::string_view kKubernetesPrefix = "csi.storage.k8s.io/";

// Zero means that the caller does not say.
struct SizeRange {
  std::int64_t required = 0;
  std::int64_t limit = 0;
};

// A request for a volume, with every choice made.
struct Order {
  std::string name;
  SizeRange range;
  Backing backing = Backing::kLoop;
  bool needs_that_backing = false;  // Otherwise it is only the default.
  std::optional<bool> needs_thin;
  Description description;  // It names the source of a copy.
};

Result<Order> MakeOrder(const std::string& name, SizeRange range, const std::vector<Access>& uses,
                        const StringMap& parameters);

struct Parameters {
  std::optional<Backing> backing;
  std::optional<bool> is_thin;
};

// kUsage for a parameter that we do not know.
Result<Parameters> ReadParameters(const StringMap& parameters);

// The rest need the volume's lock. The first two give its size.
Result<std::int64_t> Provision(const VolumeStore& store, const MountTable& mounts,
                               const Order& order, const Call& call);
Result<std::int64_t> Expand(const Presence& presence, SizeRange range);
// Needs the snapshot's lock, and takes the volume's. A repeat copies nothing.
Result<Volume> TakeSnapshot(const VolumeStore& store, const MountTable& mounts,
                            const std::string& name, const std::string& volume, const Call& call);

// kRefused while the volume is attached, mounted in any namespace, or has a mount inside it.
Result<void> CheckDeletable(const Presence& presence);

}  // namespace csi_shim::loop
