#include "kube/api_client.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "os/system_clock.h"

namespace csi_shim::kube {
namespace {

constexpr Duration kLongestRequest = std::chrono::seconds(30);
constexpr int kMostAttempts = 10;

// How long the server wants us to wait before we ask again. Zero if it does not.
Duration PauseAskedBy(const HttpReply& reply) {
  if (reply.status == kTooManyRequests) return std::max<Duration>(reply.retry_after, Duration(500));
  return reply.status >= 500 ? reply.retry_after : Duration(0);
}

}  // namespace

// An Error has one place for the status of a remote call, and no gRPC code reaches 100.
int StatusOf(const Error& error) { return error.grpc_status >= 100 ? error.grpc_status : 0; }

Error ErrorOfStatus(int status, const Json& body) {
  const std::string message = TextAt(body, "message");
  Error error = Retry("the API server answered {}{}{}", status, message.empty() ? "" : ": ",
                      Printable(message));
  error.grpc_status = status;
  return error;
}

Result<void> RepeatOnConflict(const std::function<Result<void>()>& attempt) {
  for (int count = 1;; ++count) {
    Result<void> result = attempt();
    if (!FailedWith(result, kConflict) || count == kMostAttempts) return result;
  }
}

Result<HttpReply> ApiClient::SendPatiently(const HttpRequest& request, Call call) {
  call.deadline = DeadlineOf(call);
  for (int attempt = 1;; ++attempt) {
    const auto identity = credentials_.Current(call);
    if (!identity) return identity.error().As(ErrorCode::kRetry);
    auto reply = http_.Send(request, *identity, call);
    if (!reply) return reply.error().While("the API server at " + config_.server);
    if (reply->status == kUnauthorized && attempt == 1) {
      credentials_.Reject();
      continue;
    }
    const Duration pause = PauseAskedBy(*reply);
    if (pause == Duration(0) || attempt == kMostAttempts ||
        SystemClock().Now() + pause >= *call.deadline) {
      return reply;
    }
    SystemClock().Sleep(pause, call.stop);
  }
}

Result<Json> ApiClient::Exchange(const HttpRequest& request, const Call& call) {
  const HttpReply reply =
      CSI_TRY(SendPatiently(request, request.on_line ? call : AtMost(call, kLongestRequest)));
  Json body = ParseOrNull(reply.body);
  if (reply.status / 100 != 2) return ErrorOfStatus(reply.status, body);
  if (!request.on_line && !body.is_object()) {
    return Retry("what answers at {} is not an API server", config_.server);
  }
  return body;
}

Result<Json> ApiClient::Get(const std::string& path, const Call& call) {
  return Exchange({.path = path}, call);
}

Result<Json> ApiClient::Create(const std::string& collection, const Json& object,
                               const Call& call) {
  return Exchange({"POST", collection, Serialize(object)}, call);
}

Result<Json> ApiClient::Replace(const std::string& path, const Json& object, const Call& call) {
  return Exchange({"PUT", path, Serialize(object)}, call);
}

Result<Json> ApiClient::Patch(const std::string& path, const Json& patch, const Call& call) {
  return Exchange({"PATCH", path, Serialize(patch), "application/strategic-merge-patch+json"},
                  call);
}

Result<Json> ApiClient::Delete(const std::string& path, const Json& options, const Call& call) {
  return Exchange({"DELETE", path, Serialize(options)}, call);
}

Result<void> ApiClient::Watch(const std::string& path, const std::function<bool(Json)>& on_event,
                              const Call& call) {
  const auto on_line = [&](std::string_view line) {
    return Trim(line).empty() || on_event(ParseOrNull(line));
  };
  CSI_TRY(Exchange({.path = path, .on_line = on_line}, call));
  return {};
}

}  // namespace csi_shim::kube
