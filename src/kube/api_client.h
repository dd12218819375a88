#pragma once

#include <functional>
#include <string>

#include "kube/http_client.h"
#include "kube/json.h"

namespace csi_shim::kube {

enum HttpStatus : int {
  kUnauthorized = 401,
  kForbidden = 403,  // Also what a node is told of an object that does not exist.
  kNotFound = 404,
  kConflict = 409,
  kGone = 410,
  kInvalid = 422,
  kTooManyRequests = 429,
  kGatewayTimeout = 504,
};

// The status that the server refused a request with. Zero if it gave none.
int StatusOf(const Error& error);

template <typename T>
bool FailedWith(const Result<T>& result, HttpStatus status) {
  return !result && StatusOf(result.error()) == status;
}

// The error that a Status object stands for.
Error ErrorOfStatus(int status, const Json& body);

// Runs `attempt`, which reads and then writes, again for as long as its write meets a conflict.
Result<void> RepeatOnConflict(const std::function<Result<void>()>& attempt);

// The Kubernetes API. Each method gives the object as the server now has it. Within the call's time
// it waits out 429, and it renews credentials on 401. Every error is kRetry. Thread-safe.
class ApiClient {
 public:
  explicit ApiClient(ClusterConfig config) : config_(std::move(config)) {}

  Result<Json> Get(const std::string& path, const Call& call);
  Result<Json> Create(const std::string& collection, const Json& object, const Call& call);
  Result<Json> Replace(const std::string& path, const Json& object, const Call& call);
  // A strategic merge. With metadata.resourceVersion, it applies to that version only.
  Result<Json> Patch(const std::string& path, const Json& patch, const Call& call);
  Result<Json> Delete(const std::string& path, const Json& options, const Call& call);

  // Passes on each event until the server ends the stream or `on_event` gives false.
  Result<void> Watch(const std::string& path, const std::function<bool(Json)>& on_event,
                     const Call& call);

 private:
  Result<HttpReply> SendPatiently(const HttpRequest& request, Call call);
  Result<Json> Exchange(const HttpRequest& request, const Call& call);

  const ClusterConfig config_;
  Credentials credentials_{config_};
  HttpClient http_{config_};
};

}  // namespace csi_shim::kube
