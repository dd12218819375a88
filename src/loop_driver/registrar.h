#pragma once

#include <memory>

#include "base/path.h"

namespace grpc {
class Service;
}

namespace csi_shim {

class SocketServer;

// Announces the built-in driver by kubelet's registration protocol, until it is destroyed.
class Registrar {
 public:
  // Listens on <directory>/loop.csi-shim-reg.sock. The driver should be serving `endpoint` already.
  static Result<std::unique_ptr<Registrar>> Start(const AbsolutePath& directory,
                                                  const AbsolutePath& endpoint);
  ~Registrar();

 private:
  Registrar();

  std::unique_ptr<grpc::Service> service_;
  std::unique_ptr<SocketServer> server_;
};

}  // namespace csi_shim
