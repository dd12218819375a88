#include "kube/wire.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <cctype>
#include <ctime>

#include "base/encoding.h"

namespace csi_shim::kube {

std::string Timestamp() {
  const WallTime now = std::chrono::system_clock::now();
  const auto second = std::chrono::floor<std::chrono::seconds>(now);
  return fmt::format("{:%FT%T}.{:06}Z", fmt::gmtime(std::chrono::system_clock::to_time_t(second)),
                     std::chrono::floor<std::chrono::microseconds>(now - second).count());
}

std::optional<WallTime> ParseTimestamp(const std::string& text) {
  std::tm parts{};
  const char* rest = strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
  if (rest == nullptr) return std::nullopt;
  while (*rest == '.' || std::isdigit(static_cast<unsigned char>(*rest)) != 0) ++rest;
  rest = strptime(rest, "%z", &parts);
  if (rest == nullptr || *rest != '\0') return std::nullopt;
  const std::time_t offset = parts.tm_gmtoff;
  // The clock ends in 2262, and "never" is often written as the year 9999.
  const std::time_t last = std::chrono::system_clock::to_time_t(WallTime::max()) - 1;
  return std::chrono::system_clock::from_time_t(
      std::clamp<std::time_t>(timegm(&parts) - offset, 0, last));
}

std::string PathOf(std::string_view api, std::string_view resource, std::string_view name,
                   std::string_view space) {
  std::string path(api);
  if (!space.empty()) path += "/namespaces/" + PercentEncoded(space);
  path.append("/").append(resource);
  if (!name.empty()) path += "/" + PercentEncoded(name);
  return path;
}

std::string AttachmentName(const VolumeId& volume, std::string_view node_name) {
  return "csi-" + Sha256Hex(fmt::format("{}{}{}", volume.handle, volume.driver, node_name));
}

std::optional<VolumeId> ParseUniqueName(std::string_view name) {
  constexpr std::string_view kPrefix = "kubernetes.io/csi/";
  if (!name.starts_with(kPrefix)) return std::nullopt;
  name.remove_prefix(kPrefix.size());
  const std::size_t caret = name.find('^');
  if (caret == std::string_view::npos) return std::nullopt;
  return VolumeId{std::string(name.substr(0, caret)), std::string(name.substr(caret + 1))};
}

}  // namespace csi_shim::kube
