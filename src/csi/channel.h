// gRPC client plumbing for unix sockets. Include it from .cc files only: it is slow to compile.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <functional>
#include <memory>
#include <string_view>

#include "base/error.h"
#include "base/time.h"
#include "os/unix_socket.h"

namespace csi_shim {

// A new channel to exactly this socket, which must outlive it. After UNAVAILABLE, dial again: a
// kept channel takes seconds to notice that its server is back.
std::shared_ptr<grpc::Channel> Dial(const SocketFile& socket);

// The same to HOST:PORT, in plain text. CSI knows only sockets, and some drivers' tests use this.
std::shared_ptr<grpc::Channel> DialTcp(const std::string& address);

// The server has acted, so this must not pass for a refusal.
grpc::Status UndecodableReply();

// Runs one blocking call under the deadline and the stop token of `call`.
grpc::Status Invoke(const Call& call, const std::function<grpc::Status(grpc::ClientContext&)>& rpc);

// Such as "NOT_FOUND".
std::string_view NameOf(grpc::StatusCode code);

// A failed call as an Error: kRetry if it may still take effect, else kFailed. The message quotes
// the server, so it can hold secrets that were sent.
Error ToError(std::string_view method, const grpc::Status& status, const Call& call);

}  // namespace csi_shim
