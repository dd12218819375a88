// Include it from .cc files only: it is slow to compile.
#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <memory>

#include "csi/channel.h"

namespace csi_shim {

std::unique_ptr<google::protobuf::Message> NewMessage(const google::protobuf::Descriptor* type);

// Invoke, for a path such as "/csi.v1.Node/NodeGetInfo".
grpc::Status InvokeUnary(const std::shared_ptr<grpc::Channel>& channel, const std::string& path,
                         const google::protobuf::Message& request, google::protobuf::Message& reply,
                         const Call& call);

// The same for a method that is chosen at run time. The replies of a stream are merged into one.
grpc::Status InvokeMethod(const std::shared_ptr<grpc::Channel>& channel,
                          const google::protobuf::MethodDescriptor& method,
                          const google::protobuf::Message& request,
                          google::protobuf::Message& reply, const Call& call);

}  // namespace csi_shim
