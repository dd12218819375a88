#pragma once

#include <string>
#include <vector>

namespace csi_shim::cli {

using Row = std::vector<std::string>;

// Aligned columns, with every cell made printable.
std::string FormatTable(std::vector<Row> rows);

}  // namespace csi_shim::cli
