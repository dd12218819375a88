#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/mutex.h"
#include "kube/credentials.h"

namespace csi_shim::kube {

struct HttpRequest {
  std::string method = "GET";
  std::string path;  // With its query, already encoded.
  std::string body;
  std::string content_type = "application/json";
  // Takes the lines of a 200 reply as they come, in place of its body. False ends the request.
  std::function<bool(std::string_view)> on_line;
};

struct HttpReply {
  int status = 0;
  std::string body;
  Duration retry_after{0};  // Zero if the server did not say.
};

// Requests to one server, with its certificate verified and connections kept open. It follows no
// redirect. Thread-safe.
class HttpClient {
 public:
  // `config` outlives this.
  explicit HttpClient(const ClusterConfig& config);
  ~HttpClient();

  // Any status is a reply. An error is kRetry, and the server may have acted.
  Result<HttpReply> Send(const HttpRequest& request, const Identity& identity, const Call& call);

 private:
  class Session;

  const ClusterConfig& config_;
  Mutex mutex_;
  std::vector<std::unique_ptr<Session>> idle_ CSI_GUARDED_BY(mutex_);
};

}  // namespace csi_shim::kube
