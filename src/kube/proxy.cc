#include "kube/proxy.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>

#include "base/text.h"

namespace csi_shim::kube {
namespace {

std::string Variable(const std::string& upper_case_name) {
  for (const std::string& name : {upper_case_name, ToLower(upper_case_name)}) {
    if (const char* value = std::getenv(name.c_str()); value != nullptr && *value != '\0')
      return value;
  }
  return "";
}

// The bits of an IPv4 or IPv6 address, as a text of ones and zeros.
std::optional<std::string> BitsOf(std::string_view address) {
  if (address.starts_with('[') && address.ends_with(']'))
    address = address.substr(1, address.size() - 2);
  const bool is_ipv6 = address.find(':') != std::string_view::npos;
  std::array<unsigned char, 16> bytes{};
  if (inet_pton(is_ipv6 ? AF_INET6 : AF_INET, std::string(address).c_str(), bytes.data()) != 1)
    return std::nullopt;
  std::string bits;
  for (std::size_t i = 0; i < (is_ipv6 ? 16 : 4); ++i) bits += fmt::format("{:08b}", bytes.at(i));
  return bits;
}

// `rule` is "*", an address, a network, or a domain with or without a leading dot. It may have a
// port.
bool Exempts(std::string_view rule, const std::string& host, const std::string& port) {
  if (rule == "*") return true;
  if (rule.ends_with(":" + port) && !BitsOf(rule)) rule.remove_suffix(port.size() + 1);
  if (const auto address = BitsOf(host)) {
    const std::size_t slash = rule.find('/');
    const auto network = BitsOf(rule.substr(0, slash));
    const auto length = slash == std::string_view::npos
                            ? address->size()
                            : ParseInteger<std::size_t>(rule.substr(slash + 1));
    return network && length && network->size() == address->size() &&
           address->starts_with(network->substr(0, *length));
  }
  if (rule.starts_with("*.")) rule.remove_prefix(1);
  if (rule.starts_with('.')) return host.ends_with(rule);
  return !rule.empty() && ("." + host).ends_with(fmt::format(".{}", rule));
}

}  // namespace

std::string ProxyFromEnvironment(bool is_https, const std::string& host, const std::string& port) {
  const std::string rules = "localhost,127.0.0.0/8,::1," + ToLower(Variable("NO_PROXY"));
  const bool is_direct = std::ranges::any_of(Split(rules, ','), [&](std::string_view rule) {
    return Exempts(Trim(rule), ToLower(host), port);
  });
  return is_direct ? "" : Variable(is_https ? "HTTPS_PROXY" : "HTTP_PROXY");
}

}  // namespace csi_shim::kube
