// A report is what `doctor --about --json` prints: at most one finding, or else a verdict.
#pragma once

#include <map>

#include "kubectl_plugin/cluster_view.h"
#include "kubectl_plugin/node_helper.h"

namespace csi_shim::kubectl_plugin {

// Asks nodes, and keeps each one's helper for the next question.
class Inquiry {
 public:
  explicit Inquiry(const Settings& settings, std::string heal_id = "")
      : settings_(settings), heal_id_(std::move(heal_id)) {}

  Result<Json> AboutPod(const Json& pod);
  // With no name, it only looks at the node.
  Result<Json> AboutVolume(const std::string& pv_name, const std::string& node);
  Result<Json> AskAgain();
  // One of a finding's commands, with the objects that led to it.
  Result<void> CarryOut(const Json& report, const Words& command);

  // As of the last question.
  const ClusterView& view() const { return view_; }

 private:
  struct Question {
    std::string node;
    std::string topic;  // As doctor's --about.
    std::string space;
    std::string pv_name;
  };

  const Settings& settings_;
  std::string heal_id_;
  std::map<std::string, NodeHelper> helpers_;
  Question question_;
  ClusterView view_;
  std::string objects_;
};

// Null unless the report has an error or a warning.
const Json& FaultIn(const Json& report);
Result<Json> GetPod(const Settings& settings, const std::string& name);
std::string ReportText(const Json& report);

}  // namespace csi_shim::kubectl_plugin
