// Secrets as users keep them. No error quotes their content.
#pragma once

#include <string>
#include <string_view>

#include "model/secrets.h"

namespace csi_shim {

// A JSON or YAML map, a Kubernetes Secret, or KEY=VALUE lines.
Result<Secrets> ParseSecrets(std::string_view bytes);

// Such a file, or a directory with a file per key, whose bytes are taken as they are.
Result<Secrets> ReadSecrets(const std::string& path);

}  // namespace csi_shim
