#include "kubectl_plugin/eviction.h"

#include <algorithm>

#include "base/text.h"
#include "kubectl_plugin/cluster_view.h"

namespace csi_shim::kubectl_plugin {
namespace {

Result<void> SendEviction(const Kubectl& kubectl, const Json& pod, std::string_view query) {
  const Json eviction = {{"apiVersion", "policy/v1"},
                         {"kind", "Eviction"},
                         {"metadata", {{"name", NameOf(pod)}, {"namespace", SpaceOf(pod)}}},
                         {"deleteOptions", {{"preconditions", {{"uid", UidOf(pod)}}}}}};
  const std::string path =
      fmt::format("/api/v1/namespaces/{}/pods/{}/eviction{}", SpaceOf(pod), NameOf(pod), query);
  const Reply reply =
      CSI_TRY(kubectl.Run({"create", "--raw", path, "--filename=-"}, kube::Serialize(eviction)));
  const auto says = [&](std::string_view text) {
    return reply.err.find(text) != std::string::npos;
  };
  if (reply.exit_code == 0 || says("(NotFound)") || says("(Conflict)")) return {};
  return reply.AsError().While("evicting " + LabelOf(pod));
}

bool Selects(const Json& selector, const StringMap& labels) {
  const auto has = [&](const std::string& key, const Words& values) {
    return labels.contains(key) &&
           (values.empty() || std::ranges::count(values, labels.at(key)) > 0);
  };
  return selector.is_object() &&
         std::ranges::all_of(kube::MapAt(selector, "matchLabels"),
                             [&](const auto& label) { return has(label.first, {label.second}); }) &&
         std::ranges::all_of(ListAt(selector, "matchExpressions"), [&](const Json& term) {
           const bool is_negated = TextAt(term, "operator").find("Not") != std::string::npos;
           return has(TextAt(term, "key"), kube::TextsAt(term, "values")) != is_negated;
         });
}

bool IsReady(const Json& pod) {
  return std::ranges::any_of(ListAt(pod, "status.conditions"), [](const Json& condition) {
    return TextAt(condition, "type") == "Ready" && TextAt(condition, "status") == "True";
  });
}

// The cluster judges one eviction at a time.
Result<void> CheckBudgetsTogether(const Kubectl& kubectl, const std::vector<Json>& pods) {
  const std::string space = SpaceOf(pods.front());
  const Json budgets = CSI_TRY(kubectl.Get({"poddisruptionbudgets", InSpace(space)}));
  for (const Json& budget : ListAt(budgets, "items")) {
    const auto needed = std::ranges::count_if(pods, [&](const Json& pod) {
      return SpaceOf(pod) == space && IsReady(pod) &&
             Selects(At(budget, "spec.selector"), kube::MapAt(pod, "metadata.labels"));
    });
    const Json& allowed = At(budget, "status.disruptionsAllowed");
    if (allowed.is_number() && needed > allowed.get<std::ptrdiff_t>()) {
      return Refused("{} pods must be down at once, and the disruption budget {}/{} allows {}",
                     needed, space, NameOf(budget), allowed.get<int>());
    }
  }
  return {};
}

}  // namespace

Result<void> CheckEvictable(const Kubectl& kubectl, const std::vector<Json>& pods) {
  for (const Json& pod : pods) {
    if (ControllerOf(pod).is_null()) {
      return Refused("{} has no controller that would bring it back", LabelOf(pod))
          .WithHint("save its manifest and delete it yourself");
    }
    if (std::ranges::any_of(ListAt(pod, "spec.volumes"),
                            [](const Json& volume) { return volume.contains("ephemeral"); })) {
      return Refused("{} has an ephemeral volume, whose data would be deleted with it",
                     LabelOf(pod))
          .WithHint("if that can go, delete the pod yourself");
    }
    CSI_TRY(SendEviction(kubectl, pod, "?dryRun=All"));
  }
  return pods.size() > 1 ? CheckBudgetsTogether(kubectl, pods) : Result<void>();
}

Result<void> Evict(const Kubectl& kubectl, const Json& pod) {
  return SendEviction(kubectl, pod, "");
}

std::string LabelOf(const Json& pod) { return fmt::format("pod {}/{}", SpaceOf(pod), NameOf(pod)); }

}  // namespace csi_shim::kubectl_plugin
