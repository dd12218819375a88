// A failure whose cause we know says so, and what it advises works.
#include <sys/mount.h>

#include <csignal>

#include "commands/command_test.h"
#include "os/unix_socket.h"

namespace csi_shim::test {
namespace {

using KnownCause = CommandTest;

TEST_F(KnownCause, ADriverInAContainerLacksTheRootOrTheTargets) {
  ASSERT_EQ(mount(nullptr, sandbox().path().c_str(), nullptr, MS_SHARED, nullptr), 0);
  MakeDirectory(root());
  MakeDirectory(sandbox() / "mnt");
  const AbsolutePath socket = sandbox() / "run/csi.sock";
  const Words mount = {"mount", "vol", Target("a").str(), "--endpoint", socket.str()};
  const auto in_container = [&](const std::string& script, const AbsolutePath& path,
                                const Words& words) {
    const Background served(
        Words{"unshare", "--mount", "--propagation", "unchanged", "sh", "-c",
              script + R"(; exec "$@")", path.str()} +
        ShimWords(sandbox() / "driver", {"loop-driver", "--endpoint", socket.str()}));
    EXPECT_TRUE(Eventually([&] { return AcceptsConnections(socket); }));
    EXPECT_THAT(
        Shim({"create", "vol", "--endpoint", socket.str(), "--parameter", "backing=directory"}),
        Exits(0));
    ProgramResult result = Shim(words);
    served.Signal(SIGKILL);
    EXPECT_TRUE(Eventually([&] { return !AcceptsConnections(socket); }));
    return result;
  };
  for (const AbsolutePath& hidden : {root(), sandbox() / "mnt"}) {
    const ProgramResult failed =
        in_container(R"(mount --make-rslave /; mount -t tmpfs own "$0")", hidden, mount);
    EXPECT_THAT(failed, ExitsSaying(1, "the driver does not see our directory " + hidden.str()));
    EXPECT_THAT(failed.err, HasSubstr(":rshared"));
  }
  EXPECT_THAT(in_container("true", root(), mount), Exits(0));
}

TEST_F(KnownCause, ADriverThatWantsReadOnlyMountsWritableOnPurpose) {
  driver().Always(kPublish, InsteadOfActing([&](const DriverCall&) {
                    BindMount(driver().DirectoryOf("vol"), Target("a"));
                  }));
  EXPECT_THAT(Mount("vol", "a", {"--read-only"}), ExitsSaying(1, "(--no-verify)"));
  EXPECT_THAT(Mount("vol", "a", {"--read-only", "--no-verify"}), Exits(0));
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(KnownCause, ADriverSpeaksACsiBeforeVersionOne) {
  constexpr const char* kOldDriver = R"(
import concurrent.futures, grpc, sys
server = grpc.server(concurrent.futures.ThreadPoolExecutor(1))
info = grpc.unary_unary_rpc_method_handler(lambda request, context: b"\x0a\x03old")
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("csi.v0.Identity", {"GetPluginInfo": info})])
server.add_insecure_port("unix:" + sys.argv[1])
server.start()
server.wait_for_termination())";
  const AbsolutePath socket = sandbox() / "old.sock";
  const Background old({"/usr/bin/python3", "-c", kOldDriver, socket.str()});
  ASSERT_TRUE(Eventually([&] { return AcceptsConnections(socket); })) << old.err();
  EXPECT_THAT(Shim({"create", "vol", "--endpoint", socket.str()}), ExitsSaying(1, "before 1.0"));
  driver().Always(kPluginInfo, Fail(Code::kUnimplemented));
  EXPECT_THAT(ShimOnDriver({"create", "vol"}), AllOf(Exits(1), Not(ExitsSaying(1, "before 1.0"))));
}

}  // namespace
}  // namespace csi_shim::test
