// Each command prints its output and gives the exit code, or an error for main to print.
#pragma once

#include "kubectl_plugin/kubectl.h"

namespace csi_shim::kubectl_plugin {

struct Settings {
  Kubectl kubectl{{}};
  std::string space;  // The namespace of what the user names.
  std::string image;
  std::string helper_space = "kube-system";
  std::string node;  // The only one for `doctor`. Or empty.
  Words mutes;       // As doctor's options.
  Words carried;     // The options that a command which we suggest must have too.
  Duration timeout = std::chrono::minutes(5);
  bool wants_json = false;
  bool is_dry_run = false;
  bool is_confirmed = false;

  // A command of ours, for a shell.
  std::string Suggest(const Words& words) const {
    return ShellLine(Words{"kubectl", "csi-shim"} + carried + words);
  }
};

// `kind` is "pod", "pvc" or "pv".
Result<int> Why(const Settings& settings, const std::string& kind, const std::string& name);
Result<int> Heal(const Settings& settings, const std::string& pod);
Result<int> ExamineNodes(const Settings& settings);
// Of the claims in that namespace, or of all if it is empty.
Result<int> ShowUsage(const Settings& settings, const std::string& space);
Result<int> RunOnNode(const Settings& settings, const std::string& node, const Words& arguments);

}  // namespace csi_shim::kubectl_plugin
