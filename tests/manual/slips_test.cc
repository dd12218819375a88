// What a newcomer is likely to get wrong gets an answer that leads on.
#include <csignal>

#include "fakes/shim_test.h"

namespace csi_shim::test {
namespace {

using Slip = ShimTest;

TEST_F(Slip, HelpAndVersionAreCommandsOnlyInACommandsPlace) {
  EXPECT_THAT(Shim({"help"}), ExitsSaying(0, "Exit codes"));
  EXPECT_THAT(Shim({"help", "mount"}), ExitsSaying(0, "Usage: csi-shim mount"));
  EXPECT_EQ(Shim({"version"}).out, Shim({"--version"}).out);
  EXPECT_THAT(Shim({"--driver", "help", "detach", "help"}), ExitsSaying(0, "is not attached"));
}

TEST_F(Slip, AMistypedRootIsNotTakenForAHealthyOne) {
  for (const char* command : {"list", "in-use", "doctor"}) {
    const int exit_code = command == std::string_view("list") ? 0 : 3;
    EXPECT_THAT(Shim({command}), ExitsSaying(exit_code, root().str() + " does not exist"));
  }
  MakeDirectory(root());
  EXPECT_EQ(Shim({"doctor"}).err, "");
}

TEST_F(Slip, AVolumeAndATargetInEachOthersPlaceAreNamed) {
  const std::string target = Target("a").str();
  ASSERT_THAT(ShimOnDriver({"mount", "vol", target}), Exits(0));
  EXPECT_THAT(Shim({"umount", "vol"}), ExitsSaying(0, "\"vol\" is a volume"));
  EXPECT_THAT(Shim({"unstage", target}), ExitsSaying(0, "csi-shim umount " + target));
  EXPECT_THAT(Shim({"detach", target}), ExitsSaying(0, "csi-shim umount " + target));
  EXPECT_EQ(Shim({"umount", "other"}).err + Shim({"detach", "other"}).err, "");
  EXPECT_EQ(LayersAt(Target("a")), 1);
}

TEST_F(Slip, InspectTakesATargetAsMountDid) {
  ASSERT_THAT(ShimOnDriver({"mount", "vol", Target("a").str()}), Exits(0));
  const Words beside_it = {"env", "--chdir", Target("a").Parent().str()};
  EXPECT_THAT(RunToEnd(beside_it + OnRoot({"inspect", "a"})), ExitsSaying(0, "volume vol"));
  EXPECT_THAT(RunToEnd(beside_it + OnRoot({"inspect", "b"})), Exits(1));
}

TEST_F(Slip, AMissingDriverComesWithAWayToNameOrStartOne) {
  EXPECT_THAT(Shim({"create", "data"}), ExitsSaying(2, "--driver loop"));
  EXPECT_THAT(Shim({"conformance", "--endpoint", (sandbox() / "none.sock").str()}),
              ExitsSaying(4, "--driver-command"));
}

TEST_F(Slip, ExpandHasADryRunLikeTheOthers) {
  EXPECT_THAT(ShimOnDriver({"expand", "vol", "--size", "2Gi", "--dry-run"}),
              ExitsSaying(0, "would expand scripted.example/vol to 2 GiB"));
  EXPECT_THAT(driver().Changes(), IsEmpty());
}

TEST_F(Slip, DoctorNamesTheProcessThatKeepsAnUnmountFromFinishing) {
  const std::string target = Target("a").str();
  ASSERT_THAT(ShimOnDriver({"mount", "vol", target}), Exits(0));
  Background shell({"sh", "-c", R"(cd "$0" && echo ready && exec sleep 600)", target});
  ASSERT_TRUE(Eventually([&] { return !shell.out().empty(); }));
  EXPECT_THAT(Shim({"doctor"}), Exits(0));

  driver().Next(Rpc::kUnpublish, Fail(Code::kInternal, "target is busy"));
  ASSERT_THAT(Shim({"umount", target}), Exits(4));
  EXPECT_THAT(Shim({"doctor"}), ExitsSaying(1, fmt::format("fix mount-held {}\n", shell.pid())));
  shell.Stop(SIGKILL);
  EXPECT_THAT(Shim({"umount", target}), Exits(0));
}

}  // namespace
}  // namespace csi_shim::test
