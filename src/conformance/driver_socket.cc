#include "conformance/driver_socket.h"

#include <google/protobuf/util/json_util.h>

#include "base/check.h"
#include "csi.pb.h"
#include "csi/generic_call.h"

namespace csi_shim::conformance {

void Absorb(const Reply& reply, Subject& subject) {
  namespace v1 = csi::v1;
  std::string& id = subject.request.volume.handle;
  if (reply.rpc == Rpc::kAttach) {
    for (const auto& [key, value] :
         reply.As<v1::ControllerPublishVolumeResponse>().publish_context()) {
      subject.request.publish_context[key] = value;
    }
  } else if (reply.rpc == Rpc::kCreate) {
    const v1::Volume& volume = reply.As<v1::CreateVolumeResponse>().volume();
    id = volume.volume_id();
    subject.request.context.insert(volume.volume_context().begin(), volume.volume_context().end());
  } else if (reply.rpc == Rpc::kSnapshot) {
    id = reply.As<v1::CreateSnapshotResponse>().snapshot().snapshot_id();
  } else if (reply.rpc == Rpc::kGroupSnapshot) {
    const auto& group = reply.As<v1::CreateVolumeGroupSnapshotResponse>().group_snapshot();
    id = group.group_snapshot_id();
    subject.snapshots.clear();
    for (const v1::Snapshot& member : group.snapshots())
      subject.snapshots.push_back(member.snapshot_id());
  }
}

struct DriverSocket::Line {
  std::optional<SocketFile> socket;
  std::shared_ptr<grpc::Channel> channel;
};

Result<std::shared_ptr<DriverSocket::Line>> DriverSocket::Dialled() {
  const MutexLock lock(mutex_);
  if (line_ && (!line_->socket || line_->socket->IsCurrent())) return line_;
  if (endpoint_.is_tcp()) {
    line_ = std::make_shared<Line>(Line{.channel = DialTcp(endpoint_.address())});
  } else {
    SocketFile socket = CSI_TRY(SocketFile::Open(endpoint_.socket()));
    line_ = std::make_shared<Line>(Line{.socket = std::move(socket)});
    line_->channel = Dial(*line_->socket);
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

  const auto& method = DescriptorOf(rpc);
  const std::shared_ptr body = NewMessage(method.output_type());
  const auto request = NewMessage(method.input_type());
  CSI_CHECK(
      google::protobuf::util::JsonStringToMessage(RequestFor(rpc, subject), request.get()).ok());

  const TimePoint start = std::chrono::steady_clock::now();
  const grpc::Status status = InvokeMethod((*line)->channel, method, *request, *body, call);
  if (status.error_code() == grpc::UNAVAILABLE) HangUp();
  return {rpc, status.error_code(), status.error_message(), status.ok() ? body : nullptr,
          std::chrono::ceil<std::chrono::microseconds>(std::chrono::steady_clock::now() - start)};
}

}  // namespace csi_shim::conformance
