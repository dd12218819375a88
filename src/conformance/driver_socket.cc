#include "conformance/driver_socket.h"

#include "csi.pb.h"
#include "csi/generic_call.h"

namespace csi_shim::conformance {

struct DriverSocket::Line {
  SocketFile socket;
  std::shared_ptr<grpc::Channel> channel;
};

Result<std::shared_ptr<DriverSocket::Line>> DriverSocket::Dialled() {
  const MutexLock lock(mutex_);
  if (!line_ || !line_->socket.IsCurrent()) {
    SocketFile socket = CSI_TRY(SocketFile::Open(path_));
    line_ = std::make_shared<Line>(Line{.socket = std::move(socket)});
    line_->channel = Dial(line_->socket);
  }
  return line_;
}

void DriverSocket::HangUp() {
  const MutexLock lock(mutex_);
  line_.reset();
}

Reply DriverSocket::Send(Rpc rpc, const Subject& subject, const Call& call) {
  const auto line = Dialled();
  if (!line) return {rpc, grpc::UNAVAILABLE, line.error().message};

  const RpcInfo info = InfoOf(rpc);
  const auto& method = *csi::v1::ProbeRequest::descriptor()
                            ->file()
                            ->FindServiceByName(std::string(info.service))
                            ->FindMethodByName(std::string(info.method));
  const std::shared_ptr body = NewMessage(method.output_type());
  const auto request = RequestFor(rpc, subject);

  const TimePoint start = std::chrono::steady_clock::now();
  const grpc::Status status = InvokeMethod((*line)->channel, method, *request, *body, call);
  if (status.error_code() == grpc::UNAVAILABLE) HangUp();
  return {rpc, status.error_code(), status.error_message(), status.ok() ? body : nullptr,
          std::chrono::ceil<Duration>(std::chrono::steady_clock::now() - start)};
}

}  // namespace csi_shim::conformance
