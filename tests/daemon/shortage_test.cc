// Short of descriptors, or of a reader for its log, the daemon goes on.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <csignal>

#include "daemon_rig/daemon_test.h"

namespace csi_shim::test {
namespace {

class Shortage : public DaemonTest {
 protected:
  [[nodiscard]] bool EventuallyAnswers() const {
    return Eventually([&] {
      const auto api = ApiClient::Connect(layout());
      return api && api->List({.timeout = std::chrono::seconds(1)});
    });
  }
};

TEST_F(Shortage, TheApiComesBackAfterItsSocketIsDeleted) {
  StartDaemon({"--resync-period", "1s"});
  ASSERT_EQ(unlink(layout().ApiSocket().c_str()), 0);
  ASSERT_TRUE(EventuallyAnswers());
  ApplyAndWait({Want("v", "a")});
}

TEST_F(Shortage, TheApiComesBackAfterTooManyConnections) {
  StartDaemon({"--resync-period", "1s"});
  ASSERT_TRUE(EventuallyAnswers());
  const rlimit few = {64, 64};
  ASSERT_EQ(prlimit(daemon().pid(), RLIMIT_NOFILE, &few, nullptr), 0);
  sockaddr_un address = {.sun_family = AF_UNIX};
  layout().ApiSocket().str().copy(address.sun_path, sizeof address.sun_path - 1);
  std::vector<UniqueFd> clients;
  while (clients.size() < 80) {
    clients.emplace_back(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    ASSERT_EQ(connect(clients.back().get(), reinterpret_cast<sockaddr*>(&address), sizeof address),
              0);
  }
  ASSERT_TRUE(Eventually([&] { return daemon().err().find("open files") != std::string::npos; }));
  clients.clear();
  ASSERT_TRUE(EventuallyAnswers());
  ApplyAndWait({Want("v", "a")});
}

TEST_F(Shortage, MountsAndSigtermGoOnWhileNobodyReadsTheLog) {
  const AbsolutePath fifo = sandbox() / "log";
  ASSERT_EQ(mkfifo(fifo.c_str(), 0600), 0);
  const UniqueFd log(open(fifo.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC));
  while (write(log.get(), "x", 1) == 1) {
  }
  Background unread(Words{"sh", "-c", R"(exec "$@" 2>"$0")", fifo.str()} + OnRoot({"serve", "-v"}));
  ASSERT_TRUE(EventuallyAnswers());
  ApplyAndWait({Want("v", "a")});
  EXPECT_THAT(unread.Stop(SIGTERM), Exits(0));
}

TEST_F(Shortage, ACommandWithTooFewDescriptorsEndsWithAnError) {
  driver();
  for (int limit = 8; limit <= 20; ++limit) {
    const ProgramResult result = RunToEnd(
        Words{"env", "ASAN_OPTIONS=detect_leaks=0", "prlimit", fmt::format("--nofile={}", limit)} +
        OnDriver({"drivers"}));
    EXPECT_LE(result.exit_code, 4) << limit << result.err;
  }
}

}  // namespace
}  // namespace csi_shim::test
