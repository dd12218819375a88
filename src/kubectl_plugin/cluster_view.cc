#include "kubectl_plugin/cluster_view.h"

#include <algorithm>
#include <future>

#include "base/text.h"

namespace csi_shim::kubectl_plugin {
namespace {

// Copies what a JSON pointer names, where "*" stands for each item of a list.
void CopyField(const Json& from, const std::string& pointer, Json& to) {
  const std::size_t star = pointer.find("/*");
  const Json::json_pointer place(pointer.substr(0, star));
  if (!from.contains(place)) return;
  if (star == std::string::npos) {
    to[place] = from[place];
    return;
  }
  for (std::size_t i = 0; i < from[place].size(); ++i)
    CopyField(from, fmt::format("{}/{}{}", place.to_string(), i, pointer.substr(star + 2)), to);
}

Json Pruned(const Json& object, const Words& fields) {
  Json pruned = Json::object();
  for (const std::string& field : fields + Words{"/kind", "/metadata/name", "/metadata/namespace",
                                                 "/metadata/uid", "/metadata/deletionTimestamp"})
    CopyField(object, field, pruned);
  return pruned;
}

Json PrunedPod(const Json& pod) {
  Words fields = {"/metadata/annotations/kubernetes.io~1config.mirror", "/metadata/ownerReferences",
                  "/spec/nodeName", "/status/phase"};
  for (const char* field : {"name", "csi/driver", "persistentVolumeClaim/claimName",
                            "hostPath/path", "ephemeral/volumeClaimTemplate/spec/accessModes"})
    fields.push_back(fmt::format("/spec/volumes/*/{}", field));
  for (const char* list : {"containerStatuses", "initContainerStatuses"}) {
    for (const char* field :
         {"name", "state/running", "state/waiting/reason", "state/terminated/reason"})
      fields.push_back(fmt::format("/status/{}/*/{}", list, field));
  }
  return Pruned(pod, fields);
}

}  // namespace

std::string NameOf(const Json& object) { return TextAt(object, "metadata.name"); }
std::string SpaceOf(const Json& object) { return TextAt(object, "metadata.namespace"); }
std::string UidOf(const Json& object) { return TextAt(object, "metadata.uid"); }
std::string InSpace(const std::string& space) { return "--namespace=" + space; }

std::set<std::string> ClaimsOf(const Json& pod) {
  std::set<std::string> claims;
  for (const Json& volume : ListAt(pod, "spec.volumes")) {
    const std::string claim = volume.contains("ephemeral")
                                  ? fmt::format("{}-{}", NameOf(pod), TextAt(volume, "name"))
                                  : TextAt(volume, "persistentVolumeClaim.claimName");
    if (!claim.empty()) claims.insert(fmt::format("{}/{}", SpaceOf(pod), claim));
  }
  return claims;
}

const Json& ControllerOf(const Json& pod) {
  static const Json none;
  for (const Json& owner : ListAt(pod, "metadata.ownerReferences")) {
    if (kube::FlagAt(owner, "controller") && TextAt(owner, "kind") != "Node") return owner;
  }
  return none;
}

bool IsTerminating(const Json& pod) { return !At(pod, "metadata.deletionTimestamp").is_null(); }

bool IsFinished(const Json& pod) {
  const std::string phase = TextAt(pod, "status.phase");
  return !IsTerminating(pod) && (phase == "Succeeded" || phase == "Failed");
}

bool IsRunning(const Json& pod) {
  return !IsTerminating(pod) && TextAt(pod, "status.phase") == "Running";
}

std::string ClaimOfVolume(const Json& pv) {
  return fmt::format("{}/{}", TextAt(pv, "spec.claimRef.namespace"),
                     TextAt(pv, "spec.claimRef.name"));
}

Result<ClusterView> ClusterView::Fetch(const Kubectl& kubectl, const std::string& node,
                                       const std::string& space) {
  std::vector<Words> queries = {
      {"persistentvolumes,volumeattachments"},
      {"events", "--all-namespaces", "--field-selector=type=Warning,involvedObject.kind=Pod"},
      {"pods", "--all-namespaces",
       "--field-selector=" + (node.empty() ? "" : "spec.nodeName=" + node)}};
  if (!space.empty())
    queries.push_back({"pods", InSpace(space), "--field-selector=spec.nodeName!=" + node});
  std::vector<std::future<Result<Json>>> answers;
  answers.reserve(queries.size());
  for (const Words& query : queries)
    answers.push_back(std::async(std::launch::async, [&] { return kubectl.Get(query); }));
  ClusterView view;
  for (auto& answer : answers) {
    const Json list = CSI_TRY(answer.get());
    for (const Json& item : ListAt(list, "items")) {
      const std::string kind = TextAt(item, "kind");
      if (kind == "Pod") view.pods.push_back(item);
      if (kind == "PersistentVolume") view.volumes.push_back(item);
      if (kind == "VolumeAttachment") view.attachments.push_back(item);
      if (kind == "Event") view.warnings.push_back(item);
    }
  }
  return view;
}

std::string ClusterView::ObjectsFor(const std::string& node, const std::string& pv_name) const {
  const auto is_here = [&](const Json& object) { return TextAt(object, "spec.nodeName") == node; };
  const auto pv_of = [](const Json& attachment) {
    return TextAt(attachment, "spec.source.persistentVolumeName");
  };
  std::set<std::string> uids;
  std::set<std::string> claims;
  std::set<std::string> pv_names = {pv_name};
  for (const Json& pod : pods) {
    if (!is_here(pod)) continue;
    uids.insert(UidOf(pod));
    claims.merge(ClaimsOf(pod));
  }
  for (const Json& attachment : attachments) {
    if (is_here(attachment)) pv_names.insert(pv_of(attachment));
  }
  Json items = Json::array();
  for (const Json& pv : volumes) {
    if (!claims.contains(ClaimOfVolume(pv)) && !pv_names.contains(NameOf(pv))) continue;
    pv_names.insert(NameOf(pv));
    items.push_back(Pruned(pv, {"/spec/csi/driver", "/spec/csi/volumeHandle", "/spec/claimRef",
                                "/spec/accessModes", "/status/phase"}));
  }
  // One attachment of each driver shows that it attaches at all.
  std::set<std::string> attachers;
  for (const Json& attachment : attachments) {
    if (!attachers.insert(TextAt(attachment, "spec.attacher")).second &&
        !pv_names.contains(pv_of(attachment)))
      continue;
    items.push_back(
        Pruned(attachment, {"/spec/attacher", "/spec/nodeName", "/spec/source/persistentVolumeName",
                            "/status/attached", "/status/attachError", "/status/detachError"}));
  }
  for (const Json& pod : pods) {
    if (is_here(pod) || std::ranges::any_of(ClaimsOf(pod), [&](const auto& claim) {
          return claims.contains(claim);
        }))
      items.push_back(PrunedPod(pod));
  }
  for (const Json& event : warnings) {
    if (!uids.contains(TextAt(event, "involvedObject.uid"))) continue;
    items.push_back(Pruned(
        event, {"/type", "/reason", "/message", "/count", "/lastTimestamp", "/involvedObject"}));
  }
  return kube::Serialize({{"items", std::move(items)}});
}

}  // namespace csi_shim::kubectl_plugin
