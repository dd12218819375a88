// The real, unmodified Docker and Podman.
#include <csignal>
#include <iostream>

#include "base/text.h"
#include "os/unix_socket.h"
#include "support/checkout.h"
#include "support/transcript.h"
#include "volume_plugin/engine_host.h"
#include "volume_plugin/plugin_test.h"

namespace csi_shim::test {
namespace {

struct Setting {
  std::string engine;
  bool has_own_process = false;  // Whether the driver does.
};

class Engines : public PluginTest, public testing::WithParamInterface<Setting> {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_ROOT();
    host_.emplace(sandbox(), PluginSocket().Parent());
    StartPlugin();
    StartEngine();
    ASSERT_THAT(Engine({"import", EngineHost::kImage, "busybox"}), Exits(0));
    if (!GetParam().has_own_process) return;
    served_.emplace(
        ShimWords(sandbox() / "driver", {"loop-driver", "--endpoint", DriverSocket().str()}));
    ASSERT_TRUE(Eventually([&] { return AcceptsConnections(DriverSocket()); }));
  }

  void TearDown() override {
    if (dockerd_ && HasFailure()) std::cerr << dockerd_->err();
    PluginTest::TearDown();
  }

  AbsolutePath DriverSocket() { return sandbox() / "driver.sock"; }
  static bool IsDocker() { return GetParam().engine == "docker"; }

  void StartEngine() {
    if (!IsDocker()) return;
    dockerd_.emplace(
        host_.value().Inside({"dockerd", "--live-restore", "--storage-driver=vfs", "--bridge=none",
                              "--iptables=false", "--ip6tables=false", "--ip-forward=false",
                              "--ip-masq=false", "--exec-opt=native.cgroupdriver=cgroupfs"}));
    ASSERT_TRUE(Eventually([&] { return Engine({"ps"}).exit_code == 0; })) << dockerd_->err();
  }

  // Podman has no daemon. What stays with a container is its monitor.
  void KillEngine() {
    const char* pid_file = IsDocker() ? "/run/docker.pid" : "/run/monitor.pid";
    ASSERT_THAT(RunToEnd(host_.value().Inside(
                    {"sh", "-ec", R"sh(kill -9 "$(cat "$0")"; rm "$0")sh", pid_file})),
                Exits(0));
    if (IsDocker()) dockerd_.value().Finish();
  }

  ProgramResult Engine(const Words& words) {
    return RunToEnd(host_.value().Inside(Words{GetParam().engine} + words));
  }
  // A line of the manual. Podman takes Docker's words.
  ProgramResult Type(const std::string& line) {
    const Words shell = {"bash",
                         "-c",
                         R"(cd "$0"; PATH=$1:$PATH; export CSI_SHIM_ROOT=$2; )" +
                             ReplaceAll(line, "docker ", GetParam().engine + " "),
                         sandbox().path().str(),
                         BuiltProgram(""),
                         root().str()};
    return RunToEnd(line.starts_with("docker ") ? host_.value().Inside(shell) : shell);
  }
  ProgramResult Run(const Words& options, const Words& command) {
    return Engine(Words{"run", "--network=none", "--stop-signal=KILL"} + options +
                  Words{"busybox"} + command);
  }
  std::string Read(const std::string& file) {
    return Run({"--rm", "-v", "orders:/data"}, {"cat", "/data/" + file}).out;
  }
  ProgramResult Write(const std::string& container, const std::string& file) {
    return Engine({"exec", container, "sh", "-c", fmt::format("echo {0} >/data/{0}", file)});
  }

  void CreateAndFill() {
    const Words served =
        GetParam().has_own_process ? Words{"-o", "endpoint=" + DriverSocket().str()} : Words{};
    const Words timeout = IsDocker() ? Words{} : Words{"-o", "o=timeout=120"};
    EXPECT_THAT(Engine({"volume", "create", "--driver", "csi-shim", "-o", "sise=1", "orders"}).err,
                HasSubstr("unknown option"));
    ASSERT_THAT(Engine(Words{"volume", "create", "--driver", "csi-shim", "-o", "size=32Mi"} +
                       served + timeout + Words{"orders"}),
                Exits(0));
    EXPECT_EQ(Run({"--rm", "-v", "orders:/seeded"}, {"ls", "-A", "/seeded"}).out, "hello\n");
    EXPECT_TRUE(IsEventuallyReleased());
    EXPECT_EQ(Read("hello"), "hello\n");
  }

