// What the lists of faults are built from.
#pragma once

#include "conformance/driver/exchange.h"

namespace csi_shim::test {

// Wrong answers, and wrong deeds.
std::vector<Quirk> FaultsOfProtocol();
std::vector<Quirk> FaultsOfEffect();
std::vector<Quirk> FaultsOfController();
std::vector<Quirk> FaultsOfSnapshots();
std::vector<Quirk> FaultsOfEndurance();

grpc::Status ServesThroughFuse(Exchange& call);

// Waits until `condition` holds or the caller hangs up, and says which.
bool AwaitUnlessCancelled(const Exchange& call, const std::function<bool()>& condition);

}  // namespace csi_shim::test
