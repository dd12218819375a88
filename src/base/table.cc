#include "base/table.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "base/units.h"

namespace csi_shim {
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

Row UsageCells(const std::optional<Amounts>& bytes, const std::optional<Amounts>& inodes) {
  // As df(1) has it: rounded up, and of what any user can have.
  const auto share_of = [](const std::optional<Amounts>& amounts) -> std::string {
    const double usable =
        amounts ? static_cast<double>(amounts->used) + static_cast<double>(amounts->available) : 0;
    return usable <= 0 ? "-"
                       : fmt::format("{:.0f}%",
                                     std::ceil(100 * static_cast<double>(amounts->used) / usable));
  };
  // Of a raw block volume only the size is known.
  const bool is_counted = share_of(bytes) != "-";
  return {bytes ? FormatSize(bytes->total) : "-", is_counted ? FormatSize(bytes->used) : "-",
          is_counted ? FormatSize(bytes->available) : "-", share_of(bytes), share_of(inodes)};
}

}  // namespace csi_shim
