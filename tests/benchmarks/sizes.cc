// Every operation through each interface that has it, beside 1, 1,000 and 10,000 volumes.
#include <google/protobuf/text_format.h>

#include <nlohmann/json.hpp>

#include "base/table.h"
#include "base/text.h"
#include "benchmarks/rig/crowded_node.h"
#include "benchmarks/rig/figures.h"
#include "csi/channel.h"
#include "csi_shim/node.h"
#include "csishim.grpc.pb.h"
#include "support/checkout.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

// One life of a volume: operations by name, in an order that can be repeated.
using Errands = std::vector<std::pair<std::string, std::function<void()>>>;

constexpr std::int64_t kProbeBytes = 16 << 20;

// A row for each operation, and a column for each node.
class SizesTable {
 public:
  void AddColumn(std::string title) { rows_.front().push_back(std::move(title)); }

  // Lives are repeated for a second or so, and at least three times.
  void Measure(std::string_view interface,
               const std::function<Errands(const std::string& name)>& life_of) {
    std::map<std::string, Samples> samples;
    const TimePoint enough = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    Errands life;
    for (int round = 0; round < 3 || std::chrono::steady_clock::now() < enough; ++round) {
      life = life_of(fmt::format("probe-{}", ++lives_));
      for (const auto& [operation, work] : life) samples[operation].Time(work);
    }
    for (const auto& [operation, work] : life) {
      const std::string title = fmt::format("{} {}", interface, operation);
      auto row = std::ranges::find(rows_, title, [](const Row& cells) { return cells.front(); });
      if (row == rows_.end()) row = rows_.insert(row, {title});
      row->resize(rows_.front().size(), "-");
      row->back() = fmt::format("{:.1f}", samples[operation].Median() * 1000);
    }
  }

  void Print() const { fmt::print("{}\n", FormatTable(rows_)); }

 private:
  std::vector<Row> rows_ = {{"MEDIAN, MS"}};
  int lives_ = 0;
};

Errands LifeByCommand(const CrowdedNode& node, const std::string& name) {
  const std::string target = (node / "targets" / name).str();
  Errands life;
  for (const Words& words : std::vector<Words>{{"create", name, "--endpoint", node.LoopEndpoint(),
                                                "--size=16Mi", "--parameter=backing=directory"},
                                               {"attach", name},
                                               {"stage", name},
                                               {"publish", name, target},
                                               {"unpublish", target},
                                               {"unstage", name},
                                               {"detach", name},
                                               {"mount", name, target},
                                               {"inspect", name},
                                               {"stats", name},
                                               {"expand", name, "--size=32Mi"},
                                               {"protect", name, "--off"},
                                               {"snapshot", "create", name, name},
                                               {"snapshot", "list"},
                                               {"snapshot", "delete", name},
                                               {"list"},
                                               {"in-use"},
                                               {"df"},
                                               {"drivers"},
                                               {"doctor"},
                                               {"umount", target},
                                               {"delete", name}}) {
    life.emplace_back(words[0] == "snapshot" ? "snapshot " + words[1] : words[0],
                      [&node, words] { MustRun(ShimWords(node.root(), words)); });
  }
  return life;
}

