// Running the daemon: its options, its drivers, and what it tells those who watch over it.
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <csignal>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "daemon_rig/daemon_test.h"
#include "daemon_rig/reserved_port.h"

namespace csi_shim::test {
namespace {

using Serving = DaemonTest;

UniqueFd BindUnix(const AbsolutePath& path, int type) {
  MakeDirectory(path.Parent());
  UniqueFd fd(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  sockaddr_un address = {.sun_family = AF_UNIX};
  path.str().copy(address.sun_path, sizeof address.sun_path - 1);
  if (bind(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
    throw std::runtime_error("cannot bind " + path.str());
  }
  return fd;
}

TEST_F(Serving, RefusesASecondDaemonAndKeepsTheFirst) {
  StartDaemon();
  EXPECT_THAT(Shim({"serve"}), ExitsSaying(3, "another daemon"));
  EXPECT_THAT(Api().List({}), Succeeds());
  EXPECT_EQ(RunToEnd({"stat", "--format=%a", layout().ApiSocket().str()}).out, "600\n");
}

TEST_F(Serving, AlwaysRefusesAKubeletsRoot) {
  const UniqueFd kubelet = BindUnix(layout().KubeletSocket(), SOCK_STREAM);
  listen(kubelet.get(), 8);
  EXPECT_THAT(Shim({"serve", "--ignore-kubelet"}), ExitsSaying(3, "kubelet"));
  EXPECT_FALSE(Exists(layout().Own()));
}

TEST_F(Serving, ADriverThatRegistersWakesItsVolumesAheadOfTheirBackoff) {
  StartDaemon();
  DesiredMount by_name = Want("v", "a");
  by_name.endpoints = {};
  Apply({by_name});
  std::chrono::system_clock::time_point next_attempt;
  ASSERT_TRUE(Eventually([&] {
    next_attempt = Find("v")->next_attempt.value_or(next_attempt);
    return next_attempt > std::chrono::system_clock::now() + std::chrono::seconds(6);
  }));
  driver().Register(layout().Registrations());
  ASSERT_TRUE(Eventually([&] { return driver().Count(Rpc::kAttach) > 0; }));
  EXPECT_LT(std::chrono::system_clock::now(), next_attempt);
  EXPECT_TRUE(Eventually([&] { return driver().IsRegistered(); }));
  EXPECT_THAT(Shim({"drivers", "--json"}),
              ExitsSaying(0, R"("name":"scripted.example","kind":"csi")"));
}

TEST_F(Serving, UsesTheBuiltInDriverHostedOrRegistered) {
  StartDaemon();
  const AbsolutePath socket = sandbox() / "loop.sock";
  const Background served(OnRoot({"loop-driver", "--endpoint", socket.str(), "--registration-dir",
                                  layout().Registrations().str()}));
  EXPECT_TRUE(Eventually(
      [&] { return Must(Api().ListDrivers({})).at(0).endpoint == "unix://" + socket.str(); }));

  ASSERT_THAT(Shim({"create", "data", "--driver", "loop", "--size", "16Mi"}), Exits(0));
  ApplyAndWait({{{{"loop", "data"}, Target("a")}, {}, "default"}});
  EXPECT_EQ(LayersAt(Target("a")), 1);
  ApplyAndWait({});
  EXPECT_THAT(sandbox().LoopDevices(), IsEmpty());
}

TEST_F(Serving, ExportsMetrics) {
  const ReservedPort port;
  driver().Register(layout().Registrations());
  StartDaemon({"--metrics-address", port.str()});
  ApplyAndWait({Want("v", "a")});
  ASSERT_TRUE(Eventually([&] { return driver().IsRegistered(); }));
  EXPECT_THAT(
      port.Get("/metrics"),
      AllOf(HasSubstr(R"(_seconds_count{driver="scripted.example",result="ok",step="stage"} 1)"),
            HasSubstr("csi_shim_volumes{state=\"staged\"} 1"), HasSubstr("csi_shim_queue_depth "),
            HasSubstr("csi_shim_registered_drivers 1")));
  EXPECT_TRUE(Eventually([&] {
    return port.Get("/metrics").find("csi_shim_volume_used_bytes{driver=") != std::string::npos;
  }));
  EXPECT_THAT(StopDaemon(SIGTERM), Exits(0));
}

TEST_F(Serving, SaysWhenItCannotHaveItsMetricsAddress) {
  const ReservedPort port;
  port.Occupy();
  EXPECT_THAT(Shim({"serve", "--metrics-address", port.str()}), ExitsSaying(2, "is taken"));
  EXPECT_THAT(Shim({"serve", "--metrics-address", "nonsense"}), ExitsSaying(2, "HOST:PORT"));
}

TEST_F(Serving, TellsTheServiceManager) {
  const UniqueFd manager = BindUnix(sandbox() / "notify", SOCK_DGRAM);
  std::string heard;
  const auto hears = [&](std::string_view message) {
    return Eventually([&] {
      std::array<char, 256> buffer{};
      while (recv(manager.get(), buffer.data(), buffer.size() - 1, 0) > 0) heard += buffer.data();
      return heard.find(message) != std::string::npos;
    });
  };
  StartDaemon({}, {"NOTIFY_SOCKET=" + (sandbox() / "notify").str(), "WATCHDOG_USEC=900000"});
  EXPECT_TRUE(hears("READY=1"));
  EXPECT_TRUE(hears("WATCHDOG=1"));
  daemon().Signal(SIGTERM);
  EXPECT_TRUE(hears("STOPPING=1"));
}

TEST_F(Serving, TakesAConfigFileThatFlagsOverride) {
  const AbsolutePath config = sandbox() / "config.yaml";
  WriteText(
      config,
      "\xEF\xBB\xBFlog-format: json\r\nroot: /proc/nowhere # the flag wins\r\nverbose: true\r\n");
  StartDaemon({"--config", config.str()});
  ApplyAndWait({Want("a \"quoted\"\nname", "a")});
  const std::string log = StopDaemon(SIGTERM).err;
  EXPECT_THAT(log, HasSubstr(R"("level":"debug")"));
  for (const auto line : Split(Trim(log), '\n')) EXPECT_TRUE(nlohmann::json::accept(line)) << line;

  WriteText(config, "\nresync-perod: 5s\n");
  EXPECT_THAT(Shim({"serve", "--config", config.str()}),
              AllOf(ExitsSaying(2, "line 2"), ExitsSaying(2, "did you mean resync-period?")));
  WriteText(config, "resync-period: soon\n");
  EXPECT_THAT(Shim({"serve", "--config", config.str()}), ExitsSaying(2, "not a duration"));
}

TEST_F(Serving, TakesAConfigFileAsPeopleWriteIt) {
  const AbsolutePath config = sandbox() / "config.yaml";
  for (const auto& [text, cause] : StringMap{{"root: ~/state", "only a shell"},
                                             {"flex-dir: $HOME/drivers", "only a shell"},
                                             {"root: /srv/state\n  verbose", "more than one line"},
                                             {"verbose: perhaps", "true or false"}}) {
    WriteText(config, text);
    EXPECT_THAT(Shim({"serve", "--config", config.str()}),
                AllOf(ExitsSaying(2, "line 1"), ExitsSaying(2, cause)));
  }
  WriteText(config,
            "x-period: &period 30s\nresync-period: *period\nverbose: yes\npod-logs: logs\n");
  StartDaemon({"--config", config.str()});
  EXPECT_THAT(daemon().err(), HasSubstr("line 4: pod-logs is a relative path"));
}

TEST_F(Serving, SaysWhereABadValueWasGiven) {
  const AbsolutePath config = sandbox() / "config.yaml";
  for (const auto& [key, value] : StringMap{{"resync-period", "soon"},
                                            {"timeout", "soon"},
                                            {"max-calls-per-driver", "0"},
                                            {"log-format", "xml"},
                                            {"metrics-address", "9808"},
                                            {"node-name", "A,b"},
                                            {"endpoint", "tcp://a"},
                                            {"volume-plugin", "tcp://a"},
                                            {"driver", "no such"},
                                            {"kubeconfig", "without-a-node-name"}}) {
    WriteText(config, fmt::format("# A comment.\n{}: {}\n", key, value));
    EXPECT_THAT(Shim({"serve", "--config", config.str()}),
                ExitsSaying(2, fmt::format("{}: line 2: {}", config, key)));
    EXPECT_THAT(Shim({"serve", "--config", config.str(), "--" + key, value}),
                ExitsSaying(2, "csi-shim: --" + key));
  }
}

}  // namespace
}  // namespace csi_shim::test
