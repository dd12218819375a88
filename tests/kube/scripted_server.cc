#include "kube/scripted_server.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <tuple>

#include "kube/rig/control_plane.h"
#include "os/descriptor_io.h"

namespace csi_shim::test {
namespace {

// Without its headers. Empty if the client left first.
std::string ReadHttpRequest(int connection, std::stop_token stop) {
  constexpr std::string_view kLength = "Content-Length: ";
  std::string text;
  std::array<char, 4096> buffer;
  while (!WaitUntilReadable({connection}, TimePoint::max(), stop).empty()) {
    const ssize_t count = read(connection, buffer.data(), buffer.size());
    if (count <= 0) break;
    text.append(buffer.data(), count);
    const std::size_t end = text.find("\r\n\r\n");
    if (end == std::string::npos) continue;
    const std::size_t header = text.find(kLength);
    const std::size_t length = header < end ? std::stoul(text.substr(header + kLength.size())) : 0;
    const std::string body = text.substr(end + 4);
    if (body.size() == length) return text.substr(0, text.find("HTTP/1.1")) + body;
  }
  return "";
}

}  // namespace

ScriptedServer::ScriptedServer() {
  EnterPrivateNetwork();
  listener_.Reset(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address = {AF_INET, htons(8080), {htonl(INADDR_LOOPBACK)}};
  if (bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      listen(listener_.get(), SOMAXCONN) != 0) {
    throw std::runtime_error(OsError("listening on", "loopback").message);
  }
  thread_ = std::jthread([this](std::stop_token stop) { Serve(stop); });
}

void ScriptedServer::Reply(int status, const std::string& body, const std::string& headers) {
  const std::lock_guard lock(mutex_);
  replies_.push_back(
      fmt::format("HTTP/1.1 {} Scripted\r\nConnection: close\r\n{}\r\n{}", status, headers, body));
}

std::string ScriptedServer::Request(std::size_t index) {
  std::ignore = Eventually([&] {
    const std::lock_guard lock(mutex_);
    return index < requests_.size();
  });
  const std::lock_guard lock(mutex_);
  return requests_.at(index);
}

void ScriptedServer::Serve(std::stop_token stop) {
  while (!WaitUntilReadable({listener_.get()}, TimePoint::max(), stop).empty()) {
    const UniqueFd connection(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    Answer(connection.get(), stop);
  }
}

void ScriptedServer::Answer(int connection, std::stop_token stop) {
  const std::string request = ReadHttpRequest(connection, stop);
  std::unique_lock lock(mutex_);
  requests_.push_back(request);
  lock.unlock();
  std::ignore = Eventually([&] {
    const std::lock_guard again(mutex_);
    if (replies_.empty()) return stop.stop_requested();
    std::ignore = WriteAll(connection, replies_.front(), "a connection");
    replies_.pop_front();
    return true;
  });
}

}  // namespace csi_shim::test
