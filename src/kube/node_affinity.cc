#include "kube/node_affinity.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.h"

namespace csi_shim::kube {
namespace {

bool Satisfies(const StringMap& facts, const Json& requirement) {
  const auto fact = facts.find(TextAt(requirement, "key"));
  const std::string relation = TextAt(requirement, "operator");
  if (fact == facts.end()) return relation == "NotIn" || relation == "DoesNotExist";
  const std::vector<std::string> values = TextsAt(requirement, "values");
  if (relation == "In") return std::ranges::count(values, fact->second) > 0;
  if (relation == "NotIn") return std::ranges::count(values, fact->second) == 0;
  if (relation == "Exists") return true;
  const auto ours = ParseInteger<std::int64_t>(fact->second);
  const auto bound = ParseInteger<std::int64_t>(values.empty() ? "" : values.front());
  return ours && bound &&
         ((relation == "Gt" && *ours > *bound) || (relation == "Lt" && *ours < *bound));
}

bool SatisfiesAll(const StringMap& facts, const Json& requirements) {
  return std::ranges::all_of(requirements, [&](const Json& one) { return Satisfies(facts, one); });
}

}  // namespace

bool IsReachableFrom(const Json& persistent_volume, const Json& node) {
  const Json& required = At(persistent_volume, "spec.nodeAffinity.required");
  if (required.is_null()) return true;
  const StringMap labels = MapAt(node, "metadata.labels");
  const StringMap fields = {{"metadata.name", TextAt(node, "metadata.name")}};
  return std::ranges::any_of(ListAt(required, "nodeSelectorTerms"), [&](const Json& term) {
    const Json& on_labels = ListAt(term, "matchExpressions");
    const Json& on_fields = ListAt(term, "matchFields");
    return !(on_labels.empty() && on_fields.empty()) && SatisfiesAll(labels, on_labels) &&
           SatisfiesAll(fields, on_fields);
  });
}

}  // namespace csi_shim::kube
