// Endpoints and paths as users give them, in the one form that records keep.
#pragma once

#include <string>
#include <string_view>

#include "base/path.h"
#include "csi_shim/volume.h"

namespace csi_shim {

// From "unix:///path", "unix:/path" or a plain path. Nothing in it is percent-decoded.
Result<AbsolutePath> SocketOfEndpoint(std::string_view endpoint);

// Each as "unix:///absolute/path", or still empty.
Result<Endpoints> Normalize(Endpoints endpoints);

Result<std::string> NormalizeSecretsPath(const std::string& path);

// With absolute paths for the secrets, and unset in place of empty.
Result<VolumeOptions> Normalize(VolumeOptions options);
Result<TargetOptions> Normalize(TargetOptions options);

// A directory of FlexVolume drivers, which need not exist yet.
Result<AbsolutePath> FlexDirectoryOf(std::string_view text);

}  // namespace csi_shim
