// Endpoints and paths as users give them, in the one form that records keep.
#pragma once

#include <string>
#include <string_view>

#include "base/document.h"
#include "base/path.h"
#include "model/request.h"

namespace csi_shim {

// From "unix:///path", "unix:/path" or a plain path. Nothing in it is percent-decoded.
Result<AbsolutePath> SocketOfEndpoint(std::string_view endpoint);

// Each as "unix:///absolute/path", or still empty.
Result<Endpoints> Normalize(Endpoints endpoints);

Result<std::string> NormalizeSecretsPath(const std::string& path);

// With absolute paths for the secrets, and unset in place of empty.
Result<VolumeOptions> Normalize(VolumeOptions options);
Result<TargetOptions> Normalize(TargetOptions options);
// All three, of a mount.
Result<DesiredMount> Normalize(DesiredMount mount);

// These two are for a value in a file. A stray indented line, or a ">", makes it more than one
// line.
Result<void> CheckIsOneLine(const DocumentNode& value);
// Refuses a path that starts with ~ or $, since nothing would expand it.
Result<void> CheckNeedsNoShell(std::string_view path);

// A directory of FlexVolume drivers, which need not exist yet.
Result<AbsolutePath> FlexDirectoryOf(std::string_view text);

}  // namespace csi_shim
