#include "conformance/patience.h"

#include <fmt/core.h>

namespace csi_shim::conformance {

Duration Patience::limit() const {
  constexpr Duration kShortWait = std::chrono::seconds(2);
  return hung_.empty() ? timeout_ : std::min(timeout_, std::max(kShortWait, 4 * slowest_));
}

std::optional<std::string> Patience::Objection(std::string_view what) const {
  if (IsExhausted()) return "the driver has stopped answering";
  const auto found = hung_.find(what);
  if (found == hung_.end()) return std::nullopt;
  return fmt::format("{} hung in {}", what, found->second);
}

void Patience::NoteHang(std::string_view what, std::string_view check) {
  hung_.emplace(what, check);
}

}  // namespace csi_shim::conformance
