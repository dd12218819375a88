#include <array>
#include <nlohmann/json.hpp>
#include <random>
#include <thread>

#include "kube/cluster_test.h"

namespace csi_shim::test {
namespace {

using Move = ClusterTest;

TEST_F(Move, FiftyTimesBetweenTwoHostsWithDaemonsKilledAtRandom) {
  const unsigned seed = std::random_device()();
  SCOPED_TRACE(fmt::format("seed {}", seed));
  std::mt19937 random(seed);
  cluster().StartAttaching();
  const std::array<ClusterHost*, 2> hosts = {&cluster().Join("a"), &cluster().Join("b")};
  cluster().AddVolume("disk");

  std::string diary;
  for (int move = 0; move <= 50; ++move) {
    ClusterHost& host = *hosts.at(move % 2);
    ClusterHost& previous = *hosts.at(1 - move % 2);
    // A kill at a random time seldom lands inside a call, so half of them aim at one.
    const bool is_aimed = move > 0 && random() % 2 == 0;
    const Rpc rpc =
        std::array{Rpc::kUnpublish, Rpc::kUnstage, Rpc::kStage, Rpc::kPublish}.at(random() % 4);
    ClusterHost& victim = rpc == Rpc::kStage || rpc == Rpc::kPublish ? host : previous;
    const Barrier barrier;
    if (is_aimed) {
      victim.driver().Next(rpc, random() % 2 == 0 ? ActThenWaitAt(barrier)
                                                  : WaitAt(barrier, Fail(Code::kCancelled)));
    }

    const Json pod = cluster().AddPod(fmt::format("pod-{}", move), host, "disk");
    if (move > 0)
      cluster().Delete(PodPath(fmt::format("pod-{}", move - 1)), random() % 2 == 0 ? 0 : 3600);
    if (is_aimed) {
      ASSERT_TRUE(cluster().EventuallyFor(pod, [&] { return barrier.arrivals() > 0; }));
    } else {
      std::this_thread::sleep_for(Duration(random() % 1000));
    }
    victim.Restart();
    barrier.Open();

    cluster().AwaitPublished(host, pod, "disk");
    ASSERT_THAT(previous.MountsOf("disk"), IsEmpty()) << "move " << move;
    const AbsolutePath file = host.TargetOf(pod, "disk") / "diary";
    ASSERT_EQ(move == 0 ? "" : ReadText(file), diary);
    diary += fmt::format("move {} on {}\n", move, host.name());
    WriteText(file, diary);
  }
  cluster().Delete(PodPath("pod-50"));
  cluster().AwaitDetached("disk");
}

// The manual's procedure.
TEST_F(ClusterTest, ADeadHostsVolumeMovesOnceItsNodeIsTaintedAndItsPodIsGone) {
  cluster().StartAttaching();
  ClusterHost& dead = cluster().Join("dead");
  const ClusterHost& next = cluster().Join("next");
  cluster().AddVolume("disk");
  const Json pod =
      cluster().AddPodWith("postgres", dead, "{name: a, persistentVolumeClaim: {claimName: disk}}",
                           "tolerations: [{operator: Exists}],");
  cluster().AwaitPublished(dead, pod, "disk");
  dead.Kill();
  for (const std::string& path : dead.MountsOf("disk")) Unmount(Must(AbsolutePath::Parse(path)));

  const std::string taint = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute";
  ASSERT_THAT(cluster().Kubectl({"taint", "node", "dead", taint}), Exits(0));
  ASSERT_THAT(cluster().Kubectl({"delete", "pod", "postgres", "--force"}), Exits(0));
  cluster().AwaitPublished(next, cluster().AddPod("postgres", next, "disk"), "disk");

  // It has rebooted. Otherwise the next host's mount, in the same kernel, would be a holder.
  WriteText(sandbox() / "boot-id", "00000000-0000-4000-8000-000000000001\n");
  BindMount(sandbox() / "boot-id", AbsolutePath() / "proc/sys/kernel/random/boot_id");
  dead.Restart();
  EXPECT_TRUE(IsGivenBack(dead, "disk"));
  EXPECT_FALSE(Exists(dead.layout().ClaimLinks() / "default/disk"));
  EXPECT_THAT(cluster().Kubectl({"taint", "node", "dead", taint + "-"}), Exits(0));
}

}  // namespace
}  // namespace csi_shim::test