Errands LifeByLibrary(const CrowdedNode& node, const Node& shim, const std::string& name) {
  const std::string target = (node / "targets" / name).str();
  const VolumeId volume = {std::string(kLoopDriverName), name};
  return {
      {"Create",
       [=, &shim] {
         Must(shim.Create(volume.driver, name, kProbeBytes, {{"backing", "directory"}}));
       }},
      {"Attach", [=, &shim] { Must(shim.Attach(volume)); }},
      {"MountDevice", [=, &shim] { Must(shim.MountDevice(volume)); }},
      {"Publish", [=, &shim] { Must(shim.Publish(volume, target)); }},
      {"Unpublish", [=, &shim] { Must(shim.Unpublish(target)); }},
      {"UnmountDevice", [=, &shim] { Must(shim.UnmountDevice(Must(shim.StagingPath(volume)))); }},
      {"Detach", [=, &shim] { Must(shim.Detach(volume)); }},
      {"Mount", [=, &shim] { Must(shim.Mount(volume, target)); }},
      {"Inspect", [=, &shim] { Must(shim.Inspect(volume)); }},
      {"Stats", [=, &shim] { Must(shim.Stats(volume)); }},
      {"Expand", [=, &shim] { Must(shim.Expand(volume, 2 * kProbeBytes)); }},
      {"Protect", [=, &shim] { Must(shim.Protect(volume, false)); }},
      {"CreateSnapshot", [=, &shim] { Must(shim.CreateSnapshot(volume, name)); }},
      {"ListSnapshots", [&shim] { Must(shim.ListSnapshots()); }},
      {"DeleteSnapshot", [=, &shim] { Must(shim.DeleteSnapshot(volume.driver, name)); }},
      {"List", [&shim] { Must(shim.List()); }},
      {"VolumesInUse", [&shim] { Must(shim.VolumesInUse()); }},
      {"Unmount", [=, &shim] { Must(shim.Unmount(target)); }},
      {"Delete", [=, &shim] { Must(shim.Delete(volume)); }}};
}

using ShimStub = csishim::v1::Shim::Stub;

// The request is in protobuf's text form.
template <typename Request, typename Response>
std::function<void()> Calling(ShimStub& stub,
                              grpc::Status (ShimStub::*rpc)(grpc::ClientContext*, const Request&,
                                                            Response*),
                              const std::string& text) {
  Request request;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &request)) << text;
  return [&stub, rpc, request] {
    grpc::ClientContext context;
    Response response;
    const grpc::Status status = (stub.*rpc)(&context, request, &response);
    if (!status.ok()) throw std::runtime_error(status.error_message());
    if constexpr (requires { response.pending(); }) {
      if (!response.pending().empty()) throw std::runtime_error(response.DebugString());
    }
  };
}

Errands LifeByApi(const CrowdedNode& node, ShimStub& stub, const std::string& name) {
  const std::string volume = fmt::format("driver: '{}' volume: '{}' ", kLoopDriverName, name);
  const std::string spec = fmt::format("{} endpoint: '{}' ", volume, node.LoopEndpoint());
  const std::string target = fmt::format("target: '{}' ", node / "targets" / name);
  const std::string waits = "owner: 'probe' wait_millis: 60000 ";
  return {
      {"Create", Calling(stub, &ShimStub::Create,
                         fmt::format("name: '{}' size_bytes: {} parameters {{key: 'backing' value: "
                                     "'directory'}} spec {{driver: 'loop' endpoint: '{}'}}",
                                     name, kProbeBytes, node.LoopEndpoint()))},
      {"Attach", Calling(stub, &ShimStub::Attach, "spec {" + spec + "}")},
      {"Stage", Calling(stub, &ShimStub::Stage, "spec {" + spec + "}")},
      {"Unstage", Calling(stub, &ShimStub::Unstage, volume)},
      {"Detach", Calling(stub, &ShimStub::Detach, volume)},
      {"Mount", Calling(stub, &ShimStub::Mount, waits + "mount {" + spec + target + "}")},
      {"Stats", Calling(stub, &ShimStub::Stats, volume)},
      {"Expand",
       Calling(stub, &ShimStub::Expand, fmt::format("{} size_bytes: {}", volume, 2 * kProbeBytes))},
      {"Protect", Calling(stub, &ShimStub::Protect, volume + "off: true")},
      {"CreateSnapshot",
       Calling(stub, &ShimStub::CreateSnapshot, fmt::format("{} name: '{}'", volume, name))},
      {"ListSnapshots", Calling(stub, &ShimStub::ListSnapshots, "")},
      {"DeleteSnapshot",
       Calling(stub, &ShimStub::DeleteSnapshot,
               fmt::format("driver: '{}' snapshot: '{}'", kLoopDriverName, name))},
      {"List", Calling(stub, &ShimStub::List, "")},
      {"VolumesInUse", Calling(stub, &ShimStub::VolumesInUse, "")},
      {"ListDrivers", Calling(stub, &ShimStub::ListDrivers, "")},
      {"Unmount", Calling(stub, &ShimStub::Unmount, waits + target)},
      {"Delete", Calling(stub, &ShimStub::Delete, volume)}};
}

