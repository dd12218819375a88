// The volumes of many pods at once, by a real kubelet and by the daemon, in one cluster.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "benchmarks/rig/figures.h"
#include "benchmarks/rig/programs.h"
#include "kube/rig/kubelet_host.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

constexpr int kBurstVolumes = 200;

// A node with its root on the disk, and a driver of its own that makes real mounts.
class Contender {
 public:
  Contender(Cluster& cluster, const Sandbox& sandbox, const DiskDirectory& directory,
            const std::string& name)
      : cluster_(cluster),
        host_(HostOnDisk(cluster, sandbox, directory, name)),
        driver_({BuiltProgram("bench-driver"), (sandbox / (name + "-bench.sock")).str(),
                 kClusterDriver, "mount", host_.layout().Registrations().str()}) {
    for (int number = 0; number < kBurstVolumes; ++number) {
      cluster.AddVolume(Numbered(number));
      cluster.Patch(fmt::format("/api/v1/namespaces/default/persistentvolumeclaims/{}/status",
                                Numbered(number)),
                    R"({"status": {"capacity": {"storage": "1Gi"}}})");
    }
  }

  ClusterHost& host() { return host_; }

  struct Figures {
    Samples published;
    Samples cpu;  // Of the agent until it is at rest again, for each volume.
    Samples unstaged;
  };

  // Each time starts before the first request, and ends at the driver's last answer.
  void Run(int pods, pid_t agent, Figures& figures) {
    AwaitFreeInodes();
    const double cpu = CpuSecondsOf(agent);
    figures.published.Add(SecondsUntilAll("published", [&] {
      const int each = kBurstVolumes / pods;
      for (int pod = 0; pod < pods; ++pod) CreatePod(Numbered(pod), pod * each, each);
    }));
    AwaitRest(agent);
    figures.cpu.Add((CpuSecondsOf(agent) - cpu) / kBurstVolumes);
    figures.unstaged.Add(SecondsUntilAll("unstaged", [&] {
      for (int pod = 0; pod < pods; ++pod) cluster_.Delete(PodPath(Numbered(pod)));
    }));
    AwaitRest(agent);
  }

 private:
  static ClusterHost& HostOnDisk(Cluster& cluster, const Sandbox& sandbox,
                                 const DiskDirectory& directory, const std::string& name) {
    MakeDirectory(directory / name);
    BindMount(directory / name, sandbox / name);
    ClusterHost& host = cluster.AddHost(name);
    host.driver().Stop();
    return host;
  }

  std::string Numbered(int number) const { return fmt::format("{}-{}", host_.name(), number); }

  // Its runtime does not exist, so that kubelet spends nothing on containers.
  void CreatePod(const std::string& name, int first, int count) {
    std::string volumes;
    std::string mounts;
    for (int number = first; number < first + count; ++number) {
      volumes += fmt::format("{{name: {0}, persistentVolumeClaim: {{claimName: {0}}}}},",
                             Numbered(number));
      mounts += fmt::format("{{name: {0}, mountPath: /{0}}},", Numbered(number));
    }
    cluster_.Create("/api/v1/namespaces/default/pods",
                    fmt::format("{{metadata: {{name: {}}}, spec: {{nodeName: {}, hostNetwork: "
                                "true, dnsPolicy: Default, runtimeClassName: none, "
                                "volumes: [{}], containers: [{{name: app, image: "
                                "'localhost/app:1', volumeMounts: [{}]}}]}}}}",
                                name, host_.name(), volumes, mounts));
  }

  double SecondsUntilAll(std::string_view event, const std::function<void()>& request) {
    const std::size_t earlier = driver_.out().size();
    const std::chrono::duration<double> start = std::chrono::steady_clock::now().time_since_epoch();
    request();
    std::vector<double> times;
    const auto has_all = [&] {
      const std::string said = driver_.out().substr(earlier);
      times.clear();
      for (const std::string_view line : Split(said, '\n')) {
        if (line.starts_with(event))
          times.push_back(std::stod(std::string(line.substr(event.size()))));
      }
      return times.size() >= kBurstVolumes;
    };
    if (!Eventually(has_all))
      throw std::runtime_error(fmt::format("{} {} only {}", host_.name(), event, times.size()));
    return std::ranges::max(times) - start.count();
  }

  Cluster& cluster_;
  ClusterHost& host_;
  Background driver_;
};

void PrintSpeedUp(std::string_view work, const Samples& ours, const Samples& kubelets,
                  double least) {
  PrintFigure(work, ours);
  PrintFigure("  kubelet", kubelets);
  const double times = kubelets.Median() / ours.Median();
  fmt::print("  {:.3g} times its speed; the target of {} is {}\n", times, least,
             times >= least ? "met" : "MISSED");
  std::fflush(stdout);
}

TEST(Benchmark, burst) {
  SKIP_WITHOUT_CONTROL_PLANE();
  const DiskDirectory directory;
  const Sandbox sandbox;
  Cluster cluster(sandbox);
  const KubeletHost machine(sandbox);
  cluster.Create(
      "/apis/storage.k8s.io/v1/csidrivers",
      fmt::format("{{metadata: {{name: {}}}, spec: {{attachRequired: false}}}}", kClusterDriver));
  cluster.Create("/apis/node.k8s.io/v1/runtimeclasses", "{metadata: {name: none}, handler: none}");
  Contender theirs(cluster, sandbox, directory, "kubelet");
  Contender ours(cluster, sandbox, directory, "shim");
  const Background entry(machine.KubeletWords(theirs.host(), theirs.host().layout().root()) +
                         Words{"--kube-api-qps=5000", "--kube-api-burst=5000", "--max-pods=500"});
  ours.host().Start(ours.host().ServeWords() + Words{"--register-node"});
  cluster.AwaitDriver(theirs.host());
  cluster.AwaitDriver(ours.host());
  const pid_t kubelet =
      std::stoi(ReadText(AbsolutePath() / fmt::format("proc/{0}/task/{0}/children", entry.pid())));

  for (const int pods : {20, kBurstVolumes}) {
    Contender::Figures by_kubelet;
    Contender::Figures by_us;
    for (int round = 0; round < 5; ++round) {
      theirs.Run(pods, kubelet, by_kubelet);
      ours.Run(pods, ours.host().daemon().pid(), by_us);
    }
    PrintSpeedUp(fmt::format("{} volumes of {} pods published", kBurstVolumes, pods),
                 by_us.published, by_kubelet.published, 3);
    PrintFigure("CPU for each", by_us.cpu);
    PrintFigure("  kubelet", by_kubelet.cpu);
    PrintAgainst("  ours", by_us.cpu.Median() * 1000, 1.3, "ms");
    PrintSpeedUp("and unstaged", by_us.unstaged, by_kubelet.unstaged, 4);
  }
}

}  // namespace
}  // namespace csi_shim::test
