#include "cli/table.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"

namespace csi_shim::cli {
namespace {

// fmt knows which characters take two columns, but tells only by how much it pads.
std::size_t ColumnsOf(const std::string& text) {
  const std::size_t room = 2 * text.size();
  return room == 0 ? 0 : room - (fmt::formatted_size("{:<{}}", text, room) - text.size());
}

}  // namespace

std::string FormatTable(std::vector<Row> rows) {
  constexpr std::size_t kWidest = 80;  // One huge cell shifts its own row only.
  std::vector<std::size_t> widths;
  for (Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()), 1);
    for (std::size_t column = 0; column < row.size(); ++column) {
      row[column] = Printable(row[column]);
      const std::size_t width = ColumnsOf(row[column]);
      if (width <= kWidest) widths[column] = std::max(widths[column], width);
    }
  }
  std::string table;
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      table += fmt::format("{:<{}}  ", row[column], widths[column]);
    }
    table.erase(table.find_last_not_of(' ') + 1);
    table += '\n';
  }
  return table;
}

}  // namespace csi_shim::cli
