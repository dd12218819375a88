#include "loop_driver/loop_driver.h"

#include "base/log.h"
#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/invocation.h"
#include "cli/options.h"
#include "csi/socket_server.h"
#include "library/user_input.h"
#include "loop_driver/registrar.h"
#include "os/resolve_path.h"

namespace csi_shim::cli {
namespace {

constexpr Option kStateDirectory = {"--state-dir", "DIR",
                                    "Where its volumes are kept [ROOT/csi-shim/loop]"};
constexpr Option kRegistrationDirectory = {"--registration-dir", "DIR",
                                           "Register with the daemon or kubelet that watches DIR"};

Result<int> RunLoopDriver(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  if (invocation.endpoints().node.empty()) {
    return Usage("loop-driver needs a socket to listen on").WithHint("add --endpoint SOCKET");
  }
  const AbsolutePath socket = CSI_TRY(SocketOfEndpoint(invocation.endpoints().node));
  AbsolutePath state = invocation.engine().layout().LoopDriverState();
  if (const auto directory = arguments.Find(kStateDirectory))
    state = CSI_TRY(ResolvePath(*directory));

  LoopDriver driver(state);
  const auto server = CSI_TRY(SocketServer::Start(socket, driver.services()));
  std::unique_ptr<Registrar> registrar;
  if (const auto text = arguments.Find(kRegistrationDirectory)) {
    const AbsolutePath directory = CSI_TRY(ResolvePath(*text));
    registrar = CSI_TRY(Registrar::Start(directory, socket));
  }
  Log(LogLevel::kInfo, "serving {} on {}, with its volumes in {}", kLoopDriverName, socket, state);
  WaitForStop(invocation.call().stop);
  return invocation.Print("{}", "");
}

}  // namespace

Command LoopDriverCommand() {
  return {"loop-driver",
          kDriverGroup,
          "Serve the built-in driver on --endpoint, until stopped",
          {kStateDirectory, kRegistrationDirectory},
          {"loop-driver --endpoint /run/loop/csi.sock",
           "loop-driver --endpoint /run/loop/csi.sock --registration-dir "
           "/var/lib/kubelet/plugins_registry"},
          RunLoopDriver};
}

}  // namespace csi_shim::cli