Errands LifeByPlugin(const CrowdedNode& node, const std::string& name) {
  const StringMap options = {{"endpoint", node.LoopEndpoint()}, {"parameter.backing", "directory"}};
  const std::string request = nlohmann::json{{"Name", name}, {"ID", "1"}, {"Opts", options}}.dump();
  Errands life;
  for (const char* call : {"Create", "Mount", "Get", "Path", "List", "Unmount", "Remove"}) {
    life.emplace_back(call, [&node, call, request] { node.Post(call, request); });
  }
  return life;
}

Errands LifeByKubectl(const CrowdedNode& node) {
  const Words environment = {fmt::format("NODE={}", node.root().Parent()),
                             fmt::format("PATH={}:{}:/usr/bin:/bin",
                                         InCheckout("tests/benchmarks/rig"), BuiltProgram(""))};
  Errands life;
  for (const Words& words : std::vector<Words>{{"why", "pod/pod-0"}, {"doctor"}, {"df"}}) {
    life.emplace_back(words[0], [=] {
      EXPECT_THAT(RunToEnd(Words{BuiltProgram("kubectl-csi_shim")} + words, environment), Exits(0));
    });
  }
  return life;
}

// Commands and the library run with no daemon, which has its own reasons to be busy.
void MeasureNode(bool is_kubelets, int volumes, SizesTable& table) {
  const CrowdedNode node(is_kubelets, volumes);
  AwaitFreeInodes();
  table.AddColumn(fmt::format("{} {}", is_kubelets ? "KUBELET" : "OURS", volumes));
  table.Measure("command", std::bind_front(LifeByCommand, std::cref(node)));
  const Node shim =
      Must(Node::Open({.root = node.root().str(),
                       .drivers = {{std::string(kLoopDriverName), {node.LoopEndpoint()}}}}));
  table.Measure("library", std::bind_front(LifeByLibrary, std::cref(node), std::cref(shim)));
  if (is_kubelets)
    table.Measure("kubectl", [&](const std::string&) { return LifeByKubectl(node); });
  table.Measure("daemon", [&](const std::string&) {
    return Errands{{"start", [&] { node.StartDaemon(); }}};
  });

  const BenchDaemon daemon = node.StartDaemon();
  AwaitRest(daemon.pid());
  const SocketFile socket = Must(SocketFile::Open(Layout(node.root()).ApiSocket()));
  const auto stub = csishim::v1::Shim::NewStub(Dial(socket));
  table.Measure("API", std::bind_front(LifeByApi, std::cref(node), std::ref(*stub)));
  if (!is_kubelets) {
    table.Measure("API", [&](const std::string&) {
      return Errands{{"Apply, unchanged", [&] { daemon.Apply(node.mounts()); }}};
    });
  }
  table.Measure("plugin", std::bind_front(LifeByPlugin, std::cref(node)));
}

TEST(Benchmark, sizes) {
  const char* chosen = std::getenv("BENCH_SIZES");
  SizesTable table;
  for (const bool is_kubelets : {false, true}) {
    for (const std::string_view size : Split(chosen == nullptr ? "1,1000,10000" : chosen, ',')) {
      MeasureNode(is_kubelets, ParseInteger<int>(size).value(), table);
    }
  }
  table.Print();
}

}  // namespace
}  // namespace csi_shim::test
