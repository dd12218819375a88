// From a pod's creation until its volume is published, in a real cluster.
#include <future>
#include <nlohmann/json.hpp>

#include "benchmarks/rig/figures.h"
#include "benchmarks/rig/programs.h"
#include "kube/in_use_reporter.h"
#include "kube/object_cache.h"
#include "kube/rig/cluster.h"
#include "kube/wire.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

// Each pod has a new volume. The time starts before the request that creates the pod.
class PodTimer {
 public:
  PodTimer(Cluster& cluster, ClusterHost& host)
      : cluster_(cluster),
        host_(host),
        nodes_(cluster.admin(), {.collection = kube::PathOf(kube::kCoreApi, "nodes"),
                                 .on_change = [this](const std::string&) { OnNodeChanged(); }}) {
    nodes_.Start();
  }

  void Run(const std::string& prefix, int pods, Samples& published, Samples& attached) {
    const auto name = [&](int number) { return fmt::format("{}-{}", prefix, number); };
    for (int number = 0; number < pods; ++number) cluster_.AddVolume(name(number));
    for (int number = 0; number < pods; ++number) {
      const auto moment = std::make_shared<std::promise<TimePoint>>();
      const Hook note = [moment](const DriverCall&) {
        moment->set_value(std::chrono::steady_clock::now());
      };
      host_.driver().Next(Rpc::kPublish, After(note), name(number));
      const TimePoint start = std::chrono::steady_clock::now();
      cluster_.AddPod(name(number), host_, name(number));
      auto when = moment->get_future();
      ASSERT_EQ(when.wait_for(std::chrono::minutes(5)), std::future_status::ready);
      published.Add(std::chrono::duration<double>(when.get() - start).count());
      const std::lock_guard lock(mutex_);
      const auto seen = attached_at_.find(UniqueName({kClusterDriver, name(number)}));
      if (seen == attached_at_.end()) continue;
      attached.Add(std::chrono::duration<double>(seen->second - start).count());
    }
  }

 private:
  void OnNodeChanged() {
    const TimePoint now = std::chrono::steady_clock::now();
    const auto node = nodes_.Find(host_.name());
    if (!node) return;
    const std::lock_guard lock(mutex_);
    for (const std::string& name : kube::AttachedNames(*node)) attached_at_.emplace(name, now);
  }

  Cluster& cluster_;
  ClusterHost& host_;
  std::mutex mutex_;
  std::map<std::string, TimePoint> attached_at_;  // Guarded by mutex_.
  kube::ObjectCache nodes_;
};

TEST(Benchmark, kubernetes) {
  SKIP_WITHOUT_CONTROL_PLANE();
  const DiskDirectory directory;
  const Sandbox sandbox;
  MakeDirectory(directory / "root");
  BindMount(directory / "root", sandbox / "a");
  Cluster cluster(sandbox);
  ClusterHost& host = cluster.Join("a");
  const std::string drivers = kube::PathOf(kube::kStorageApi, "csidrivers");
  cluster.Create(drivers, fmt::format("{{metadata: {{name: {}}}, spec: {{attachRequired: false}}}}",
                                      kClusterDriver));
  PodTimer timer(cluster, host);

  Samples plain;
  Samples controller;
  timer.Run("plain", 30, plain, controller);
  PrintFigure("pod creation to publish, without attach", plain);
  PrintAgainst("  median", plain.Median() * 1000, 22.6, "ms");

  for (int number = 0; number < 30; ++number) {
    cluster.Delete(PodPath(fmt::format("plain-{}", number)));
  }
  ASSERT_TRUE(Eventually([&] { return MountsUnder(host.layout().root()).size() == 1; }));
  cluster.Delete(kube::PathOf(kube::kStorageApi, "csidrivers", kClusterDriver));
  cluster.StartAttaching();
  cluster.AddVolume("first");
  cluster.AwaitPublished(host, cluster.AddPod("first", host, "first"), "first");

  Samples attached;
  timer.Run("attached", 30, attached, controller);
  PrintFigure("with attach", attached);
  PrintFigure("  until the controller has it in volumesAttached", controller);
  PrintAgainst("  beyond that", (attached.Median() - controller.Median()) * 1000, 50, "ms");
  EXPECT_THAT(cluster.Breaches(), IsEmpty());
}

}  // namespace
}  // namespace csi_shim::test
