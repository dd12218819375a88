// Where a driver listens.
#pragma once

#include <sys/types.h>

#include <string>

#include "base/path.h"

namespace csi_shim::conformance {

class Endpoint {
 public:
  Endpoint() = default;
  // NOLINTNEXTLINE(google-explicit-constructor)
  Endpoint(AbsolutePath socket) : socket_(std::move(socket)) {}
  // `address` is HOST:PORT.
  static Result<Endpoint> OfTcp(std::string_view address);

  bool is_tcp() const { return !port_.empty(); }
  const AbsolutePath& socket() const { return socket_; }
  std::string address() const { return host_ + ":" + port_; }
  // As --endpoint takes it, and as CSI_ENDPOINT has it.
  std::string str() const { return is_tcp() ? Url() : socket_.str(); }
  std::string Url() const { return is_tcp() ? "tcp://" + address() : "unix://" + socket_.str(); }

  // kRetry if nobody listens.
  Result<void> CheckListening() const;
  bool IsListening() const { return static_cast<bool>(CheckListening()); }
  // The process that listens. Zero if we cannot see it.
  pid_t Listener() const;

 private:
  AbsolutePath socket_;
  std::string host_;
  std::string port_;
};

}  // namespace csi_shim::conformance
