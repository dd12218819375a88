#include "csi/socket_server.h"

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <sys/stat.h>

#include <atomic>

#include "os/system_disk.h"

namespace csi_shim {

SocketServer::SocketServer() = default;

Result<std::unique_ptr<SocketServer>> SocketServer::Start(
    const AbsolutePath& path, const std::vector<grpc::Service*>& services, const Prepare& prepare) {
  std::unique_ptr<SocketServer> self(new SocketServer);
  self->directory_ = CSI_TRY(OpenDirectoryForSocket(path));

  // Listen under a short hidden name and rename it, so that a watcher never meets a socket that is
  // not ready, and gRPC's own unlink at shutdown cannot remove a successor's.
  static std::atomic<unsigned> started = 0;
  const std::string hidden = fmt::format(".listen-{}-{}", getpid(), started++);
  grpc::ServerBuilder builder;
  builder.AddListeningPort(fmt::format("unix:/proc/self/fd/{}/{}", self->directory_.get(), hidden),
                           grpc::InsecureServerCredentials());
  builder.SetMaxReceiveMessageSize(256 << 20);
  for (grpc::Service* service : services) builder.RegisterService(service);
  self->server_ = builder.BuildAndStart();
  if (!self->server_) return Failed("cannot listen on {}", path);

  const AbsolutePath listening = path.Parent() / hidden;
  if (chmod(listening.c_str(), 0600) != 0) return OsError("restricting", listening.str());
  if (prepare) CSI_TRY(prepare(listening));
  CSI_TRY(SystemDisk().Rename(listening, path));
  SocketFile socket = CSI_TRY(SocketFile::Open(path));
  self->socket_ = std::make_unique<SocketFile>(std::move(socket));
  return self;
}

SocketServer::~SocketServer() {
  if (socket_ && socket_->IsCurrent()) unlink(socket_->path().c_str());
  if (server_) server_->Shutdown(std::chrono::system_clock::now());
}

}  // namespace csi_shim
