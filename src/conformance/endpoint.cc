#include "conformance/endpoint.h"

#include <netdb.h>
#include <sys/socket.h>

#include <memory>
#include <set>

#include "base/text.h"
#include "os/descriptor_io.h"
#include "os/processes.h"
#include "os/system_disk.h"
#include "os/unix_socket.h"

namespace csi_shim::conformance {
namespace {

// As the links in /proc/PID/fd spell them.
std::set<std::string> SocketsListeningOn(int port) {
  constexpr std::string_view kListening = "0A";
  constexpr std::size_t kLargestTable = std::size_t{64} << 20U;
  std::set<std::string> sockets;
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    const auto text = ReadFile(table, kLargestTable);
    if (!text) continue;
    for (const std::string_view line : Split(*text, '\n')) {
      auto fields = Split(line, ' ');
      std::erase(fields, "");
      if (fields.size() > 9 && fields[1].ends_with(fmt::format(":{:04X}", port)) &&
          fields[3] == kListening)
        sockets.insert(fmt::format("socket:[{}]", fields[9]));
    }
  }
  return sockets;
}

}  // namespace

Result<Endpoint> Endpoint::OfTcp(std::string_view address) {
  const std::size_t colon = address.rfind(':');
  if (colon == std::string_view::npos ||
      ParseInteger<std::uint16_t>(address.substr(colon + 1)).value_or(0) == 0)
    return Usage("{} is not HOST:PORT", Quoted(address));
  Endpoint endpoint;
  endpoint.host_ = colon == 0 ? "localhost" : address.substr(0, colon);
  endpoint.port_ = address.substr(colon + 1);
  return endpoint;
}

Result<void> Endpoint::CheckListening() const {
  if (!is_tcp()) return CSI_TRY(SocketFile::Open(socket_)).CheckListening();
  const std::string host = host_.starts_with('[') ? host_.substr(1, host_.size() - 2) : host_;
  const addrinfo wanted = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int problem = getaddrinfo(host.c_str(), port_.c_str(), &wanted, &found); problem != 0)
    return Retry("connecting to {}: {}", Url(), gai_strerror(problem));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owned(found, freeaddrinfo);
  for (; found != nullptr; found = found->ai_next) {
    const UniqueFd client(::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const timeval limit = {.tv_sec = 5};
    setsockopt(client.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    if (connect(client.get(), found->ai_addr, found->ai_addrlen) == 0) return {};
  }
  return OsError("connecting to", Url()).As(ErrorCode::kRetry);
}

pid_t Endpoint::Listener() const {
  if (!is_tcp()) return ListenerOf(socket_).value_or(0);
  const std::set<std::string> sockets = SocketsListeningOn(ParseInteger<int>(port_).value_or(0));
  const auto pids = OtherProcesses();
  for (const pid_t pid : pids ? *pids : std::vector<pid_t>()) {
    const AbsolutePath descriptors = AbsolutePath() / fmt::format("proc/{}/fd", pid);
    const auto names = SystemDisk().List(descriptors);
    for (const std::string& name : names ? *names : std::vector<std::string>()) {
      const auto link = SystemDisk().ReadLink(descriptors / name);
      if (link && *link && sockets.contains(**link)) return pid;
    }
  }
  return 0;
}

}  // namespace csi_shim::conformance
