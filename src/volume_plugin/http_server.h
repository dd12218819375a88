// HTTP on a unix socket.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/unique_fd.h"

namespace csi_shim::plugin {

struct HttpAnswer {
  int status = 200;
  std::string json;
};

struct HttpHandler {
  std::function<HttpAnswer(const std::string& path, std::string_view body,
                           const std::function<bool()>& caller_has_left)>
      answer;
  // Such a request gets a thread of its own. The others never queue behind it.
  std::function<bool(std::string_view path)> may_wait;
};

// Serves until the process ends. The socket's file stays, so that an engine that starts before the
// next daemon finds a plugin that is down, not one that is gone.
Result<void> ServeHttp(UniqueFd listener, HttpHandler handler);

}  // namespace csi_shim::plugin
