#include "kubectl_plugin/hold.h"

#include <thread>
#include <utility>

#include "kubectl_plugin/cluster_view.h"

namespace csi_shim::kubectl_plugin {

// NOLINTNEXTLINE(misc-use-internal-linkage): the library finds these by the type's namespace.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Hold::Journal, command, node, pv, claim, jobs,
                                                controllers, subject)

namespace {

constexpr const char* kJournalKey = "csi-shim/journal";
constexpr const char* kAdmissionApi = "admissionregistration.k8s.io/v1";

Json JournalIn(const Json& policy) {
  return kube::ParseOrNull(kube::MapAt(policy, "metadata.annotations")[kJournalKey]);
}

std::string SpacePart(const std::string& name) { return name.substr(0, name.find('/')); }
std::string NamePart(const std::string& name) { return name.substr(name.find('/') + 1); }

// An eviction would count as a failure of the Job, and could end it. A suspension does not.
Words Suspension(const std::string& job, bool suspends) {
  return {"patch", "job/" + NamePart(job), InSpace(SpacePart(job)), "--type=merge",
          "--patch=" + kube::Serialize({{"spec", {{"suspend", suspends}}}})};
}

}  // namespace

std::vector<Json> Hold::JournalsLeft(const Kubectl& kubectl) {
  std::vector<Json> journals;
  const auto policies = kubectl.Get(
      {"validatingadmissionpolicies", "--selector=app.kubernetes.io/name=csi-shim-heal"});
  if (!policies) return journals;
  for (const Json& policy : ListAt(*policies, "items")) journals.push_back(JournalIn(policy));
  return journals;
}

std::optional<Hold::Journal> Hold::FindJournal() const {
  const auto policy = kubectl_.Get({"validatingadmissionpolicy/" + name_});
  const Json journal = policy ? JournalIn(*policy) : Json();
  return journal.is_object() ? std::optional(journal.get<Journal>()) : std::nullopt;
}

Json Hold::Manifests() const {
  const Journal& journal = journal_.value();
  const Json labels = {{"app.kubernetes.io/name", "csi-shim-heal"}};
  const Json pods = {{"apiGroups", {""}},
                     {"apiVersions", {"v1"}},
                     {"operations", {"CREATE"}},
                     {"resources", {"pods"}}};
  const Json rule = {
      {"expression",
       fmt::format("!has(object.spec.volumes) || !object.spec.volumes.exists(v, "
                   "has(v.persistentVolumeClaim) && v.persistentVolumeClaim.claimName == {})",
                   kube::Serialize(NamePart(journal.claim)))},
      {"message", "its volume is being unstaged; if this lasts, run " + journal.command}};
  const Json space = {{"matchLabels", {{"kubernetes.io/metadata.name", SpacePart(journal.claim)}}}};
  const Json policy = {{"apiVersion", kAdmissionApi},
                       {"kind", "ValidatingAdmissionPolicy"},
                       {"metadata",
                        {{"name", name_},
                         {"labels", labels},
                         {"annotations", {{kJournalKey, kube::Serialize(journal)}}}}},
                       {"spec",
                        {{"matchConstraints",
                          {{"resourceRules", Json::array({pods})}, {"namespaceSelector", space}}},
                         {"validations", Json::array({rule})}}}};
  const Json binding = {{"apiVersion", kAdmissionApi},
                        {"kind", "ValidatingAdmissionPolicyBinding"},
                        {"metadata", {{"name", name_}, {"labels", labels}}},
                        {"spec", {{"policyName", name_}, {"validationActions", {"Deny"}}}}};
  return {{"apiVersion", "v1"}, {"kind", "List"}, {"items", Json::array({policy, binding})}};
}

Result<void> Hold::Place(const Journal& journal, const Json& user) {
  const bool was_adopted = std::exchange(journal_, journal).has_value();
  const Reply applied =
      CSI_TRY(kubectl_.Run({"apply", "--server-side", "--validate=false", "--filename=-"},
                           kube::Serialize(Manifests())));
  if (applied.exit_code != 0) {
    if (applied.out.empty() && !was_adopted && !FindJournal()) journal_.reset();
    return applied.AsError().While("holding back new pods, which needs Kubernetes 1.30");
  }
  if (!user.is_null()) {
    Json copy = {{"apiVersion", "v1"},
                 {"kind", "Pod"},
                 {"spec", user.at("spec")},
                 {"metadata", {{"name", name_}, {"namespace", SpaceOf(user)}}}};
    copy["spec"].erase("ephemeralContainers");
    CSI_TRY(
        Await("the cluster to hold back new pods", std::chrono::seconds(30), [&]() -> Result<bool> {
          const Reply tried = CSI_TRY(
              kubectl_.Run({"create", "--dry-run=server", "--validate=false", "--filename=-"},
                           kube::Serialize(copy)));
          if (tried.exit_code == 0) return false;
          if (tried.err.find("its volume is being unstaged") != std::string::npos) return true;
          return tried.AsError();
        }));
  }
  for (const std::string& job : journal.jobs) CSI_TRY(kubectl_.Do(Suspension(job, true)));
  return {};
}

bool Hold::Release() {
  const auto journal = std::exchange(journal_, std::nullopt);
  if (!journal) return true;
  bool is_back = kubectl_.Undo({"delete", "validatingadmissionpolicybinding/" + name_});
  // Every API server reloads its policies once a second.
  if (!journal->claim.empty()) std::this_thread::sleep_for(std::chrono::seconds(2));
  // One that was turned away backs off for up to a quarter of an hour, but answers to any change.
  for (const std::string& controller : journal->controllers) {
    for (const char* change : {"csi-shim/woken=yes", "csi-shim/woken-"})
      is_back &= kubectl_.Undo(
          {"annotate", "--overwrite", InSpace(SpacePart(journal->claim)), controller, change});
  }
  for (const std::string& job : journal->jobs) is_back &= kubectl_.Undo(Suspension(job, false));
  return is_back && kubectl_.Undo({"delete", "validatingadmissionpolicy/" + name_});
}

}  // namespace csi_shim::kubectl_plugin
