// With no option given, no command destroys the wrong thing, drops a request in silence, or gives a
// false all-clear.
#include "commands/command_test.h"
#include "fakes/findings.h"
#include "os/unix_socket.h"

namespace csi_shim::test {
namespace {

class Defaults : public CommandTest {
 protected:
  Words Deleted() {
    Words handles;
    for (const DriverCall& call : driver().Calls(kDelete)) handles.push_back(call.volume);
    return handles;
  }
};

TEST_F(Defaults, AnAmbiguousNameDeletesAndGrowsNothing) {
  StartDriver({.handle_prefix = "id-"});
  ASSERT_THAT(ShimOnDriver({"create", "data"}), Exits(0));
  ASSERT_THAT(Shim({"create", "data", "--driver", "loop", "--parameter", "backing=directory"}),
              Exits(0));
  EXPECT_THAT(Shim({"delete", "data"}), ExitsSaying(2, "kubernetes.io/csi/loop.csi-shim^data"));
  EXPECT_THAT(Shim({"expand", "data", "--size", "2Gi"}), ExitsSaying(2, "ambiguous"));
  // Within one driver too: one volume's handle is another's name.
  ASSERT_THAT(ShimOnDriver({"create", "id-data"}), Exits(0));
  EXPECT_THAT(ShimOnDriver({"delete", "id-data"}), ExitsSaying(2, "ambiguous"));
  EXPECT_THAT(Deleted(), IsEmpty());
  for (int i = 0; i < 2; ++i) {
    EXPECT_THAT(Shim({"delete", "data", "--driver", "loop"}), Exits(0));
    EXPECT_THAT(ShimOnDriver({"delete", "kubernetes.io/csi/scripted.example^id-data"}), Exits(0));
  }
  EXPECT_THAT(Deleted(), testing::Each("id-data"));
}

TEST_F(Defaults, ARepeatedDeleteDoesNotTakeTheNameForAHandle) {
  StartDriver({.handle_prefix = "id-"});
  ASSERT_THAT(ShimOnDriver({"create", "data"}), Exits(0));
  EXPECT_THAT(ShimOnDriver({"delete", "data"}), ExitsSaying(0, "deleted scripted.example/id-data"));
  EXPECT_THAT(ShimOnDriver({"delete", "data"}), ExitsSaying(0, "nothing was deleted"));
  ASSERT_THAT(ShimOnDriver({"create", "data"}), Exits(0));
  EXPECT_THAT(ShimOnDriver({"delete", "data"}), Exits(0));
  EXPECT_THAT(Deleted(), ElementsAre("id-data", "id-data"));
}

TEST_F(Defaults, AVolumeThatAnotherNodeHasIsDeletedOnlyByForce) {
  for (const bool gets_volumes : {true, false}) {
    StartDriver({.gets_volumes = gets_volumes});
    ASSERT_THAT(ShimOnDriver({"create", "db"}), Exits(0));
    driver().Next(gets_volumes ? kGetVolume : kListVolumes, Fail(Code::kUnavailable));
    EXPECT_THAT(Shim({"delete", "db"}), ExitsSaying(4, "whether another node has it"));
    driver().SetAttached("db", true);
    EXPECT_THAT(Shim({"delete", "db"}), ExitsSaying(3, "attached to node node-1"));
    EXPECT_THAT(Deleted(), IsEmpty());
    ASSERT_THAT(Mount("db", "a"), Exits(0));
    EXPECT_THAT(Shim({"delete", "db", "--force"}), ExitsSaying(3, "in use"));
    ASSERT_THAT(Umount("a"), Exits(0));
    driver().SetAttached("db", true);
    EXPECT_THAT(Shim({"delete", "db", "--force"}), Exits(0));
    EXPECT_THAT(Deleted(), ElementsAre("db"));
  }
}

TEST_F(Defaults, AReservedParameterIsObeyedOrRefused) {
  const auto create = [&](const std::string& pair, const Words& more = {}) {
    return ShimOnDriver(Words{"create", "v", "--parameter", "csi.storage.k8s.io/" + pair} + more);
  };
  EXPECT_THAT(create("fstype=xfs", {"--fs-type", "ext4"}), ExitsSaying(2, "differ"));
  EXPECT_THAT(create("provisioner-secret-name=s"), ExitsSaying(2, "--secrets"));
  EXPECT_THAT(create("fs-type=xfs"), ExitsSaying(2, "no driver acts on it"));
  ASSERT_THAT(create("fstype=xfs", {"--parameter", "csi.storage.k8s.io/pvc/name=c"}), Exits(0));
  ASSERT_THAT(Mount("v", "a"), Exits(0));
  EXPECT_EQ(driver().Calls(kCreate).at(0).parameters,
            (StringMap{{"csi.storage.k8s.io/pvc/name", "c"}}));
  EXPECT_EQ(driver().Calls(kStage).at(0).fs_type, "xfs");
}

TEST_F(Defaults, WhatWasAskedForAndNotDoneIsSaid) {
  EXPECT_THAT(Mount("a", "a", {"--mount-flag", "noexec,nosuid", "--mount-flag", "key=hidden"}).err,
              AllOf(HasSubstr("did not apply noexec and nosuid"), Not(HasSubstr("hidden"))));
  EXPECT_EQ(Mount("b", "b", {"--mount-flag", "noexec", "--mount-flag", "exec"}).err, "");
  driver().Next(kPublish, InsteadOfActing([&](const DriverCall&) {
                  BindMount(StagingOf("c"), Target("c"), /*read_only=*/true);
                }));
  EXPECT_THAT(Mount("c", "c", {"--fs-group", "7"}).err, HasSubstr("the group 7 was passed over"));
}

TEST_F(Defaults, AFailureComesWithWhatCouldExplainIt) {
  StartDriver({.publish_context = {{"devicePath", "/dev/no-such-disk"}}});
  driver().Always(kStage, Fail(Code::kPermissionDenied));
  EXPECT_THAT(Mount("v", "a").err, AllOf(HasSubstr("the call had no secrets"),
                                         HasSubstr("no block device at the publish context's")));
}

TEST_F(Defaults, HealthStatusesHaveTheirReleasedNumbers) {
  int number = 0;
  for (const std::string name : {"DEGRADED", "INACCESSIBLE", "DATA_LOSS", "status 4"}) {
    StartDriver({.has_health_call = true, .ailment = "ill", .health_status = ++number});
    ASSERT_THAT(Mount("v", "a"), Exits(0));
    EXPECT_EQ(JsonOf(Shim({"stats", "v", "--json"}))["condition"],
              (Json{{"abnormal", number < 4}, {"message", name + ": ill"}}));
    EXPECT_THAT(Shim({"doctor"}), Exits(number < 4 ? 1 : 0));
  }
  for (const char* method :
       {"ControllerGetVolumeHealth", "ControllerListVolumeHealth", "NodeGetStorageHealth"}) {
    EXPECT_THAT(ShimOnDriver({"call", method}), ExitsSaying(1, "UNIMPLEMENTED"));
  }
}

TEST_F(Defaults, ARootThatCannotBeSeenGivesNoAllClear) {
  const auto expect_refusals = [&](const std::string& text) {
    for (const char* command : {"in-use", "doctor"})
      EXPECT_THAT(Shim({command}), ExitsSaying(3, text)) << command;
  };
  expect_refusals("does not exist");
  for (const bool stages : {false, true}) {
    StartDriver({.stages = stages});
    ASSERT_THAT(Mount(stages ? "staged" : "plain", stages ? "a" : "b"), Exits(0));
    for (const AbsolutePath& covered : {root(), layout().Plugins(), layout().Own()}) {
      MountTmpfs(covered);
      expect_refusals("a mount covers the root");
      Unmount(covered);
    }
  }
  EXPECT_THAT(VolumesInUse(), ElementsAre("plain", "staged"));
}

TEST_F(Defaults, DoctorNamesTheRootOfARunningKubelet) {
  const AbsolutePath its_root = sandbox() / "kubelet";
  MakeDirectory(its_root / "pod-resources");
  const Background kubelet({"/usr/bin/python3", "-c",
                            "import socket, sys, signal; s = socket.socket(socket.AF_UNIX); "
                            "s.bind(sys.argv[1]); s.listen(99); signal.pause()",
                            Layout(its_root).KubeletSocket().str()});
  ASSERT_TRUE(Eventually([&] { return AcceptsConnections(Layout(its_root).KubeletSocket()); }));
  EXPECT_THAT(Shim({"doctor"}), ExitsSaying(3, "a kubelet is running on " + its_root.str()));
  MakeDirectory(root());
  const auto findings = FindingsOf(Shim({"doctor", "--json"}));
  ASSERT_THAT(findings, ElementsAre(Is("error", "view-partial", its_root)));
  EXPECT_THAT(RunFix(findings.front()), ExitsSaying(0, "under " + its_root.str()));
  EXPECT_THAT(
      RunToEnd({"unshare", "--mount", "sh", "-c", R"(mount -t tmpfs none /var/lib && "$0" doctor)",
                BuiltProgram("csi-shim")}),
      ExitsSaying(0, "under " + its_root.str()));
}

}  // namespace
}  // namespace csi_shim::test
