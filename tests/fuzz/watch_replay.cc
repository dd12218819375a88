#include "fuzz/watch_replay.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstdlib>
#include <stdexcept>

#include "base/unique_fd.h"
#include "kube/object_cache.h"

namespace csi_shim::test {
namespace {

// An HTTP server that runs on its caller's thread.
class LoopbackServer {
 public:
  LoopbackServer() : listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    setenv("no_proxy", "*", 1);
    sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    if (bind(listener_.get(), generic, size) != 0 || listen(listener_.get(), SOMAXCONN) != 0 ||
        getsockname(listener_.get(), generic, &size) != 0) {
      throw std::runtime_error(OsError("listening on", "loopback").message);
    }
    url_ = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
  }

  const std::string& url() const { return url_; }

  // Answers the next request. Returns once the client has hung up, so is done with the body.
  void Answer(std::string_view body, std::size_t chunk_size) const {
    std::string reply =
        "HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n";
    for (std::size_t at = 0; at < body.size(); at += chunk_size) {
      const std::string_view chunk = body.substr(at, chunk_size);
      reply += fmt::format("{:x}\r\n{}\r\n", chunk.size(), chunk);
    }
    reply += "0\r\n\r\n";
    const UniqueFd connection = Accept();
    std::array<char, 4096> request;
    const auto receive = [&] {
      return TEMP_FAILURE_RETRY(read(connection.get(), request.data(), request.size())) > 0;
    };
    if (!receive()) throw std::runtime_error("the client sent no request");
    // This fails when the client refuses an event and leaves.
    for (std::string_view rest = reply; !rest.empty();) {
      const ssize_t sent =
          TEMP_FAILURE_RETRY(send(connection.get(), rest.data(), rest.size(), MSG_NOSIGNAL));
      if (sent < 0) return;
      rest.remove_prefix(sent);
    }
    while (receive()) {
    }
  }

  void DropWaitingRequests() const {
    for (pollfd waiting = {listener_.get(), POLLIN};
         TEMP_FAILURE_RETRY(poll(&waiting, 1, 0)) > 0;) {
      Accept();
    }
  }

 private:
  UniqueFd Accept() const {
    return UniqueFd(static_cast<int>(
        TEMP_FAILURE_RETRY(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC))));
  }

  UniqueFd listener_;
  std::string url_;
};

}  // namespace

WatchOutcome ReplayWatch(std::string_view stream, std::size_t chunk_size) {
  static const LoopbackServer server;
  const std::string list = fmt::format(
      R"({{"kind": "List", "metadata": {{"resourceVersion": "1"}}, "items": [{{"metadata": {{"name": "{}"}}}}]}})",
      kListedName);
  WatchOutcome outcome;
  kube::ApiClient api({.server = server.url()});
  kube::ObjectCache cache(
      api, {.collection = "/pods",
            .on_change = [&](const std::string& key) { outcome.announced.push_back(key); },
            .on_listed = [&] { outcome.announced.clear(); }});
  cache.Start();
  server.Answer(list, list.size());
  server.Answer(stream, chunk_size);
  cache.Stop();
  server.DropWaitingRequests();
  for (const std::string& key : cache.Keys())
    outcome.objects[key] = kube::Serialize(*cache.Find(key));
  return outcome;
}

}  // namespace csi_shim::test
