#include "kubectl_plugin/node_helper.h"

#include <algorithm>
#include <cstdio>
#include <random>

#include "kubectl_plugin/cluster_view.h"

namespace csi_shim::kubectl_plugin {
namespace {

Error SilentNode(const std::string& node, std::string_view symptom) {
  return Retry("the kubelet of {} {}", node, symptom)
      .WithHint(
          "its pods may still be writing, also those that were deleted by force, so start no "
          "replacement elsewhere; log in there, and run csi-shim doctor");
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory runs out.
NodeHelper::~NodeHelper() {
  if (pod_.empty()) return;
  settings_.kubectl.Undo({"delete", "pod/" + pod_, InSpace(settings_.helper_space), "--wait=false",
                          "--force", "--grace-period=0"});
}

// It has no volumes: copies of the host's mounts would keep them busy.
Json NodeHelper::Manifest() const {
  constexpr int kLongestLife = 3600;  // In case we are killed.
  Json labels = {{"app.kubernetes.io/name", "csi-shim-helper"}};
  if (!heal_id_.empty()) labels[kHealLabel] = heal_id_;
  const Json container = {{"name", "doctor"},
                          {"image", settings_.image},
                          {"imagePullPolicy", "IfNotPresent"},
                          {"command", {"pause"}},
                          {"securityContext", {{"privileged", true}}}};
  return {{"apiVersion", "v1"},
          {"kind", "Pod"},
          {"metadata", {{"name", pod_}, {"namespace", settings_.helper_space}, {"labels", labels}}},
          {"spec",
           {{"nodeName", node_},
            {"hostPID", true},
            {"hostNetwork", true},  // So that it starts where the network plugin is broken too.
            {"restartPolicy", "Never"},
            {"automountServiceAccountToken", false},
            {"enableServiceLinks", false},
            {"terminationGracePeriodSeconds", 0},
            {"activeDeadlineSeconds", kLongestLife},
            {"tolerations", Json::array({{{"operator", "Exists"}}})},
            {"containers", Json::array({container})}}}};
}

Result<void> NodeHelper::Start() {
  if (!pod_.empty()) return {};
  const Json node = CSI_TRY(settings_.kubectl.Get({"node/" + node_}));
  if (node.is_null()) return Usage("there is no node {}", node_);
  for (const Json& condition : ListAt(node, "status.conditions")) {
    if (TextAt(condition, "type") == "Ready" && TextAt(condition, "status") == "Unknown")
      return SilentNode(node_, "has stopped reporting");
  }
  // We choose the name, so that we know it even if kubectl is interrupted.
  pod_ = fmt::format("csi-shim-helper-{:08x}", std::random_device()());
  const Reply created = CSI_TRY(settings_.kubectl.Run(
      {"create", "--validate=false", "--filename=-"}, kube::Serialize(Manifest())));
  if (created.exit_code == 0) return {};
  Error error = created.AsError();
  if (error.code == ErrorCode::kRefused) pod_.clear();
  return error;
}

Result<void> NodeHelper::AwaitRunning() {
  // A kubelet that works gives a pod its first status within a second or two.
  const TimePoint acknowledged_by = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  return Await("doctor's pod to start on " + node_, settings_.timeout, [&]() -> Result<bool> {
    const Json pod =
        CSI_TRY(settings_.kubectl.Get({"pod/" + pod_, InSpace(settings_.helper_space)}));
    if (pod.is_null() || IsFinished(pod))
      return Failed("doctor's pod did not start on {}: {}", node_, TextAt(pod, "status.message"));
    const Json& statuses = ListAt(pod, "status.containerStatuses");
    if (statuses.empty() && std::chrono::steady_clock::now() > acknowledged_by)
      return SilentNode(node_, "does not answer");
    if (statuses.empty()) return false;
    const std::string reason = TextAt(statuses[0], "state.waiting.reason");
    if (reason.empty() || reason == "ContainerCreating") return IsRunning(pod);
    const Error error = Refused("{} cannot start {}: {}: {}", node_, settings_.image, reason,
                                TextAt(statuses[0], "state.waiting.message"));
    if (reason.find("Image") == std::string::npos) return error;
    return error.WithHint(
        "import csi-shim-image.tar on the node, or push it to a registry and "
        "name that with --image or CSI_SHIM_IMAGE");
  });
}

Result<Reply> NodeHelper::Run(const Words& arguments, const std::string& objects) {
  CSI_TRY(Start());
  if (!is_running_) CSI_TRY(AwaitRunning());
  is_running_ = true;
  return settings_.kubectl.Run(Words{"exec", "--stdin", InSpace(settings_.helper_space), pod_, "--",
                                     "csi-shim", "--enter", "1"} +
                                   arguments,
                               objects);
}

Result<Json> NodeHelper::Diagnose(const std::string& objects, const Words& options) {
  const Words words = {"doctor",
                       "--kubelet",
                       "--json",
                       "--objects",
                       "-",
                       "--node-name=" + node_,
                       "--via=" + settings_.Suggest({"run", node_, "--"})};
  const Reply reply = CSI_TRY(Run(words + options + settings_.mutes, objects));
  Json report = kube::ParseOrNull(reply.out);
  if (report.contains("findings")) {
    report["node"] = node_;
    return report;
  }
  if (!report.contains("error")) return reply.AsError();
  return Error{static_cast<ErrorCode>(reply.exit_code),
               fmt::format("on {}: {}", node_, TextAt(report, "error.message"))};
}

Result<int> RunOnNode(const Settings& settings, const std::string& node, const Words& arguments) {
  NodeHelper helper(settings, node);
  CSI_TRY(helper.Start());
  const ClusterView view = CSI_TRY(ClusterView::Fetch(settings.kubectl));
  const Reply reply = CSI_TRY(helper.Run(arguments, view.ObjectsFor(node)));
  fmt::print("{}", reply.out);
  fmt::print(stderr, "{}", reply.err);
  return reply.exit_code;
}

}  // namespace csi_shim::kubectl_plugin
