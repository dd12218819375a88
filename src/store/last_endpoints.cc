#include "store/last_endpoints.h"

#include <tuple>

namespace csi_shim {

StringMap ReadLastEndpoints(const StateRoot& root) {
  const AbsolutePath directory = root.layout().LastEndpoints();
  StringMap endpoints;
  const auto names = root.disk().List(directory);
  if (!names) return endpoints;
  for (const std::string& name : *names) {
    const auto endpoint = root.disk().ReadLink(directory / name);
    if (endpoint && *endpoint) endpoints[name] = **endpoint;
  }
  return endpoints;
}

void RememberEndpoint(StateRoot& root, std::string_view driver, std::string_view endpoint) {
  if (!endpoint.starts_with("unix:")) return;
  const AbsolutePath link = root.layout().LastEndpoints() / driver;
  if (const auto known = root.disk().ReadLink(link); known && *known == endpoint) return;
  std::ignore = root.disk().MakeDirectory(link.Parent(), 0700);
  std::ignore = root.disk().Unlink(link);
  std::ignore = root.disk().MakeLink(link, endpoint);
}

}  // namespace csi_shim