  void ShareAndCopy() {
    const Words monitor = IsDocker() ? Words{} : Words{"--conmon-pidfile=/run/monitor.pid"};
    ASSERT_THAT(Run(Words{"-d", "--name=first", "-v", "orders:/data"} + monitor, {"sleep", "1000"}),
                Exits(0));
    ASSERT_THAT(Run({"-d", "--name=second", "-v", "orders:/data"}, {"sleep", "1000"}), Exits(0));
    ASSERT_THAT(Write("second", "shared"), Exits(0));
    EXPECT_THAT(Engine({"cp", "first:/data/shared", (sandbox() / "copy").str()}), Exits(0));
    EXPECT_EQ(ReadText(sandbox() / "copy"), "shared\n");
    ASSERT_THAT(Engine({"rm", "-f", "second"}), Exits(0));
    EXPECT_THAT(Shim({"doctor"}), ExitsSaying(0, "0 errors, 0 warnings"));
  }

 private:
  std::optional<Background> served_;
  std::optional<EngineHost> host_;
  std::optional<Background> dockerd_;
};

TEST_P(Engines, AVolumeKeepsItsDataThroughContainersAndKills) {
  ASSERT_NO_FATAL_FAILURE(CreateAndFill());
  ASSERT_NO_FATAL_FAILURE(ShareAndCopy());

  StopDaemon(SIGKILL);
  EXPECT_THAT(Write("first", "without-us"), Exits(0));
  StartPlugin();
  ASSERT_NO_FATAL_FAILURE(KillEngine());
  ASSERT_NO_FATAL_FAILURE(StartEngine());
  EXPECT_EQ(ReadText(TargetOf("orders") / "data/without-us"), "without-us\n");
  EXPECT_EQ(Read("shared"), "shared\n");
  EXPECT_THAT(Engine({"volume", "rm", "orders"}), Not(Exits(0)));
  EXPECT_EQ(LayersAt(TargetOf("orders")), 1);

  // Podman reports the monitor's death, and has stopped the container by then.
  Engine({"stop", "first"});
  EXPECT_THAT(Engine({"rm", "-f", "first"}), Exits(0));
  EXPECT_EQ(Read("without-us"), "without-us\n");
  EXPECT_THAT(Engine({"volume", "rm", "orders"}), Exits(0));
  EXPECT_THAT(JsonOf(Shim({"list", "--all", "--json"}))["volumes"], IsEmpty());
  EXPECT_THAT(sandbox().LoopDevices(), IsEmpty());
}

using EnginesAlone = Engines;

TEST_P(EnginesAlone, TheUpkeepPageRunsAsPrinted) {
  const auto exchanges =
      ExchangesIn(CodeIn(ReadText(InCheckout("docs/upkeep.md")), "shell-session"));
  ASSERT_THAT(exchanges, Not(IsEmpty()));
  for (const ShownCommand& exchange : exchanges) {
    const ProgramResult ran = Type(exchange.command);
    ASSERT_THAT(ran, Exits(exchange.exit_code)) << exchange.command;
    ASSERT_PRED2(IsAsShown, Trim(ran.out), exchange.output) << exchange.command;
  }
  EXPECT_THAT(JsonOf(Shim({"list", "--all", "--json"}))["volumes"], IsEmpty());
}

TEST_P(EnginesAlone, AWorkloadThatIsNotRootCanWrite) {
  const Words owner =
      IsDocker() ? Words{"-o", "uid=70", "-o", "gid=71"} : Words{"-o", "o=uid=70,gid=71"};
  for (const auto& [name, options] :
       std::map<std::string, Words>{{"owned", owner}, {"grouped", {"-o", "fsGroup=71"}}}) {
    ASSERT_THAT(Engine(Words{"volume", "create", "--driver", "csi-shim", "-o", "size=16m"} +
                       options + Words{name}),
                Exits(0));
    // The image has files there, which are root's, and which the first run copies.
    for (int run = 0; run < 2; ++run) {
      EXPECT_THAT(Run({"--rm", "--user=70:71", "-v", name + ":/seeded"},
                      {"sh", "-c", "echo >>/seeded/mine"}),
                  Exits(0))
          << name << run;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Real, EnginesAlone, testing::Values(Setting{"docker"}, Setting{"podman"}),
                         [](const auto& test) { return test.param.engine; });
INSTANTIATE_TEST_SUITE_P(Real, Engines,
                         testing::Values(Setting{"docker"}, Setting{"docker", true},
                                         Setting{"podman"}, Setting{"podman", true}),
                         [](const auto& test) {
                           return test.param.engine +
                                  (test.param.has_own_process ? "_served" : "_built_in");
                         });

}  // namespace
}  // namespace csi_shim::test
