#include "kubectl_plugin/ask_nodes.h"

#include <atomic>
#include <future>

#include "kubectl_plugin/cluster_view.h"

namespace csi_shim::kubectl_plugin {

Result<Words> NodesOf(const Settings& settings) {
  if (!settings.node.empty()) return Words{settings.node};
  Words nodes;
  const Json list = CSI_TRY(settings.kubectl.Get({"nodes"}));
  for (const Json& node : ListAt(list, "items")) nodes.push_back(NameOf(node));
  return nodes;
}

Result<Reports> AskNodes(const Settings& settings, const Words& nodes, const NodeQuestion& ask) {
  constexpr std::size_t kAtOnce = 8;
  Reports reports;
  for (const std::string& node : nodes) reports.emplace(node, Json());
  std::atomic<std::size_t> next = 0;
  std::atomic<std::size_t> done = 0;
  const auto work = [&]() -> Result<void> {
    for (std::size_t i = next++; i < nodes.size(); i = next++) {
      NodeHelper helper(settings, nodes[i]);
      const Result<void> started = helper.Start();
      // Whatever refuses one helper refuses them all.
      if (!started && started.error().code != ErrorCode::kRetry) return started;
      reports.at(nodes[i]) = started ? ask(helper, nodes[i]) : started.error();
      fmt::print(stderr, "{} of {}: {}\n", ++done, nodes.size(), nodes[i]);
    }
    return {};
  };
  std::vector<std::future<Result<void>>> workers(std::min(kAtOnce, nodes.size()));
  for (auto& worker : workers) worker = std::async(std::launch::async, work);
  for (auto& worker : workers) CSI_TRY(worker.get());
  return reports;
}

}  // namespace csi_shim::kubectl_plugin
