// Cause an incident under a workload that writes, run `why`, run what it prints, and see it write.
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <csignal>

#include "base/text.h"
#include "kubelet/workloads.h"

namespace csi_shim::test {
namespace {

class Heal : public Workloads {
 protected:
  void KillFuseServerOf(const std::string& name) {
    struct stat status = {};
    ASSERT_EQ(stat(host().StagingOf(name).c_str(), &status), 0);
    MustRun({"unshare", "--mount", "sh", "-ec",
             "cd /sys/fs/fuse; mount -t fusectl none connections; echo 1 >connections/$0/abort",
             std::to_string(minor(status.st_dev))});
  }

  // Gives its pod.
  Json StartOnDeadStage(const std::string& kind, const std::string& name) {
    AddVolume(name, Storage::kFuse);
    Json pod = Start(kind, name);
    KillFuseServerOf(name);
    return pod;
  }

  // Deletes the pod, in a way that does not end its Job.
  void Disturb(const std::string& kind, const Json& pod) {
    if (kind == "Job")
      cluster().Patch("/apis/batch/v1/namespaces/default/jobs/job",
                      R"({"spec": {"backoffLimit": 3}})");
    DeletePod(kube::TextAt(pod, "metadata.name"));
  }
};

TEST_F(Heal, ADeadFuseStage) {
  for (const std::string& kind : Owners({"Deployment", "Job"})) {
    SCOPED_TRACE(kind);
    const Json pod = StartOnDeadStage(kind, ToLower(kind));
    EXPECT_THAT(Examine(true), ElementsAre(testing::Field(
                                   &Found::fix, testing::StartsWith("kubectl csi-shim heal"))));
    Cure(pod, "mount-broken");
    AwaitWriter(ToLower(kind), pod);
  }
}

TEST_F(Heal, AnAbortedFilesystem) {
  for (const std::string& kind : Owners({"DaemonSet"})) {
    SCOPED_TRACE(kind);
    const std::string name = ToLower(kind);
    AddVolume(name, Storage::kExt4);
    const Json pod = Start(kind, name);
    MustRun({"mount", "-o", "remount,abort", host().StagingOf(name).str()});
    Cure(pod, "mount-impaired");
    EXPECT_THAT(Plugin("why " + Named(AwaitWriter(name, pod))), ExitsSaying(1, "run e2fsck"));
  }
}

TEST_F(Heal, ALostStagingMount) {
  AddVolume("well");
  Start("Deployment", "well");
  for (const std::string& kind : Owners({"StatefulSet"})) {
    SCOPED_TRACE(kind);
    const std::string name = ToLower(kind);
    AddVolume(name);
    const Json pod = Start(kind, name);
    Unmount(host().StagingOf(name));
    Cure(pod, "staging-lost");
    AwaitWriter(name, pod);
  }

  // A second pod gets the bare directory, and what it writes there is kept.
  const Json first = PodsOf("well").at(0);
  Unmount(host().StagingOf("well"));
  ASSERT_THAT(Shell("kubectl scale deployment/well --replicas=2"), Exits(0));
  ASSERT_TRUE(Eventually([&] { return Exists(host().StagingOf("well") / "log"); }));
  Cure(first, "staging-lost");
  AwaitWriter("well", first);
  EXPECT_THAT(FilesUnder(host().layout().root()), Contains(testing::MatchesRegex("stray-.*/log")));
}

TEST_F(Heal, APinnedVolume) {
  UnpublishAsRealDriversDo();
  for (const std::string& kind : Owners({"StatefulSet"})) {
    SCOPED_TRACE(kind);
    const std::string name = ToLower(kind);
    AddVolume(name);
    const Json pod = Start(kind, name);
    Background shell(OnNode({"sh", "-c", R"(cd "$0" && echo ready && exec sleep 600)",
                             host().TargetOf(pod, name).str()}));
    ASSERT_TRUE(Eventually([&] { return !shell.out().empty(); }));
    Disturb(kind, pod);
    Cure(pod, "mount-held");
    EXPECT_FALSE(shell.IsRunning());
    AwaitWriter(name, pod);
  }
}

TEST_F(Heal, ALostRecord) {
  for (const std::string& kind : Owners({"StatefulSet"})) {
    SCOPED_TRACE(kind);
    const std::string name = ToLower(kind);
    AddVolume(name);
    const Json pod = Start(kind, name);
    WriteText(RecordBeside(host().StagingOf(name)), "");
    ASSERT_EQ(unlink(RecordBeside(host().TargetOf(pod, name)).c_str()), 0);
    Disturb(kind, pod);
    Cure(pod, "record-missing");
    AwaitWriter(name, pod);
  }
}

TEST_F(Heal, AFrozenOrFullVolumeAndALostSubPath) {
  AddVolume("disk", Storage::kExt4);
  const AbsolutePath stage = host().StagingOf("disk");
  const Json pod = Start("Deployment", "disk", "subPath: sub,");
  MustRun({"fsfreeze", "--freeze", stage.str()});
  const std::shared_ptr<void> thaw(
      nullptr, [&](void*) { RunToEnd({"fsfreeze", "--unfreeze", stage.str()}); });
  Cure(pod, "volume-frozen");
  EXPECT_EQ(AwaitWriter("disk").at("metadata").at("uid"), pod.at("metadata").at("uid"));

  RunToEnd({"dd", "if=/dev/zero", "bs=1M", "of=" + (stage / "filler").str()});
  EXPECT_THAT(Plugin("why pvc/disk"), ExitsSaying(1, "ask for more in the claim default/disk"));
  EXPECT_THAT(Plugin("why pv/disk --mute volume-full:other.example"), Exits(1));
  EXPECT_THAT(Plugin("why pv/disk --mute volume-full:scripted.example"), Exits(0));
  ASSERT_EQ(unlink((stage / "filler").c_str()), 0);

  // A restore puts a new directory in its place.
  MustRun({"sh", "-ec", R"(cd "$0"; cp -a sub copy; until rm -r sub; do :; done; mv copy sub)",
           stage.str()});
  Cure(pod, "subpath-lost");
  AwaitWriter("disk", pod);
}

TEST_F(Heal, ChangesNothingThatItMayNot) {
  const Json pod = StartOnDeadStage("Deployment", "a");
  const std::string heal = "heal " + Named(pod);
  EXPECT_THAT(Plugin(heal + " --dry-run"), ExitsSaying(0, "stop pod default/a-"));
  EXPECT_THAT(Plugin(heal + " <<<no"), ExitsSaying(3, "not confirmed"));

  ASSERT_THAT(Shell("kubectl create pdb a --selector app=a --min-available 1 && "
                    "kubectl wait pdb/a --for jsonpath={.status.currentHealthy}=1"),
              Exits(0));
  EXPECT_THAT(Plugin(heal + " --yes"), ExitsSaying(3, "disruption budget"));
  ASSERT_THAT(Shell("kubectl delete pdb a"), Exits(0));

  CreatePod("bare", "a");
  EXPECT_THAT(Plugin(heal + " --yes"), ExitsSaying(3, "no controller"));
  EXPECT_TRUE(kube::At(cluster().Get(PodPath(kube::TextAt(pod, "metadata.name"))),
                       "metadata.deletionTimestamp")
                  .is_null());
  ExpectNothingLeft();
}

TEST_F(Heal, PutsEverythingBackWhenInterruptedOrRunAgainAfterAKill) {
  Json pod = StartOnDeadStage("Job", "a");
  const auto heal_until_unstage = [&](int signal) {
    const Barrier unstage;
    driver().Next(Rpc::kUnstage, WaitAt(unstage));
    Background heal({BuiltProgram("kubectl-csi_shim"), "heal", Named(pod), "--yes"},
                    ShellEnvironment());
    unstage.AwaitArrivals();
    const ProgramResult result = heal.Stop(signal);
    unstage.Open();
    return result;
  };
  heal_until_unstage(SIGKILL);
  EXPECT_THAT(Plugin("doctor"), ExitsSaying(1, "run kubectl csi-shim heal " + Named(pod)));
  EXPECT_THAT(Plugin("heal --yes " + Named(pod)), ExitsSaying(0, "did not finish"));
  ExpectNothingLeft();
  pod = AwaitWriter("a", pod);

  KillFuseServerOf("a");
  EXPECT_THAT(heal_until_unstage(SIGINT), ExitsSaying(4, "interrupted"));
  ExpectNothingLeft();
  AwaitWriter("a", pod);
}

}  // namespace
}  // namespace csi_shim::test
