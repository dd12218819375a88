// A directory tree and the bind mounts inside it as JSON, which unlike git keeps modes and empty
// directories.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "base/path.h"

namespace csi_shim::test {

// Unmounts all below `top`, then gives {"files", "mounts", "device"}. Sockets are left out.
nlohmann::json TakeImage(const AbsolutePath& top);

void RestoreFiles(const nlohmann::json& image, const AbsolutePath& top);
void RestoreMounts(const nlohmann::json& image, const AbsolutePath& top);

}  // namespace csi_shim::test
