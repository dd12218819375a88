// One question to many nodes at once.
#pragma once

#include <functional>
#include <map>

#include "kubectl_plugin/commands.h"
#include "kubectl_plugin/node_helper.h"

namespace csi_shim::kubectl_plugin {

// The one that the settings name, or all.
Result<Words> NodesOf(const Settings& settings);

using Reports = std::map<std::string, Result<Json>>;  // By node.
using NodeQuestion = std::function<Result<Json>(NodeHelper& helper, const std::string& node)>;
Result<Reports> AskNodes(const Settings& settings, const Words& nodes, const NodeQuestion& ask);

}  // namespace csi_shim::kubectl_plugin
