#pragma once

#include <grpcpp/support/status_code_enum.h>

#include <memory>
#include <string>

#include "base/mutex.h"
#include "base/time.h"
#include "conformance/endpoint.h"
#include "conformance/rpc.h"

namespace google::protobuf {
class Message;
}

namespace csi_shim::conformance {

struct Reply {
  Rpc rpc = Rpc::kProbe;
  grpc::StatusCode code = grpc::CANCELLED;
  std::string message;
  std::shared_ptr<google::protobuf::Message> body;  // Set when the code is OK.
  std::chrono::microseconds took{};

  bool ok() const { return code == grpc::OK; }
  template <typename Response>
  const Response& As() const {
    return dynamic_cast<const Response&>(*body);
  }
};

// Puts the ids and the contexts of a reply that is OK into `subject`.
void Absorb(const Reply& reply, Subject& subject);

// One socket of the driver. It dials again after the driver was away. Thread-safe.
class DriverSocket {
 public:
  explicit DriverSocket(Endpoint endpoint) : endpoint_(std::move(endpoint)) {}

  const Endpoint& endpoint() const { return endpoint_; }

  Reply Send(Rpc rpc, const Subject& subject, const Call& call);
  void HangUp();

 private:
  struct Line;
  Result<std::shared_ptr<Line>> Dialled();

  Endpoint endpoint_;
  Mutex mutex_;
  std::shared_ptr<Line> line_ CSI_GUARDED_BY(mutex_);
};

}  // namespace csi_shim::conformance
