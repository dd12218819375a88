#include <cstdlib>

#include "base/text.h"
#include "base/units.h"
#include "fuzz/properties.h"
#include "fuzz/targets.h"

namespace csi_shim::test {
namespace {

void CheckSize(std::string_view input) {
  const auto size = ParseSize(input);
  if (const auto plain = ParseInteger<std::int64_t>(input); plain > 0) {
    Require(Gives(size, *plain), "a plain number is that many bytes");
  }
  if (!size) return RequireClear(size.error());
  Require(*size > 0, "a size is above zero");
  Require(Gives(ParseSize(std::to_string(*size)), *size), "a size survives a round trip");
  const std::string shown = FormatSize(*size);
  if (shown == "8 EiB") return;  // Rounded up, to one byte more than a size can be.
  const auto again = ParseSize(shown);
  Require(again && std::abs(*again - *size) <= *size / 20, "a size is shown to within 5%");
}

void CheckDuration(std::string_view input) {
  const auto duration = ParseDuration(input);
  if (!duration) return RequireClear(duration.error());
  Require(*duration > Duration(0) && *duration <= std::chrono::days(365),
          "a duration is above zero and at most a year");
  Require(Gives(ParseDuration(fmt::format("{}ms", duration->count())), *duration),
          "a duration survives a round trip");
  const auto again = ParseDuration(FormatDuration(*duration));
  Require(again && std::chrono::abs(*again - *duration) <= *duration / 50,
          "a duration is shown to within 2%");
}

}  // namespace

void CheckUnits(std::string_view input) {
  CheckSize(input);
  CheckDuration(input);
}

}  // namespace csi_shim::test
