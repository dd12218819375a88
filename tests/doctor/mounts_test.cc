// Findings about mounts, their holders, devices and drivers, each beside a healthy look-alike.
#include <sys/mount.h>

#include <list>

#include "base/text.h"
#include "doctor/kubelet_node.h"
#include "fakes/faulty_filesystem.h"

namespace csi_shim::test {
namespace {

using DoctorMounts = KubeletNode;

TEST_F(DoctorMounts, FindsABrokenMount) {
  SKIP_WITHOUT_ROOT();
  FaultyFilesystem filesystem(driver().DirectoryOf("vol"));
  Run("pod-a", "vol");
  EXPECT_THAT(Examine(), IsEmpty());
  filesystem.FailWith(ESTALE);
  EXPECT_THAT(OnNode({"doctor"}),
              AllOf(ExitsSaying(1, "Stale file handle"), ExitsSaying(1, "causes  mount-broken")));
  EXPECT_THAT(Examine({"--mute", "mount-broken"}), IsEmpty());
  EXPECT_THAT(OnNode({"doctor", "--mute", "broken"}), ExitsSaying(2, "no kind"));
  filesystem.Die();
  const auto findings = Examine({"--repair"});
  ASSERT_THAT(findings,
              ElementsAre(Is("error", "mount-broken", StagingOf("vol"), "not connected")));
  EXPECT_THAT(RunFix(findings[0]), Exits(0));
  EXPECT_THAT(MountsUnder(root()), IsEmpty());
}

TEST_F(DoctorMounts, ReportsTwentyHungMountsAndTheRest) {
  SKIP_WITHOUT_ROOT();
  std::list<FaultyFilesystem> filesystems;
  for (int i = 0; i < 20; ++i) {
    const std::string handle = fmt::format("hung-{}", i);
    filesystems.emplace_back(driver().DirectoryOf(handle));
    Run("pod-a", handle);
  }
  Run("pod-b", "well");
  EXPECT_THAT(Examine(), IsEmpty());
  unlink(RecordOf("hung-7").c_str());
  for (const FaultyFilesystem& filesystem : filesystems) filesystem.Hang();

  const auto findings = Examine({"--repair"});
  EXPECT_THAT(findings,
              AllOf(SizeIs(20), testing::Each(testing::Field(&Found::kind, "mount-hung"))));
  EXPECT_THAT(findings, Contains(Is("error", "mount-hung", StagingOf("hung-19"))));
  EXPECT_EQ(ReadText(RecordOf("hung-7")), RecordText("hung-7"));
  EXPECT_THAT(Shim({"inspect", "pod-a"}), ExitsSaying(0, "hung-19"));
}

TEST_F(DoctorMounts, DoesNotLookAtATargetInsideAHungFilesystem) {
  SKIP_WITHOUT_ROOT();
  ASSERT_THAT(ShimOnDriver({"mount", "vol", Target("share/a").str()}), Exits(0));
  Unmount(Target("share/a"));
  const FaultyFilesystem filesystem(Target("share"));
  filesystem.Hang();
  EXPECT_THAT(Examine({"--repair"}),
              ElementsAre(Is("error", "mount-hung", Target("share"), "around")));
  EXPECT_THAT(RunFix(Examine().at(0)), Exits(0));
  EXPECT_EQ(LayersAt(Target("share")), 0U);
}

TEST_F(DoctorMounts, AStrangersMountAndADeletedSourceHaveFixes) {
  ASSERT_THAT(ShimOnDriver({"mount", "vol", Target("a").str()}), Exits(0));
  Unmount(Target("a"));
  MountTmpfs(Target("a"));
  FixOnly(Is("error", "mount-foreign", Target("a")));
  ASSERT_THAT(Shim({"mount", "vol", Target("a").str()}), Exits(0));
  EXPECT_THAT(Examine(), IsEmpty());

  unlink((driver().DirectoryOf("vol") / kCanary).c_str());
  rmdir(driver().DirectoryOf("vol").c_str());
  const auto findings = Examine();
  ASSERT_THAT(findings, Contains(Is("error", "mount-broken", StagingOf("vol"), "is deleted")));
  EXPECT_THAT(RunFix(findings[0]), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(DoctorMounts, PassesOnTheDriversWord) {
  StartDriver({.ailment = "a replica is down"}).Register(root() / "plugins_registry");
  NamePod("pod-a", "shop/orders-0");
  Run("pod-a", "vol");
  const auto findings = Examine();
  ASSERT_THAT(findings,
              ElementsAre(Is("error", "volume-abnormal", StagingOf("vol"), "pod shop/orders-0")));
  EXPECT_THAT(RunFix(findings[0]), ExitsSaying(1, "a replica is down"));
  StartDriver({}).Register(root() / "plugins_registry");
  EXPECT_THAT(RunFix(findings[0]), Exits(0));
}

TEST_F(DoctorMounts, TellsStackedMountsFromTwins) {
  ShareTheRoot();
  const AbsolutePath target = Run("pod-a", "vol");
  ASSERT_GT(LayersAt(target), 1U);
  EXPECT_THAT(Examine(), IsEmpty());
  // Otherwise the new layers would propagate to the staging path too.
  ASSERT_EQ(mount(nullptr, target.c_str(), nullptr, MS_PRIVATE, nullptr), 0);
  MountTmpfs(target);
  MountTmpfs(target);
  const auto findings = Examine({"--repair"});
  ASSERT_THAT(findings, ElementsAre(Is("warning", "mount-stacked", target, "3 mounts")));
  EXPECT_THAT(RunFix(findings[0]), Exits(0));
  EXPECT_EQ(ReadText(target / kCanary), "vol");
  EXPECT_THAT(Shim({"umount", target.str()}), Exits(0));
}

TEST_F(DoctorMounts, NamesAForeignBind) {
  BindMount(driver().DirectoryOf("vol"), sandbox() / "earlier");
  Run("pod-a", "vol");
  Publish("pod-b", "pv-two", "two", driver().DirectoryOf("vol"));
  EXPECT_THAT(Examine(), IsEmpty());
  BindMount(StagingOf("vol"), sandbox() / "backup");
  const auto findings = Examine({"--repair"});
  ASSERT_THAT(findings, ElementsAre(Is("warning", "mount-held", StagingOf("vol"), "/backup")));
  EXPECT_THAT(RunFix(findings[0]), Exits(0));
  EXPECT_THAT(Examine(), IsEmpty());
}

TEST_F(DoctorMounts, NamesAProcessThatKeepsAnUnusedStageBusy) {
  const AbsolutePath target = Run("pod-a", "vol");
  Background shell(
      {"sh", "-c", R"(cd "$0" && echo ready && exec sleep 600)", StagingOf("vol").str()});
  ASSERT_TRUE(Eventually([&] { return !shell.out().empty(); }));
  EXPECT_THAT(Examine(), IsEmpty());
  ASSERT_THAT(Shim({"unpublish", target.str()}), Exits(0));
  EXPECT_THAT(Examine(),
              ElementsAre(Is("warning", "staged-unused", StagingOf("vol")),
                          Is("warning", "mount-held", StagingOf("vol"), Process(shell))));
}

TEST_F(DoctorMounts, NamesAContainerButNotOneThatPropagationReaches) {
  ShareTheRoot();
  const auto node_plugin = InOtherNamespace("true", "slave");
  const AbsolutePath target = Run("pod-a", "vol");
  MakeDirectory(sandbox() / "data");
  const auto container =
      InOtherNamespace(fmt::format("mount --bind {} {}", target, sandbox() / "data"), "slave");
  EXPECT_THAT(Examine(), IsEmpty());
  ASSERT_THAT(Shim({"unpublish", target.str()}), Exits(0));
  const auto findings = Examine();
  ASSERT_THAT(findings,
              ElementsAre(Is("warning", "staged-unused", StagingOf("vol")),
                          Is("warning", "mount-held", StagingOf("vol"), Process(*container))));
  EXPECT_THAT(RunFix(findings[1]), Exits(0));
  EXPECT_THAT(Examine(), SizeIs(1));
}

TEST_F(DoctorMounts, NamesTheNamespaceThatHoldsTheDevice) {
  SKIP_WITHOUT_ROOT();
  ASSERT_THAT(Shim({"create", "data", "--driver", "loop", "--size", "16Mi"}), Exits(0));
  ASSERT_THAT(Shim({"mount", "data", Target("a").str()}), Exits(0));
  const AbsolutePath staging = layout().StagingPath(Must(VolumeKey::Of({"loop.csi-shim", "data"})));
  MakeDirectory(sandbox() / "data");
  const auto container = InOtherNamespace(fmt::format("mount --bind {0} {1}; umount {0} {2}",
                                                      Target("a"), sandbox() / "data", staging));
  EXPECT_THAT(Examine(), IsEmpty());
  ASSERT_THAT(Shim({"umount", Target("a").str()}), Exits(4));
  EXPECT_THAT(Examine(), Contains(Is("warning", "mount-held", staging, Process(*container))));
}

TEST_F(DoctorMounts, KeepsAnEmptyDirectoryThatIsMountedElsewhere) {
  Run("pod-live", "vol");
  const AbsolutePath held = PodTarget("pod-a", "pv");
  MakeDirectory(held);
  MakeDirectory(PodTarget("pod-b", "pv"));
  const auto other = InOtherNamespace(fmt::format("mount -t tmpfs tmpfs {}", held));
  EXPECT_THAT(Examine({"--repair"}),
              ElementsAre(Is("warning", "mount-held", held, Process(*other))));
  EXPECT_TRUE(Exists(held));
  EXPECT_FALSE(Exists(PodTarget("pod-b", "pv")));
}

TEST_F(DoctorMounts, PointsOutAMountOfAPodWithNoContainer) {
  const AbsolutePath target = Run("pod-a", "vol");
  const AbsolutePath log = root() / "pods/pod-a/containers/app/0";
  WriteText(log, "");
  WriteText(sandbox() / "termination-log", "");
  auto container =
      InOtherNamespace(fmt::format("mount --bind {} {}", log, sandbox() / "termination-log"));
  EXPECT_THAT(Examine(), IsEmpty());
  container.reset();
  EXPECT_THAT(Examine(), ElementsAre(Is("info", "mount-held", target, "unknown")));
}

TEST_F(DoctorMounts, InADebugContainerItSaysSoAndRemovesNothing) {
  const AbsolutePath target = Run("pod-a", "vol");
  MakeDirectory(StagingOf("gone"));
  const AbsolutePath lent = sandbox() / "host";
  MakeDirectory(lent);
  const auto in_container = [&](const Words& namespaces) {
    return RunToEnd(Words{"unshare", "--mount"} + namespaces +
                    Words{"sh", "-ec", R"(mount --bind "$0" "$1"; shift; exec "$@")", root().str(),
                          lent.str()} +
                    ShimWords(lent, {"doctor", "--repair", "--json"}));
  };
  EXPECT_THAT(FindingsOf(in_container({})),
              ElementsAre(Is("warning", "view-partial", lent, "not see the host's mounts")));
  const std::string hide = fmt::format("umount {} {}", target, StagingOf("vol"));
  const Found partial =
      FindingsOf(RunToEnd(Words{"unshare", "--mount", "sh", "-c", hide + R"(; exec "$@")", "sh"} +
                          OnRoot({"doctor", "--json"})))
          .at(0);
  EXPECT_THAT(RunFix({.fix = "unshare --mount bash -c " + ShellQuoted(hide + "; " + partial.fix)}),
              ExitsSaying(0, "0 warnings"));
  const ProgramResult without_pids = in_container({"--pid", "--fork", "--mount-proc"});
  EXPECT_THAT(FindingsOf(without_pids),
              ElementsAre(Is("warning", "view-partial", lent, "not see the host's mounts")));
  EXPECT_THAT(without_pids.out, HasSubstr(R"("result":"left")"));
  EXPECT_TRUE(Exists(StagingOf("gone")));
  EXPECT_EQ(ReadText(target / kCanary), "vol");
}

TEST_F(DoctorMounts, FindsTwoHandlesOnOneBlockDevice) {
  SKIP_WITHOUT_ROOT();
  const AbsolutePath disk = NewDisk("disk", /*with_filesystem=*/true);
  MakeDirectory(sandbox() / "disk.d");
  ASSERT_EQ(mount(disk.c_str(), (sandbox() / "disk.d").c_str(), "ext4", 0, nullptr), 0);
  for (const std::string handle : {"one", "two"}) {
    MakeDirectory(sandbox() / "disk.d" / handle);
    Publish("pod-a", "pv-" + handle, handle, sandbox() / "disk.d" / handle);
  }
  Publish("pod-b", "pv-whole", "whole", sandbox() / "disk.d");
  Publish("pod-c", "pv-whole", "whole", sandbox() / "disk.d");
  EXPECT_THAT(Examine(), IsEmpty());
  EXPECT_THAT(Shim({"inspect", disk.str()}), ExitsSaying(0, "volume whole"));
  const AbsolutePath twin = Publish("pod-d", "pv-wrong", "wrong", sandbox() / "disk.d");
  EXPECT_THAT(Examine(), ElementsAre(Is("error", "device-shared", twin, "/whole and")));
  MapDevice("pod-e", "pv-raw", "raw", disk);
  EXPECT_THAT(Examine(), ElementsAre(Is("error", "device-shared", twin, "/raw and")));
  EXPECT_THAT(RunFix(Examine().at(0)), Exits(0));
  EXPECT_EQ(LayersAt(twin), 0U);
}

TEST_F(DoctorMounts, FindsAnUnreachableDriverOnlyWhileItHasVolumes) {
  driver().Stop();
  EXPECT_THAT(Examine(), IsEmpty());
  Run("pod-a", "vol");
  EXPECT_THAT(Examine(),
              ElementsAre(Is("error", "driver-unreachable", CsiPlugin() / driver().name())));
  const UniqueFd silent = Listen(root() / "plugins" / driver().name() / "csi.sock");
  EXPECT_THAT(Examine(), ElementsAre(testing::Field(&Found::kind, "driver-unreachable")));
  const Found unreachable = Examine().at(0);
  driver().Start();
  EXPECT_THAT(RunFix(unreachable), ExitsSaying(0, driver().name()));
  EXPECT_THAT(Examine(), IsEmpty());
  EXPECT_FALSE(driver().IsRegistered());
}

TEST_F(DoctorMounts, FindsAStaleSocket) {
  const AbsolutePath socket = root() / "plugins_registry/old-reg.sock";
  UniqueFd listener = Listen(socket);
  EXPECT_THAT(Examine(), IsEmpty());
  listener.Reset();
  const auto findings = Examine({"--repair"});
  ASSERT_THAT(findings, ElementsAre(Is("warning", "socket-stale", socket)));
  EXPECT_THAT(RunFix(findings[0]), Exits(0));
  EXPECT_THAT(Examine(), IsEmpty());
}

}  // namespace
}  // namespace csi_shim::test
