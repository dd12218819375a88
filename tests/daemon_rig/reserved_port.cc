#include "daemon_rig/reserved_port.h"

#include <sys/socket.h>

#include "os/descriptor_io.h"
#include "support/expect.h"

namespace csi_shim::test {

ReservedPort::ReservedPort() : fd_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  const int yes = 1;
  auto* address = reinterpret_cast<sockaddr*>(&address_);
  socklen_t size = sizeof address_;
  setsockopt(fd_.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  if (bind(fd_.get(), address, size) != 0 || getsockname(fd_.get(), address, &size) != 0) {
    throw std::runtime_error("no loopback port");
  }
}

std::string ReservedPort::str() const {
  return fmt::format("127.0.0.1:{}", ntohs(address_.sin_port));
}

void ReservedPort::Occupy() const { listen(fd_.get(), 1); }

std::string ReservedPort::Get(std::string_view path) const {
  const UniqueFd client(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (connect(client.get(), reinterpret_cast<const sockaddr*>(&address_), sizeof address_) != 0)
    return "";
  Must(WriteAll(client.get(), fmt::format("GET {} HTTP/1.0\r\n\r\n", path), "the request"));
  return Must(ReadToEnd(client.get(), 1 << 20, "the reply"));
}

}  // namespace csi_shim::test
