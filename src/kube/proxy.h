#pragma once

#include <string>

namespace csi_shim::kube {

// The proxy that kubectl would take from the environment to reach that server, or empty for none.
// libcurl's own choice differs: it looks at the name that it verifies, sends even loopback through
// a proxy, and reads other variables.
std::string ProxyFromEnvironment(bool is_https, const std::string& host, const std::string& port);

}  // namespace csi_shim::kube
