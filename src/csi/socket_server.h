#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/path.h"
#include "base/unique_fd.h"
#include "os/unix_socket.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace csi_shim {

// Serves gRPC services on a unix socket that only its owner can use, whatever the path's length.
class SocketServer {
 public:
  // Replaces a dead socket, and refuses a live one or any other file. The socket appears at `path`
  // already listening. The services must outlive the server.
  // `prepare` runs just before that, and gets the socket under a hidden name.
  using Prepare = std::function<Result<void>(const AbsolutePath&)>;
  static Result<std::unique_ptr<SocketServer>> Start(const AbsolutePath& path,
                                                     const std::vector<grpc::Service*>& services,
                                                     const Prepare& prepare = nullptr);

  // Cancels the calls under way, waits for their handlers, and removes the socket if it is ours.
  ~SocketServer();

 private:
  SocketServer();

  UniqueFd directory_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<SocketFile> socket_;
};

}  // namespace csi_shim
