// The daemon's side of safe defaults.
#include <sys/resource.h>

#include <csignal>
#include <filesystem>

#include "daemon_rig/daemon_test.h"
#include "fakes/findings.h"

namespace csi_shim::test {
namespace {

class DaemonDefaults : public DaemonTest {
 protected:
  static bool TakesAWrite(const AbsolutePath& directory) {
    return RunToEnd({"sh", "-c", R"(mkdir -p "$0/new" && rmdir "$0/new")", directory.str()})
               .exit_code == 0;
  }
};

TEST_F(DaemonDefaults, ATargetIsSealedFromTheMomentItIsDeclaredUntilItIsWithdrawn) {
  SKIP_WITHOUT_ROOT();
  std::vector mounts = {Want("v", "new/a"), Want("v", "mine"), Want("v", "open")};
  driver().Stop();
  MakeDirectory(Target("mine"));
  StartDaemon();
  Apply(mounts);
  for (const char* name : {"new/a", "mine", "open"})
    EXPECT_FALSE(TakesAWrite(Target(name))) << name;
  mounts.back().request.target_options.seal = false;
  Apply(mounts);
  EXPECT_TRUE(Eventually([&] { return TakesAWrite(Target("open")); }));
  ApplyAndWait({});
  EXPECT_FALSE(Exists(Target("new/a")));
  EXPECT_TRUE(Exists(Target("mine")) && TakesAWrite(Target("mine")));
}

TEST_F(DaemonDefaults, ADriverThatKeepsFailingHasTheSealLiftedOnlyOnce) {
  SKIP_WITHOUT_ROOT();
  std::atomic<int> unsealed = 0;
  driver().Always(Rpc::kPublish,
                  Before([&](const DriverCall&) { unsealed += Exists(Target("a")) ? 0 : 1; },
                         Fail(Code::kInternal)));
  StartDaemon();
  Apply({Want("v", "a")});
  ASSERT_TRUE(Eventually([&] { return driver().Count(Rpc::kPublish) >= 6; }));
  StopDaemon(SIGTERM);
  driver().AwaitIdle();
  EXPECT_EQ(unsealed, 1);
}

TEST_F(DaemonDefaults, DoctorHasAWayOutOfAWithdrawalThatTheDriverWillNotConfirm) {
  StartDaemon();
  ApplyAndWait({Want("v", "a")});
  driver().Always(Rpc::kUnpublish, ActThenFail(Code::kInternal));
  Apply({});
  ASSERT_TRUE(EventuallySays("v", "scripted failure"));
  std::vector<Found> findings;
  ASSERT_TRUE(
      Eventually([&] { return !(findings = FindingsOf(Shim({"doctor", "--json"}))).empty(); }));
  EXPECT_THAT(findings.front().fix, HasSubstr("umount --force"));
  EXPECT_TRUE(Eventually([&] { return RunFix(findings.front()).exit_code == 0; }));
  EXPECT_THAT(VolumesInUse(), IsEmpty());
}

TEST_F(DaemonDefaults, AFirstStartOnAFullDiskLeavesNoLockBehind) {
  MountTmpfs(root(), "size=256k");
  RunToEnd({"cp", "/dev/zero", (root() / "ballast").str()});
  StartDaemon();
  std::filesystem::remove((root() / "ballast").str());
  EXPECT_THAT(ShimOnDriver({"mount", "v", Target("a").str(), "--timeout", "20s"}), Exits(0));
  ApplyAndWait({Want("w", "b")});
  EXPECT_TRUE(Exists(layout().FormatFile()));
}

TEST_F(DaemonDefaults, AWatchdogsAbortEndsIt) {
  StartDaemon();
  const rlimit no_core = {};
  ASSERT_EQ(prlimit(daemon().pid(), RLIMIT_CORE, &no_core, nullptr), 0);
  EXPECT_THAT(StopDaemon(SIGABRT), Exits(128 + SIGABRT));
}

}  // namespace
}  // namespace csi_shim::test
