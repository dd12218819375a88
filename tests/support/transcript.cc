#include "support/transcript.h"

#include "base/text.h"

namespace csi_shim::test {

std::string CodeIn(std::string_view page, std::string_view language) {
  std::string code;
  bool is_inside = false;
  for (const std::string_view line : Split(page, '\n')) {
    if (line.starts_with("```")) {
      is_inside = line.substr(3) == language;
    } else if (is_inside) {
      code += fmt::format("{}\n", line);
    }
  }
  return code;
}

std::vector<ShownCommand> ExchangesIn(std::string_view transcript) {
  constexpr std::string_view kExits = "# exits ";
  std::vector<ShownCommand> exchanges;
  for (const std::string_view line : Split(transcript, '\n')) {
    if (line.starts_with("$ ")) {
      const std::size_t remark = line.find(kExits);
      exchanges.push_back({.command = std::string(line.substr(2))});
      if (remark == std::string_view::npos) continue;
      exchanges.back().exit_code = ParseInteger<int>(line.substr(remark + kExits.size())).value();
    } else if (!exchanges.empty() && !line.starts_with("# ")) {
      exchanges.back().output += fmt::format("{}\n", line);
    }
  }
  for (ShownCommand& exchange : exchanges) exchange.output = std::string(Trim(exchange.output));
  return exchanges;
}

bool IsAsShown(std::string_view printed, std::string_view shown) {
  constexpr std::string_view kGap = "...";
  const std::size_t gap = shown.find(kGap);
  if (gap == std::string_view::npos) return printed == shown;
  if (!printed.starts_with(shown.substr(0, gap))) return false;
  for (std::size_t end = gap;; ++end) {
    if (IsAsShown(printed.substr(end), shown.substr(gap + kGap.size()))) return true;
    if (end == printed.size() || printed[end] == '\n') return false;
  }
}

}  // namespace csi_shim::test
