// Pods' names, their containers, and what keeps their targets busy.
#include <sys/mount.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "doctor/kubelet_node.h"
#include "fakes/faulty_filesystem.h"
#include "os/system_disk.h"

namespace csi_shim::test {
namespace {

class DoctorPods : public KubeletNode {
 protected:
  DoctorPods() { NamePod("pod-a", "shop/orders-0"); }

  static std::unique_ptr<Background> Holder(const std::string& script) {
    auto process = std::make_unique<Background>(Words{"sh", "-ec", script});
    if (!Eventually([&] { return !process->out().empty(); }))
      throw std::runtime_error(process->err());
    return process;
  }

  std::string GiveVolume(const AbsolutePath& source) {
    return fmt::format("mount --bind {} {}", source, sandbox() / "data");
  }
};

TEST_F(DoctorPods, AreNamedInListInspectAndFindings) {
  const AbsolutePath target = Run("pod-a", "vol");
  Run("pod-b", "other");
  MakeDirectory(sandbox() / "logs/not_a_pods_directory");
  EXPECT_THAT(OnNode({"list"}), ExitsSaying(0, target.str() + " (pod shop/orders-0)"));
  for (const char* clue : {"shop/orders-0", "orders-0"}) {
    const nlohmann::json volume = JsonOf(OnNode({"inspect", "--json", clue}));
    EXPECT_EQ(volume["volume"], "vol") << clue;
    EXPECT_EQ(volume["targets"][0]["pod"]["namespace"], "shop");
    EXPECT_EQ(volume["targets"][0]["pod"]["name"], "orders-0");
  }
  EXPECT_THAT(OnNode({"inspect", "bank/orders-0"}), Exits(1));
  for (const char* handle : {"vol", "other"}) WriteText(RecordOf(handle), "");
  EXPECT_THAT(Examine(),
              testing::UnorderedElementsAre(
                  Is("error", "record-unreadable", StagingOf("vol"), "pod shop/orders-0"),
                  Is("error", "record-unreadable", StagingOf("other"), "pod pod-b")));
}

TEST_F(DoctorPods, AreInTheMetricsWithTheirDevices) {
  SKIP_WITHOUT_ROOT();
  const AbsolutePath disk = NewDisk("disk", /*with_filesystem=*/false);
  MapDevice("pod-a", "pv-raw", "a\"b\\c", disk);
  Stage("unused");
  const ProgramResult result = OnNode({"doctor", "--prometheus"});
  EXPECT_THAT(result, ExitsSaying(0, "\ncsi_shim_doctor_findings{severity=\"warning\"} 1\n"));
  EXPECT_THAT(result.out, HasSubstr("\ncsi_shim_doctor_findings{severity=\"error\"} 0\n"));
  EXPECT_THAT(result.out, testing::ContainsRegex("kind=\"staged-unused\".*volume=\"unused\".*} 1"));
  EXPECT_THAT(
      result.out,
      HasSubstr(fmt::format(
          R"(csi_shim_volume_info{{device="{}",driver="{}",namespace="shop",persistentvolume="pv-raw",)"
          R"(persistentvolumeclaim="",pod="orders-0",volume="a\"b\\c",workload_namespace="shop",)"
          R"(workload_pod="orders-0"}} 1)",
          disk.Name(), driver().name())));
  EXPECT_THAT(OnNode({"doctor", "--prometheus", "--json"}), Exits(2));
}

TEST_F(DoctorPods, WhateverKeepsATargetBusyIsNamed) {
  SKIP_WITHOUT_ROOT();
  sandbox().AwaitTurnAtLoopNumbers();
  const AbsolutePath target = Run("pod-a", "vol");
  const std::string wait = "echo ready; exec sleep 600";
  const std::vector<std::pair<std::string, std::string>> holds = {
      {fmt::format("cd {}; {}", target, wait), "(sleep)"},
      {fmt::format("exec 3<{}; {}", target / kCanary, wait), "(sleep)"},
      {fmt::format("cp /bin/sh {0}; mkfifo {1}; exec {0} -c 'echo ready; read x <{1}'",
                   target / "mapped", sandbox() / "fifo"),
       "(mapped)"},
      {fmt::format("truncate -s 1M {0}; losetup --find --show {0}", target / "image"), "/dev/loop"},
      {fmt::format("mkdir {0}; mount -t tmpfs tmpfs {0}; echo ready", target / "inner"),
       "inner is mounted inside"}};
  for (const auto& [script, name] : holds) {
    SCOPED_TRACE(script);
    const auto holder = Holder(script);
    ASSERT_NE(umount(target.c_str()), 0);
    FixOnly(Is("warning", "mount-held", target, name));
    EXPECT_THAT(Examine(), IsEmpty());
  }
  EXPECT_EQ(umount(target.c_str()), 0);
}

TEST_F(DoctorPods, AFixWhoseFindingHasGoneDoesNothing) {
  const AbsolutePath target = Run("pod-a", "vol");
  const auto holder = Holder(fmt::format(
      "trap 'cd /; echo left' USR1; cd {}; echo ready; while :; do kill -STOP $$; done", target));
  const Found found = Examine().at(0);
  holder->Signal(SIGUSR1);
  ASSERT_TRUE(Eventually([&] {
    holder->Signal(SIGCONT);
    return holder->out().ends_with("left\n");
  }));
  EXPECT_THAT(RunFix(found), ExitsSaying(0, "nothing was done"));
  EXPECT_TRUE(holder->IsRunning());
  EXPECT_THAT(Shim({"fix", "mount-held", target.str()}), ExitsSaying(0, "nothing was done"));
  EXPECT_THAT(Shim({"fix", "mount-helld", target.str()}), Exits(2));
  EXPECT_EQ(LayersAt(target), 1U);
}

TEST_F(DoctorPods, AContainerThatHoldsAVolumeIsStoppedAndNeverUnmounted) {
  const AbsolutePath target = Run("pod-a", "vol");
  const auto container = StartContainer("pod-a", GiveVolume(target));
  EXPECT_THAT(Examine(), IsEmpty());
  ASSERT_THAT(Shim({"unpublish", target.str()}), Exits(0));
  const auto findings = Examine();
  ASSERT_THAT(findings, ElementsAre(Is("warning", "staged-unused", StagingOf("vol")),
                                    Is("warning", "mount-held", StagingOf("vol"),
                                       "a container of pod shop/orders-0")));
  EXPECT_THAT(findings[1].interrupts, HasSubstr("pod shop/orders-0"));
  EXPECT_THAT(RunFix(findings[1]), Exits(0));
  EXPECT_THAT(container->Finish(), Not(Exits(0)));
}

TEST_F(DoctorPods, AHealedMountIsLeftAndAContainerWithTheDeadOneIsFound) {
  SKIP_WITHOUT_ROOT();
  FaultyFilesystem first(driver().DirectoryOf("vol"));
  const AbsolutePath target = Publish("pod-a", "pv-vol", "vol");
  const auto container = StartContainer("pod-a", GiveVolume(target));
  const FaultyFilesystem second(sandbox() / "storage/healed");
  first.Die();
  ASSERT_EQ(
      mount((sandbox() / "storage/healed").c_str(), target.c_str(), nullptr, MS_BIND, nullptr), 0);
  Unmount(sandbox() / "storage" / driver().DirectoryOf("vol").Name());

  const auto findings = Examine();
  ASSERT_THAT(findings,
              ElementsAre(Is("error", "mount-broken", root() / "pods/pod-a", "in its container"),
                          Is("info", "mount-stacked", target, "the driver's cure")));
  EXPECT_THAT(findings[0].interrupts, HasSubstr("pod shop/orders-0"));
  for (const Found& found : findings) EXPECT_THAT(RunFix(found), Exits(0));
  EXPECT_THAT(Examine(), testing::Each(testing::Field(&Found::severity, "info")));
  EXPECT_EQ(LayersAt(target), 2U);
}

TEST_F(DoctorPods, AContainerThatOutlivesItsPodWithTheDiskIsFound) {
  SKIP_WITHOUT_ROOT();
  const AbsolutePath disk = NewDisk("disk", /*with_filesystem=*/true);
  const AbsolutePath pod = root() / "pods/pod-a";
  const AbsolutePath file = sandbox() / "device";
  WriteText(file, "");
  for (const std::string& script :
       {fmt::format("mount {} {}", disk, sandbox() / "data"),
        fmt::format("mount --bind {} {}", disk, file),
        fmt::format("cp -a {0} {1}.own; mount --bind {1}.own {1}", disk, file),
        fmt::format("exec 3<{}", disk)}) {
    SCOPED_TRACE(script);
    const auto container = StartContainer("pod-a", script);
    EXPECT_THAT(Examine(), IsEmpty());
    ASSERT_EQ(unlink((pod / "etc-hosts").c_str()) + rmdir(pod.c_str()), 0);
    FixOnly(Is("warning", "mount-held", pod, disk.str()));
    EXPECT_THAT(Examine(), IsEmpty());
  }
}

TEST_F(DoctorPods, FromADebugPodABindOnTheHostRefusesTheUnstageFirst) {
  const AbsolutePath staging = Stage("vol");
  const AbsolutePath backup = sandbox() / "backup";
  BindMount(staging, backup);
  const Words in_pod = {"unshare",   "--mount", "sh", "-ec", R"(umount "$0"; exec "$@")",
                        backup.str()};
  EXPECT_THAT(RunToEnd(in_pod + OnRoot({"unstage", "vol"})), ExitsSaying(4, backup.str()));
  EXPECT_THAT(RunToEnd(in_pod + OnRoot({"--enter", std::to_string(getpid()), "unstage", "vol"})),
              ExitsSaying(3, backup.str()));
  EXPECT_THAT(driver().Changes(), IsEmpty());
  const auto findings = FindingsOf(
      RunToEnd(in_pod + OnRoot({"--enter", std::to_string(getpid()), "doctor", "--json"})));
  ASSERT_THAT(findings, Contains(Is("warning", "mount-held", staging, "/backup")));
  EXPECT_THAT(RunFix({.fix = "unshare --mount " + findings.back().fix}), Exits(0));
  EXPECT_EQ(LayersAt(backup), 0U);
  EXPECT_THAT(Shim({"--enter", "0", "doctor"}), Exits(2));
}

TEST_F(DoctorPods, TheDriverGetsPathsAsKubeletSpeltThem) {
  const AbsolutePath target = Run("pod-a", "vol");
  const AbsolutePath link = sandbox() / "kubelet";
  Must(SystemDisk().MakeLink(link, root().str()));
  EXPECT_THAT(RunToEnd(ShimWords(link, {"umount", target.str()})), Exits(0));
  EXPECT_EQ(driver().Calls(Rpc::kUnpublish).at(0).target_path,
            (link / target.RelativeTo(root())).str());
  EXPECT_EQ(driver().Calls(Rpc::kUnstage).at(0).staging_path,
            (link / StagingOf("vol").RelativeTo(root())).str());
}

TEST_F(DoctorPods, ARegisteredCopyOfTheBuiltInDriverIsTheOneToAsk) {
  StartDriver({.name = "loop.csi-shim"}).Register(root() / "plugins_registry");
  const AbsolutePath target = Run("pod-a", "vol");
  EXPECT_THAT(Examine(), IsEmpty());
  EXPECT_THAT(Shim({"umount", target.str()}), Exits(0));
  EXPECT_THAT(driver().Changes(), ElementsAre(Rpc::kUnpublish, Rpc::kUnstage));
}

TEST_F(DoctorPods, WhatIsUnderWayIsNoFinding) {
  for (const Rpc step : {Rpc::kStage, Rpc::kPublish}) {
    driver().Next(step, Before([&](auto&) { EXPECT_THAT(Examine(), IsEmpty()); }));
  }
  for (const Rpc step : {Rpc::kUnpublish, Rpc::kUnstage, Rpc::kDetach}) {
    driver().Next(step, After([&](auto&) { EXPECT_THAT(Examine(), IsEmpty()); }));
  }
  ASSERT_THAT(ShimOnDriver({"mount", "vol", Target("a").str()}), Exits(0));
  ASSERT_THAT(Shim({"umount", Target("a").str()}), Exits(0));

  // Kubelet takes no lock. Its publish comes while doctor first asks the driver.
  Stage("slow");
  driver().Next(Rpc::kStats, Before([&](auto&) { Publish("pod-a", "pv-slow", "slow"); }));
  EXPECT_THAT(Examine(), IsEmpty());
}

TEST_F(DoctorPods, AFixThatIsPastedOnceThePodIsBackDoesNothing) {
  const AbsolutePath target = Run("pod-a", "vol");
  Unmount(target);
  const auto findings = Examine();
  ASSERT_THAT(findings, ElementsAre(Is("warning", "leftover-record", target)));
  BindMount(StagingOf("vol"), target);
  const auto container = StartContainer("pod-a");
  EXPECT_THAT(RunFix(findings.front()), ExitsSaying(3, "no longer suggests"));
  EXPECT_EQ(LayersAt(target), 1);
  EXPECT_EQ(driver().Count(Rpc::kUnpublish), 0);
}

TEST_F(DoctorPods, ARunningPodWithABareTargetIsStoppedFirst) {
  const AbsolutePath target = Run("pod-a", "vol");
  Unmount(target);
  WriteText(target / "table", "rows");
  const auto container = StartContainer("pod-a");
  FixOnly(Is("error", "stray-data", target, "the pod is running"));
  EXPECT_FALSE(container->IsRunning());
  EXPECT_THAT(Examine(), ElementsAre(Is("warning", "stray-data", target)));
}

}  // namespace
}  // namespace csi_shim::test
