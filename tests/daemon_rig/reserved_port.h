#pragma once

#include <netinet/in.h>

#include <string>
#include <string_view>

#include "base/unique_fd.h"

namespace csi_shim::test {

// A loopback port that nobody else is given while this lives, and that a server may still bind.
class ReservedPort {
 public:
  ReservedPort();

  std::string str() const;
  void Occupy() const;
  // The whole HTTP reply, or nothing if nobody listens.
  std::string Get(std::string_view path) const;

 private:
  UniqueFd fd_;
  sockaddr_in address_ = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
};

}  // namespace csi_shim::test
