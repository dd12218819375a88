#pragma once

#include <optional>
#include <string>
#include <vector>

#include "csi_shim/status.h"

namespace csi_shim {

using Row = std::vector<std::string>;

// Aligned columns, with every cell made printable.
std::string FormatTable(std::vector<Row> rows);

// Size, used, available, and the shares of the bytes and of the inodes that are used.
Row UsageCells(const std::optional<Amounts>& bytes, const std::optional<Amounts>& inodes);

}  // namespace csi_shim
