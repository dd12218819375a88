// Secrets as users keep them. No error quotes their content.
#pragma once

#include <string>
#include <string_view>

#include "model/secrets.h"

namespace csi_shim {

// A JSON or YAML map, a Kubernetes Secret, or KEY=VALUE lines.
Result<Secrets> ParseSecrets(std::string_view bytes);

// csi-sanity's file, which has a map for each call, such as NodeStageVolumeSecret. By the method's
// name. Empty if it is any other file, or cannot be read.
Result<std::map<std::string, Secrets>> ReadSecretsByMethod(const std::string& path);

// One of ParseSecrets' files, or a directory with a file per key, whose bytes are taken as they
// are. FILE#NAMESPACE/NAME is one Secret among a manifest's objects.
Result<Secrets> ReadSecrets(const std::string& path);

}  // namespace csi_shim
