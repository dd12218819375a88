#include <fmt/chrono.h>

#include <cctype>

#include "base/encoding.h"
#include "fuzz/properties.h"
#include "fuzz/targets.h"
#include "kube/wire.h"

namespace csi_shim::test {
namespace {

void CheckBase64(std::string_view input) {
  Require(DecodeBase64(Base64(input)) == input, "bytes survive base64");
  const auto bytes = DecodeBase64(input);
  if (!bytes) return;
  std::string given(input);
  std::erase_if(given, [](unsigned char letter) { return std::isspace(letter) != 0; });
  const std::string canonical = Base64(*bytes);
  // The digit before the padding has spare bits, which may hold anything.
  const std::size_t padding = canonical.find('=');
  if (padding < given.size()) given[padding - 1] = canonical[padding - 1];
  Require(given == canonical, "only base64 is decoded");
}

void CheckTimestamp(std::string_view input) {
  const auto time = kube::ParseTimestamp(std::string(input));
  if (!time) return;
  const std::time_t seconds = std::chrono::system_clock::to_time_t(*time);
  Require(kube::ParseTimestamp(fmt::format("{:%FT%T}Z", fmt::gmtime(seconds))) == time,
          "a time survives a round trip");
}

}  // namespace

void CheckWire(std::string_view input) {
  CheckBase64(input);
  CheckTimestamp(input);
}

}  // namespace csi_shim::test
