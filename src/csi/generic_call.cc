#include "csi/generic_call.h"

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>

namespace csi_shim {
namespace {

using google::protobuf::Message;

grpc::Status MergeStream(grpc::ClientAsyncReaderWriter<Message, Message>& stream,
                         grpc::CompletionQueue& queue, const Message& request, Message& reply) {
  void* tag = &stream;
  const auto succeeds = [&] {
    bool is_done = false;
    return queue.Next(&tag, &is_done) && is_done;
  };
  const auto piece = NewMessage(reply.GetDescriptor());
  stream.StartCall(tag);
  bool is_open = succeeds();
  if (is_open) {
    stream.WriteLast(request, {}, tag);
    succeeds();
  }
  while (is_open) {
    stream.Read(piece.get(), tag);
    is_open = succeeds();
    if (is_open) reply.MergeFrom(*piece);
  }
  grpc::Status status;
  stream.Finish(&status, tag);
  succeeds();
  return status;
}

}  // namespace

std::unique_ptr<google::protobuf::Message> NewMessage(const google::protobuf::Descriptor* type) {
  return std::unique_ptr<google::protobuf::Message>(
      google::protobuf::MessageFactory::generated_factory()->GetPrototype(type)->New());
}

grpc::Status InvokeUnary(const std::shared_ptr<grpc::Channel>& channel, const std::string& path,
                         const Message& request, Message& reply, const Call& call) {
  return Invoke(call, [&](grpc::ClientContext& context) {
    grpc::TemplatedGenericStub<Message, Message> stub(channel);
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

grpc::Status InvokeMethod(const std::shared_ptr<grpc::Channel>& channel,
                          const google::protobuf::MethodDescriptor& method, const Message& request,
                          Message& reply, const Call& call) {
  const std::string path = fmt::format("/csi.v1.{}/{}", method.service()->name(), method.name());
  if (!method.server_streaming()) return InvokeUnary(channel, path, request, reply, call);
  return Invoke(call, [&](grpc::ClientContext& context) {
    grpc::TemplatedGenericStub<Message, Message> stub(channel);
    grpc::CompletionQueue queue;
    return MergeStream(*stub.PrepareCall(&context, path, &queue), queue, request, reply);
  });
}

}  // namespace csi_shim
