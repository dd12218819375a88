#include "volume_plugin/http_server.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/thread.h>
#include <fcntl.h>
#include <poll.h>

#include <memory>
#include <system_error>
#include <thread>

#include "base/log.h"

namespace csi_shim::plugin {
namespace {

// libevent keeps `request` until it is answered, also after its connection has closed.
struct Exchange {
  const HttpHandler& handler;
  event_base* loop;
  evhttp_request* request;
  UniqueFd connection;
  std::string path;
  std::string body;
  HttpAnswer answer = {HTTP_SERVUNAVAIL,
                       R"({"Err":"csi-shim is short of threads or descriptors"})"};

  void Work() {
    answer = handler.answer(path, body, [this] {
      pollfd watched = {.fd = connection.get()};
      return poll(&watched, 1, 0) > 0;
    });
  }

  // On the loop's thread. It takes `self` over.
  static void Send(evutil_socket_t /*none*/, short /*events*/, void* self) {
    const std::unique_ptr<Exchange> exchange(static_cast<Exchange*>(self));
    const HttpAnswer& answer = exchange->answer;
    evhttp_request* request = exchange->request;
    evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
                      "application/vnd.docker.plugins.v1+json");
    evbuffer_add(evhttp_request_get_output_buffer(request), answer.json.data(), answer.json.size());
    evhttp_send_reply(request, answer.status, nullptr, nullptr);
  }
};

bool WorkOnThread(Exchange* exchange) try {
  std::thread([exchange] {
    exchange->Work();
    event_base_once(exchange->loop, -1, EV_TIMEOUT, &Exchange::Send, exchange, nullptr);
  }).detach();
  return true;
} catch (const std::system_error&) {
  return false;
}

void OnRequest(evhttp_request* request, void* handler) {
  evhttp_connection* connection = evhttp_request_get_connection(request);
  evbuffer* input = evhttp_request_get_input_buffer(request);
  std::string body(evbuffer_get_length(input), '\0');
  evbuffer_remove(input, body.data(), body.size());
  auto* exchange = new Exchange{.handler = *static_cast<const HttpHandler*>(handler),
                                .loop = evhttp_connection_get_base(connection),
                                .request = request,
                                .path = evhttp_request_get_uri(request),
                                .body = std::move(body)};
  if (exchange->handler.may_wait(exchange->path)) {
    exchange->connection.Reset(fcntl(
        bufferevent_getfd(evhttp_connection_get_bufferevent(connection)), F_DUPFD_CLOEXEC, 0));
    if (exchange->connection && WorkOnThread(exchange)) return;
  } else {
    exchange->Work();
  }
  Exchange::Send(-1, 0, exchange);
}

}  // namespace

Result<void> ServeHttp(UniqueFd listener, HttpHandler handler) {
  constexpr ev_ssize_t kLargestPart = 1 << 20;
  event_set_log_callback([](int /*severity*/, const char* message) {
    Log(LogLevel::kDebug, "libevent: {}", message);
  });
  evthread_use_pthreads();
  event_base* loop = event_base_new();
  evhttp* http = loop == nullptr ? nullptr : evhttp_new(loop);
  if (http == nullptr || evhttp_accept_socket(http, listener.get()) != 0)
    return Failed("cannot start an HTTP server");
  evhttp_set_max_headers_size(http, kLargestPart);
  evhttp_set_max_body_size(http, kLargestPart);
  evhttp_set_allowed_methods(http, EVHTTP_REQ_POST);
  std::thread([loop, http, listener = std::move(listener), handler = std::move(handler)]() mutable {
    evhttp_set_gencb(http, OnRequest, &handler);
    event_base_dispatch(loop);
  }).detach();
  return {};
}

}  // namespace csi_shim::plugin
