
#include <csignal>
#include <cstdlib>

#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/config_file.h"
#include "cli/interrupt.h"
#include "cli/invocation.h"
#include "cli/likely_slips.h"
#include "cli/options.h"
#include "daemon/daemon.h"
#include "library/user_input.h"

namespace csi_shim::cli {
namespace {

constexpr Option kVerifyPeriod = {"--verify-period", "TIME",
                                  "How often drivers are asked what is attached [60s]"};
constexpr Option kResyncPeriod = {"--resync-period", "TIME",
                                  "How often records, sockets and mounts get a full look [60s]"};
constexpr Option kMaxCalls = {"--max-calls-per-driver", "N",
                              "How many of one driver's volumes are worked on at once [64]"};
constexpr Option kMetricsAddress = {"--metrics-address", "HOST:PORT",
                                    "Serve Prometheus metrics there [off]"};
constexpr Option kSocketGroup = {"--socket-group", "GROUP",
                                 "Let this group use the API, which is as good as root"};
constexpr Option kVolumePlugin = {"--volume-plugin", "SOCKET",
                                  "Serve volumes to Docker and Podman there [off]"};
constexpr Option kLogFormat = {"--log-format", "FORMAT", "text or json [text, or json with --json]",
                               kOptional, "text json"};
constexpr Option kNodeName = {"--node-name", "NAME",
                              "Mount the volumes of the pods on this Kubernetes Node"};
constexpr Option kKubeconfig = {
    "--kubeconfig", "FILE", "The cluster and the credentials [those of the pod that it runs in]"};
constexpr Option kRegisterNode = {
    "--register-node", "", "Create the Node and keep it Ready, for a host with no other agent"};

Result<std::optional<kube::Membership>> ReadMembership(const Arguments& arguments) {
  if (arguments.Has(kNodeName)) {
    CSI_TRY(ReadOption(arguments, kNodeName, kube::CheckNodeName));
    return CSI_TRY(kube::LoadMembership(arguments.Find(kKubeconfig), arguments.Get(kNodeName),
                                        arguments.Has(kRegisterNode)));
  }
  for (const Option& option : {kKubeconfig, kRegisterNode}) {
    if (arguments.Has(option))
      return Usage("{} needs {}", arguments.OriginOf(option), kNodeName.name);
  }
  return std::nullopt;
}

Result<DaemonOptions> ReadDaemonOptions(const Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  DaemonOptions options = {.call_timeout = invocation.call().timeout};
  if (arguments.Has(kMetricsAddress))
    options.metrics_address = CSI_TRY(ReadOption(arguments, kMetricsAddress, ParseMetricsAddress));
  if (invocation.flex_directory()) options.flex_directory = *invocation.flex_directory();
  for (const auto& [option, period] : {std::pair(&kVerifyPeriod, &options.verify_period),
                                       std::pair(&kResyncPeriod, &options.resync_period)}) {
    if (!arguments.Has(*option)) continue;
    *period = CSI_TRY(ReadOption(arguments, *option, ParseDuration));
  }
  if (const auto text = arguments.Find(kMaxCalls)) {
    options.max_calls_per_driver = ParseInteger<std::size_t>(*text).value_or(0);
    if (options.max_calls_per_driver == 0)
      return Usage("{} must be a number above 0", arguments.OriginOf(kMaxCalls));
  }
  if (arguments.Has(kSocketGroup))
    options.socket_group = CSI_TRY(ReadOption(arguments, kSocketGroup, ParseGroupId));
  if (arguments.Has(kVolumePlugin))
    options.plugin_socket = CSI_TRY(ReadOption(arguments, kVolumePlugin, SocketOfEndpoint));
  options.cluster = CSI_TRY(ReadMembership(arguments));
  return options;
}

Result<void> ConfigureDaemonLogging(const Invocation& invocation) {
  const std::string format =
      invocation.arguments().Find(kLogFormat).value_or(invocation.wants_json() ? "json" : "text");
  if (format != "text" && format != "json")
    return Usage("{} must be text or json", invocation.arguments().OriginOf(kLogFormat));
  ConfigureLogging(invocation.log_level(), format == "json" ? LogFormat::kJson : LogFormat::kText);
  return {};
}

// Such a path starts where the daemon does, which under systemd is not where the file was written.
void WarnOfRelativePaths(const Arguments& arguments) {
  for (const Option& option : GlobalOptions() + ServeCommand().options) {
    const std::string value = arguments.Get(option);
    if (!option.TakesPath() || arguments.OriginOf(option) == option.name ||
        value.starts_with('/') || value.starts_with("unix:/"))
      continue;
    Log(LogLevel::kWarning, "{} is a relative path, which starts at the working directory",
        arguments.OriginOf(option));
  }
}

Result<int> RunServe(Invocation& invocation) {
  const DaemonOptions options = CSI_TRY(ReadDaemonOptions(invocation));
  CSI_TRY(ConfigureDaemonLogging(invocation));
  WarnOfRelativePaths(invocation.arguments());
  std::signal(SIGPIPE, SIG_IGN);  // Losing the reader of its log must not end it.
  EngineOptions wiring = invocation.DefaultEngineOptions();
  if (invocation.arguments().Has(kEndpoint)) {
    const auto name = CSI_TRY(invocation.NamedDriver());
    wiring.drivers.configured[name.value()] = invocation.endpoints();
  }
  const AbsolutePath& root = invocation.engine().layout().root();
  WarnOfPrivateNamespace(invocation, invocation.engine().layout().Plugins());
  Daemon* daemon = CSI_TRY(Daemon::Start(root, std::move(wiring), options));
  Log(LogLevel::kInfo, "serving {}", root);

  WaitForStop(invocation.call().stop);
  daemon->Stop(std::chrono::steady_clock::now() + std::chrono::seconds(1));
  Log(LogLevel::kInfo, "stopped; every mount stays in place");
  // No destructor may run: it could wait for a thread that is stuck in the kernel.
  std::_Exit(invocation.Print("{}", ""));
}

}  // namespace

Command ServeCommand() {
  return {"serve",
          kDaemonGroup,
          "Run the daemon, which keeps volumes as they are declared",
          {kConfig, kVerifyPeriod, kResyncPeriod, kMaxCalls, kMetricsAddress, kSocketGroup,
           kVolumePlugin, kLogFormat, kNodeName, kKubeconfig, kRegisterNode},
          {"serve", "serve --config /etc/csi-shim/config.yaml --metrics-address 127.0.0.1:9808",
           "serve --volume-plugin /run/docker/plugins/csi-shim.sock",
           "serve --kubeconfig db-1.kubeconfig --node-name db-1 --register-node"},
          RunServe};
}

}  // namespace csi_shim::cli
