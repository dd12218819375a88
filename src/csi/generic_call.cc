#include "csi/generic_call.h"

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>

namespace csi_shim {

std::unique_ptr<google::protobuf::Message> NewMessage(const google::protobuf::Descriptor* type) {
  return std::unique_ptr<google::protobuf::Message>(
      google::protobuf::MessageFactory::generated_factory()->GetPrototype(type)->New());
}

grpc::Status InvokeMethod(const std::shared_ptr<grpc::Channel>& channel,
                          const google::protobuf::MethodDescriptor& method,
                          const google::protobuf::Message& request,
                          google::protobuf::Message& reply, const Call& call) {
  return Invoke(call, [&](grpc::ClientContext& context) {
    grpc::TemplatedGenericStub<google::protobuf::Message, google::protobuf::Message> stub(channel);
    const std::string path = fmt::format("/{}/{}", method.service()->full_name(), method.name());
    grpc::CompletionQueue queue;
    grpc::Status result;
    const auto pending = stub.PrepareUnaryCall(&context, path, request, &queue);
    pending->StartCall();
    pending->Finish(&reply, &result, &result);
    void* tag = nullptr;
    bool delivered = false;
    queue.Next(&tag, &delivered);
    return result.ok() && !delivered ? UndecodableReply() : result;
  });
}

}  // namespace csi_shim
