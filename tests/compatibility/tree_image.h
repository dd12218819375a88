// A directory tree and the bind and loop mounts inside it as JSON, which unlike git keeps modes and
// empty directories.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "base/path.h"

namespace csi_shim::test {

// That of the volume "loop". Empty if it has none.
std::string LoopDeviceUnder(const AbsolutePath& top);

// Unmounts all below `top`, then gives {"files", "mounts", "device", "loop"}. Sockets are left out.
nlohmann::json TakeImage(const AbsolutePath& top);

void RestoreFiles(const nlohmann::json& image, const AbsolutePath& top);
void RestoreMounts(const nlohmann::json& image, const AbsolutePath& top);

}  // namespace csi_shim::test
