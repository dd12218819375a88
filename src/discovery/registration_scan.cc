#include "discovery/registration_scan.h"

#include <future>
#include <optional>

#include "base/log.h"
#include "discovery/registrar_client.h"
#include "discovery/socket_tree.h"

namespace csi_shim {
namespace {

Result<Registration> AskSocket(const FoundSocket& found, const Call& call) {
  const SocketFile socket = CSI_TRY(SocketFile::Open(found.target));
  CSI_TRY(socket.CheckListening());
  const PluginInfo info = CSI_TRY(RegistrarClient(socket).GetInfo(call));
  return RegistrationOf(info, found.path);
}

}  // namespace

std::vector<Registration> ScanRegistrations(const AbsolutePath& directory, const Call& call) {
  const auto sockets = FindSockets(directory);
  if (!sockets) {
    Log(LogLevel::kDebug, "{}", sockets.error().message);
    return {};
  }
  const Call quick = AtMost(call, std::chrono::seconds(1));
  std::vector<std::future<Result<Registration>>> answers;
  for (const FoundSocket& socket : *sockets) {
    answers.push_back(std::async(std::launch::async, [&] { return AskSocket(socket, quick); }));
  }
  std::vector<Registration> registrations;
  for (std::size_t i = 0; i < answers.size(); ++i) {
    if (auto answer = answers[i].get()) {
      registrations.push_back(*std::move(answer));
    } else {
      Log(LogLevel::kDebug, "passing over {}: {}", (*sockets)[i].path, answer.error().message);
    }
  }
  return registrations;
}

}  // namespace csi_shim
