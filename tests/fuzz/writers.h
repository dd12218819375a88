// Writes the files that csi-shim only reads, so that what was read can make a round trip.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/document.h"
#include "model/request.h"

namespace csi_shim::test {

// Every scalar becomes a string.
std::string WriteJson(const DocumentNode& document);
std::string WriteJson(const StringMap& map);

// KEY="VALUE" lines. They cannot hold a NUL or a carriage return.
std::string WriteAssignments(const StringMap& secrets);

// As JSON.
std::string WriteMountsFile(const std::vector<DesiredMount>& mounts);

// With a BOM and CRLF.
std::string SavedOnWindows(std::string_view text);

}  // namespace csi_shim::test
