#include "csi/channel.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <array>

#include "base/units.h"

namespace csi_shim {

namespace {

std::shared_ptr<grpc::Channel> DialTarget(const std::string& target) {
  grpc::ChannelArguments arguments;
  // Rust and C# servers reject the encoded path that gRPC would send as the authority.
  arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "localhost");
  // The address is a descriptor's number, which a later socket can have too.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  // A status travels as metadata, and drivers put whole logs into theirs.
  arguments.SetInt(GRPC_ARG_MAX_METADATA_SIZE, 1 << 20);
  arguments.SetMaxReceiveMessageSize(256 << 20);
  return grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments);
}

}  // namespace

std::shared_ptr<grpc::Channel> Dial(const SocketFile& socket) {
  return DialTarget("unix:" + socket.Address());
}

std::shared_ptr<grpc::Channel> DialTcp(const std::string& address) {
  return DialTarget("dns:///" + address);
}

grpc::Status UndecodableReply() {
  return {grpc::INTERNAL, "it answered OK, with a reply that cannot be decoded"};
}

grpc::Status Invoke(const Call& call,
                    const std::function<grpc::Status(grpc::ClientContext&)>& rpc) {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() +
                       (DeadlineOf(call) - std::chrono::steady_clock::now()));
  const std::stop_callback cancel(call.stop, [&] { context.TryCancel(); });
  grpc::Status status = rpc(context);
  // gRPC makes up UNIMPLEMENTED for an OK whose message is missing or does not parse, as with a
  // string that is not UTF-8. Only a status that the server sent has a debug string.
  if (status.error_code() == grpc::UNIMPLEMENTED && context.debug_error_string().empty()) {
    return UndecodableReply();
  }
  return status;
}

std::string_view NameOf(grpc::StatusCode code) {
  constexpr std::array<std::string_view, 17> kNames = {"OK",
                                                       "CANCELLED",
                                                       "UNKNOWN",
                                                       "INVALID_ARGUMENT",
                                                       "DEADLINE_EXCEEDED",
                                                       "NOT_FOUND",
                                                       "ALREADY_EXISTS",
                                                       "PERMISSION_DENIED",
                                                       "RESOURCE_EXHAUSTED",
                                                       "FAILED_PRECONDITION",
                                                       "ABORTED",
                                                       "OUT_OF_RANGE",
                                                       "UNIMPLEMENTED",
                                                       "INTERNAL",
                                                       "UNAVAILABLE",
                                                       "DATA_LOSS",
                                                       "UNAUTHENTICATED"};
  const auto index = static_cast<std::size_t>(code);
  return index < kNames.size() ? kNames.at(index) : "an unknown code";
}

Error ToError(std::string_view method, const grpc::Status& status, const Call& call) {
  const grpc::StatusCode code = status.error_code();
  Error error = Failed("{}: {}{}{}", method, NameOf(code),
                       status.error_message().empty() ? "" : ": ", status.error_message());
  if (code == grpc::CANCELLED && call.stop.stop_requested()) {
    error.message = fmt::format("{}: cancelled", method);
  } else if (code == grpc::DEADLINE_EXCEEDED && status.error_message() == "Deadline Exceeded") {
    error.message = call.deadline
                        ? fmt::format("{}: no reply by the deadline", method)
                        : fmt::format("{}: no reply in {}", method, FormatDuration(call.timeout));
  }
  if (code == grpc::CANCELLED || code == grpc::DEADLINE_EXCEEDED || code == grpc::UNAVAILABLE ||
      code == grpc::ABORTED || code == grpc::RESOURCE_EXHAUSTED) {
    error.code = ErrorCode::kRetry;
  }
  error.grpc_status = code;
  return error;
}

}  // namespace csi_shim
