// `doctor` on every node.
#include <algorithm>

#include "base/table.h"
#include "base/text.h"
#include "kubectl_plugin/ask_nodes.h"
#include "kubectl_plugin/hold.h"
#include "kubectl_plugin/why.h"

namespace csi_shim::kubectl_plugin {
namespace {

Result<Reports> DiagnoseNodes(const Settings& settings, const Words& nodes,
                              const ClusterView& view) {
  return AskNodes(settings, nodes, [&](NodeHelper& helper, const std::string& node) {
    return helper.Diagnose(view.ObjectsFor(node));
  });
}

// The nodes of each PV that is for one node alone, and is mounted on several.
std::map<std::string, Words> MountedTwice(const Reports& reports, const ClusterView& view) {
  std::map<std::string, Words> found;
  for (const Json& pv : view.volumes) {
    const Words modes = kube::TextsAt(pv, "spec.accessModes");
    if (std::ranges::any_of(modes, [](const auto& mode) { return mode.ends_with("Many"); }))
      continue;
    Words nodes;
    for (const auto& [node, report] : reports) {
      if (report && report->at("persistentVolumes").value(NameOf(pv), false)) nodes.push_back(node);
    }
    if (nodes.size() > 1) found[NameOf(pv)] = std::move(nodes);
  }
  return found;
}

Result<Json> FindDoubleMounts(const Settings& settings, const Reports& reports,
                              const ClusterView& view) {
  const auto suspects = MountedTwice(reports, view);
  std::set<std::string> nodes;
  for (const auto& entry : suspects) nodes.insert(entry.second.begin(), entry.second.end());
  // The nodes answered at different times, between which a volume may have moved.
  const Reports again = CSI_TRY(DiagnoseNodes(settings, {nodes.begin(), nodes.end()}, view));
  Json findings = Json::array();
  for (const auto& [pv, its_nodes] : MountedTwice(again, view)) {
    if (!suspects.contains(pv)) continue;
    findings.push_back(
        {{"kind", "mounted-twice"},
         {"severity", "error"},
         {"node", Join(its_nodes, ",")},
         {"persistentVolume", pv},
         {"message",
          fmt::format("it is for one node, and is mounted on {}: stop its pods on all but one",
                      Join(its_nodes, " and "))}});
  }
  return findings;
}

std::string TableOf(const Json& findings, const Json& unknown) {
  std::vector<Row> rows = {{"NODE", "VOLUME", "POD", "FINDING", "CAUSE"}};
  std::set<std::pair<std::string, std::string>> shown;
  for (const Json& finding : findings) {
    const std::string node = TextAt(finding, "node");
    const std::string pv = TextAt(finding, "persistentVolume");
    if (!pv.empty() && !shown.emplace(node, pv).second) continue;
    const Json& pods = ListAt(finding, "pods");
    rows.push_back(
        {node, pv.empty() ? "-" : pv,
         pods.empty() ? "-"
                      : fmt::format("{}/{}", TextAt(pods[0], "namespace"), TextAt(pods[0], "name")),
         TextAt(finding, "kind"), TextAt(finding, "message")});
  }
  for (const Json& node : unknown)
    rows.push_back({TextAt(node, "node"), "-", "-", "unknown", TextAt(node, "reason")});
  return rows.size() > 1 ? FormatTable(rows) + "\n" : "";
}

}  // namespace

Result<int> ExamineNodes(const Settings& settings) {
  const Words nodes = CSI_TRY(NodesOf(settings));
  const ClusterView view = CSI_TRY(ClusterView::Fetch(settings.kubectl));
  const Reports reports = CSI_TRY(DiagnoseNodes(settings, nodes, view));
  Json findings = CSI_TRY(FindDoubleMounts(settings, reports, view));
  Json unknown = Json::array();
  for (const auto& [node, report] : reports) {
    if (!report) {
      unknown.push_back({{"node", node}, {"reason", Describe(report.error())}});
      continue;
    }
    for (Json finding : ListAt(*report, "findings")) {
      finding["node"] = node;
      if (TextAt(finding, "severity") != "info") findings.push_back(std::move(finding));
    }
  }
  for (const Json& journal : Hold::JournalsLeft(settings.kubectl)) {
    findings.push_back({{"kind", "heal-unfinished"},
                        {"severity", "warning"},
                        {"node", TextAt(journal, "node")},
                        {"persistentVolume", TextAt(journal, "pv")},
                        {"message", "pods are held back; unless it is still at work, run " +
                                        TextAt(journal, "command")}});
  }
  if (settings.wants_json) {
    fmt::print("{}\n",
               kube::Serialize({{"nodes", nodes}, {"findings", findings}, {"unknown", unknown}}));
  } else {
    fmt::print("{}{} of {} nodes answered, with {} finding{}.\n", TableOf(findings, unknown),
               nodes.size() - unknown.size(), nodes.size(), findings.size(),
               findings.size() == 1 ? "" : "s");
  }
  return findings.empty() && unknown.empty() ? 0 : 1;
}

}  // namespace csi_shim::kubectl_plugin
