#include "base/units.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <optional>

#include "base/text.h"

namespace csi_shim {
namespace {

constexpr std::string_view kNumberCharacters = "0123456789.";

// Takes a decimal number off the front of `text`. A long double holds every 64-bit integer.
std::optional<long double> TakeNumber(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of(kNumberCharacters));
  long double number = 0;
  const auto [end, problem] = std::from_chars(digits.begin(), digits.end(), number);
  if (problem != std::errc() || end != digits.end()) return std::nullopt;
  text.remove_prefix(digits.size());
  return number;
}

std::optional<long double> BytesPer(std::string_view unit) {
  std::string name = ToLower(unit);
  if (name.ends_with('b')) name.pop_back();
  if (name.empty()) return 1;
  const std::size_t power = std::string_view("kmgtpe").find(name.front());
  if (power == std::string_view::npos || (name.size() > 1 && name.substr(1) != "i")) return {};
  return std::pow(name.size() > 1 ? 1024.0L : 1000.0L, power + 1);
}

std::optional<long double> MillisecondsPer(std::string_view unit) {
  if (unit == "ms") return 1;
  if (unit == "s") return 1000;
  if (unit == "m") return 60'000;
  if (unit == "h") return 3'600'000;
  return std::nullopt;
}

}  // namespace

Result<std::int64_t> ParseSize(std::string_view text) {
  std::string_view rest = Trim(text);
  if (rest.starts_with('+')) rest.remove_prefix(1);
  const auto number = TakeNumber(rest);
  const auto scale = BytesPer(Trim(rest));
  if (!number || !scale) {
    if (const auto quantity = ParseQuantity(Trim(text))) return quantity;
    return Usage("{} is not a size", Quoted(text)).WithHint("write it like 512Mi, 1Gi or 10G");
  }
  // To Docker and most people "500m" is megabytes, and to Kubernetes thousandths of a byte.
  constexpr long double kLeastMillibytes = 1e9;
  if (rest == "m" && *number >= kLeastMillibytes)
    return Usage("the size {} could be in megabytes or in Kubernetes' millibytes", Quoted(text))
        .WithHint("write it like 1.2Gi");
  const long double bytes = std::round(*number * *scale);
  if (bytes < 1) return Usage("the size {} is less than a byte", Quoted(text));
  if (bytes > static_cast<long double>(INT64_MAX)) {
    return Usage("the size {} is too large", Quoted(text));
  }
  return static_cast<std::int64_t>(bytes);
}

Result<std::int64_t> ParseQuantity(std::string_view text) {
  const Error error = Usage("{} is not a Kubernetes quantity of a byte or more", Quoted(text));
  std::string_view unit = text.substr(text.starts_with('+') ? 1 : 0);
  const auto number = TakeNumber(unit);
  if (!number) return error;
  constexpr std::string_view kDecimal = "num kMGTPE";  // From 1e-9 on.
  long double scale = 1;
  if (const std::size_t power = std::string_view("KMGTPE").find(unit.substr(0, 1));
      unit.size() == 2 && unit[1] == 'i' && power != unit.npos) {
    scale = std::pow(1024.0L, power + 1);
  } else if (unit.size() == 1 && unit != " " && kDecimal.find(unit) != unit.npos) {
    scale = std::pow(1000.0L, static_cast<int>(kDecimal.find(unit)) - 3);
  } else if (!unit.empty()) {
    const auto exponent = ParseInteger<int>(unit.substr(unit.find('+') == 1 ? 2 : 1));
    if (!exponent || ToLower(unit).front() != 'e') return error;
    scale = std::pow(10.0L, *exponent);
  }
  // In binary, 1.1 times 1e9 is a hair above 1100000000.
  constexpr long double kHair = 1e-4L;
  const long double bytes = std::ceil(*number * scale - kHair);
  if (std::isnan(bytes) || bytes < 1 || bytes > static_cast<long double>(INT64_MAX)) return error;
  return static_cast<std::int64_t>(bytes);
}

std::string FormatSize(std::int64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto amount = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; amount >= 1024; ++unit) amount /= 1024;
  std::string number = fmt::format("{:.1f}", amount);
  if (number.ends_with(".0")) number.resize(number.size() - 2);
  return fmt::format("{} {}", number, kUnits.at(unit));
}

Result<Duration> ParseDuration(std::string_view text) {
  std::string_view rest = Trim(text);
  long double total = 0;
  do {
    const auto number = TakeNumber(rest);
    const std::string_view unit = rest.substr(0, rest.find_first_of(kNumberCharacters));
    const auto scale = MillisecondsPer(unit);
    if (!number || !scale) {
      return Usage("{} is not a duration", Quoted(text))
          .WithHint("write it like 500ms, 30s or 1m30s");
    }
    total += *number * *scale;
    rest.remove_prefix(unit.size());
  } while (!rest.empty());
  constexpr Duration kLongest = std::chrono::days(365);
  // In binary, 0.001 times 1000 is a hair below 1.
  if (total < 0.999999L || total > static_cast<long double>(kLongest.count())) {
    return Usage("the duration {} is not between 1ms and a year", Quoted(text));
  }
  return Duration(std::llround(total));
}

std::string FormatDuration(Duration duration) {
  const auto count = duration.count();
  if (count < 1000) return fmt::format("{}ms", count);
  if (count < 60'000) return fmt::format("{:.3g}s", static_cast<double>(count) / 1000);
  const auto seconds = count / 1000 % 60;
  if (seconds == 0) return fmt::format("{}m", count / 60'000);
  return fmt::format("{}m{}s", count / 60'000, seconds);
}

}  // namespace csi_shim
