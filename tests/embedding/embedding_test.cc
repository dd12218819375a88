// Programs that are built outside the project, against what it installs.
#include <fcntl.h>
#include <sys/stat.h>

#include <csignal>

#include "daemon_rig/daemon_test.h"
#include "os/descriptor_io.h"
#include "support/checkout.h"

namespace csi_shim::test {
namespace {

class Embedding : public DaemonTest {
 protected:
  // Gives the prefix.
  std::string Install() {
    const AbsolutePath build =
        Must(AbsolutePath::Parse(BuiltProgram("csi-shim"))).Parent().Parent();
    MustRun({"cmake", "--install", build.str(), "--prefix", (sandbox() / "prefix").str()});
    return (sandbox() / "prefix").str();
  }

  // Gives the directory of its programs.
  std::string Build(std::string_view project) {
    std::string build = (sandbox() / "build").str();
    MustRun({"cmake", "-G", "Ninja", "-S", InCheckout(project).str(), "-B", build,
             "-DCMAKE_PREFIX_PATH=" + Install(),
             std::string("-DCMAKE_CXX_COMPILER=") + CXX_COMPILER,
             std::string("-DCMAKE_CXX_FLAGS=") + CXX_FLAGS});
    MustRun({"cmake", "--build", build});
    return build;
  }
};

TEST_F(Embedding, AProgramRunsWithOrWithoutItsOwnCsiCode) {
  const std::string build = Build("tests/embedding/guests");
  for (const std::string program : {"life_cycle", "own_protocol"}) {
    const ProgramResult ran =
        RunToEnd({fmt::format("{}/{}", build, program), root().str(), driver().name(),
                  driver().endpoint(), program, Target("a").str()});
    ASSERT_THAT(ran, Exits(0));
    EXPECT_THAT(ran.out, testing::EndsWith(
                             fmt::format("in use: {0}\n1 known, 0 not\nfree: {0}\n", program)));
    EXPECT_EQ(ran.err, "");
    EXPECT_EQ(ReadText(driver().DirectoryOf(program) / "greeting"), "hello\n");
    EXPECT_THAT(Leftovers(), IsEmpty());
  }
}

// The control plane of one of the manual's agents.
class ExampleAgent : public Embedding {
 protected:
  void LiveAndDie(const Words& program) {
    program_ = program +
               Words{root().str(), driver().name(), driver().endpoint(), (sandbox() / "mnt").str()};
    ASSERT_EQ(Restart(), "in use:\n");
    ShareAndGrow();
    DieWhileStarting();
    DieWhileStopping();
  }

 private:
  void ShareAndGrow() {
    EXPECT_EQ(Order("create data 4096"), "created data\nin use:\n");
    EXPECT_EQ(Order("start data web"), "running web\nin use: data\n");
    EXPECT_EQ(Order("start data log"), "running log\nin use: data\n");
    EXPECT_EQ(ReadText(Target("log") / "web"), "hello\n");
    EXPECT_EQ(driver().Calls(Rpc::kPublish).at(1).context, (StringMap{{"task", "log"}}));
    EXPECT_EQ(Order("usage data"), "used 300 of 1000\nin use: data\n");
    EXPECT_EQ(Order("grow data 8192"), "grown to 8192\nin use: data\n");
    EXPECT_EQ(driver().Calls(Rpc::kNodeExpand).at(0).bytes, 8192);
    EXPECT_EQ(Order("stop ../log"), "failed: unknown order\nin use: data\n");
    EXPECT_EQ(Order("stop log"), "in use: data\n");
  }

  void DieWhileStarting() {
    const Barrier barrier;
    driver().Next(Rpc::kStage, ActThenWaitAt(barrier));
    Send("start other cron");
    barrier.AwaitArrivals();
    agent_->Stop(SIGKILL);
    driver().Always(Rpc::kPublish, Fail(Code::kUnavailable), "other");
    barrier.Open();
    EXPECT_EQ(Restart(), "running web\nin use: data\n");
  }

  void DieWhileStopping() {
    const Barrier barrier;
    driver().Next(Rpc::kUnpublish, ActThenWaitAt(barrier));
    Send("stop web");
    barrier.AwaitArrivals();
    agent_->Stop(SIGKILL);
    barrier.Open();
    EXPECT_THAT(Restart(), Not(HasSubstr("running")));
    EXPECT_TRUE(Eventually([&] {
      return Leftovers() == Words{OwnFile("data", "created.json").Parent().str()};
    })) << testing::PrintToString(Leftovers());
    EXPECT_EQ(ReadText(driver().DirectoryOf("data") / "log"), "hello\n");
  }

  std::string Restart() {
    const AbsolutePath pipe = sandbox() / "orders";
    if (!Exists(pipe)) mkfifo(pipe.c_str(), 0600);
    orders_ = UniqueFd(open(pipe.c_str(), O_RDWR | O_CLOEXEC));
    agent_.emplace(Words{"sh", "-c", R"(exec "$@" <"$0")", pipe.str()} + program_);
    heard_ = 0;
    return Answer();
  }

  void Send(const std::string& order) { Must(WriteAll(orders_.get(), order + "\n", "an order")); }

  std::string Order(const std::string& order) {
    Send(order);
    return Answer();
  }

  std::string Answer() {
    std::string said;
    const bool is_whole = Eventually([&] {
      said = agent_->out().substr(heard_);
      return said.find("in use:") != std::string::npos && said.ends_with('\n');
    });
    if (!is_whole) throw std::runtime_error("the agent gave no answer: " + said + agent_->err());
    heard_ += said.size();
    return said;
  }

  Words program_;
  UniqueFd orders_;
  std::optional<Background> agent_;
  std::size_t heard_ = 0;
};

TEST_F(ExampleAgent, OnTheLibrary) {
  LiveAndDie({Build("docs/examples/node_agent") + "/node_agent"});
}

TEST_F(ExampleAgent, OnTheApi) {
  const std::string prefix = Install();
  const std::string stubs = sandbox().path().str();
  MustRun({"protoc", "-I", prefix + "/share/csi-shim/proto", "--python_out", stubs, "--grpc_out",
           stubs, "--plugin=protoc-gen-grpc=/usr/bin/grpc_python_plugin", "csishim.proto"});
  StartDaemon();
  LiveAndDie({"env", "PYTHONPATH=" + stubs, "/usr/bin/python3",
              prefix + "/share/doc/csi-shim/docs/examples/python_agent/agent.py"});
}

}  // namespace
}  // namespace csi_shim::test
