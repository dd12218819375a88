// `df` on every node, by claim and pod.
#include "base/table.h"
#include "base/text.h"
#include "kubectl_plugin/ask_nodes.h"
#include "kubectl_plugin/cluster_view.h"

namespace csi_shim::kubectl_plugin {
namespace {

Result<Json> MeasureNode(NodeHelper& helper, const std::string& /*node*/) {
  const Reply reply = CSI_TRY(helper.Run({"df", "--kubelet", "--json"}, ""));
  Json report = kube::ParseOrNull(reply.out);
  if (report.contains("volumes")) return report;
  return report.contains("error") ? Failed("{}", TextAt(report, "error.message")) : reply.AsError();
}

std::optional<Amounts> AmountsAt(const Json& volume, std::string_view key) {
  const Json& amounts = At(volume, key);
  if (!amounts.is_object()) return std::nullopt;
  return Amounts{amounts.value("total", std::int64_t{0}), amounts.value("used", std::int64_t{0}),
                 amounts.value("available", std::int64_t{0})};
}

// Adds what only the cluster knows. A node learns its pods' names from their logs, which come late.
class ClaimsAndPods {
 public:
  explicit ClaimsAndPods(const ClusterView& view) {
    for (const Json& pv : view.volumes)
      volumes_[{TextAt(pv, "spec.csi.driver"), TextAt(pv, "spec.csi.volumeHandle")}] = &pv;
    for (const Json& pod : view.pods) pods_[UidOf(pod)] = &pod;
  }

  void AddTo(Json& volume) const {
    volume["claim"] = volume["persistentVolume"] = nullptr;
    if (const auto pv = volumes_.find({TextAt(volume, "driver"), TextAt(volume, "volume")});
        pv != volumes_.end()) {
      volume["persistentVolume"] = NameOf(*pv->second);
      if (!At(*pv->second, "spec.claimRef").is_null()) volume["claim"] = ClaimOfVolume(*pv->second);
    }
    for (Json& use : volume["pods"]) {
      const auto pod = pods_.find(TextAt(use, "uid"));
      if (pod != pods_.end())
        use.update({{"namespace", SpaceOf(*pod->second)}, {"name", NameOf(*pod->second)}});
    }
  }

 private:
  std::map<std::pair<std::string, std::string>, const Json*> volumes_;  // By driver and handle.
  std::map<std::string, const Json*> pods_;                             // By uid.
};

Row RowOfVolume(const Json& volume) {
  Words pods;
  for (const Json& pod : ListAt(volume, "pods")) pods.push_back(TextAt(pod, "name"));
  const std::string claim = TextAt(volume, "claim");
  const bool is_abnormal = kube::FlagAt(volume, "condition.abnormal");
  return Row{claim.empty() ? TextAt(volume, "volume") : claim} +
         UsageCells(AmountsAt(volume, "bytes"), AmountsAt(volume, "inodes")) +
         Row{TextAt(volume, "node"),
             Join(pods, ",") + (is_abnormal ? ": " + TextAt(volume, "condition.message") : "")};
}

}  // namespace

Result<int> ShowUsage(const Settings& settings, const std::string& space) {
  const ClusterView view = CSI_TRY(ClusterView::Fetch(settings.kubectl));
  const Reports reports = CSI_TRY(AskNodes(settings, CSI_TRY(NodesOf(settings)), MeasureNode));
  const ClaimsAndPods known(view);
  Json volumes = Json::array();
  Json unknown = Json::array();
  std::vector<Row> rows = {{"CLAIM", "SIZE", "USED", "AVAILABLE", "USE", "INODES", "NODE", "PODS"}};
  for (const auto& [node, report] : reports) {
    if (!report) {
      unknown.push_back({{"node", node}, {"reason", Describe(report.error())}});
      fmt::print(stderr, "csi-shim: {} is left out: {}\n", node, Printable(report.error().message));
      continue;
    }
    for (Json volume : ListAt(*report, "volumes")) {
      volume["node"] = node;
      known.AddTo(volume);
      if (!space.empty() && !TextAt(volume, "claim").starts_with(space + "/")) continue;
      rows.push_back(RowOfVolume(volume));
      volumes.push_back(std::move(volume));
    }
  }
  std::sort(rows.begin() + 1, rows.end());
  fmt::print("{}\n", settings.wants_json
                         ? kube::Serialize({{"volumes", volumes}, {"unknown", unknown}})
                     : rows.size() > 1 ? FormatTable(rows)
                                       : "no volume is mounted");
  return unknown.empty() ? 0 : 1;
}

}  // namespace csi_shim::kubectl_plugin
