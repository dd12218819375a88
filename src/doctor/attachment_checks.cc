// The node's mounts against the cluster's VolumeAttachments. The objects are older than our look,
// so a volume that a pod has come for since is passed over.
#include <sys/stat.h>

#include <algorithm>
#include <ctime>

#include "base/document.h"
#include "base/text.h"
#include "doctor/checks.h"
#include "doctor/fixes.h"
#include "doctor/wording.h"
#include "flex/source.h"
#include "kube/wire.h"

namespace csi_shim::doctor {
namespace {

// From a pod that has a directory here, from a pod's record, or else our host name.
std::string FindNodeName(const Survey& survey) {
  if (!survey.clues.node_name.empty()) return survey.clues.node_name;
  const ClusterObjects& objects = survey.clues.objects;
  if (const auto uids = survey.disk().List(survey.layout().Pods())) {
    for (const std::string& uid : *uids) {
      const auto pod = objects.pods.find(uid);
      if (pod != objects.pods.end() && !pod->second.node.empty()) return pod->second.node;
    }
  }
  for (const Site& site : survey.sites) {
    if (site.pod == nullptr) continue;
    const auto bytes = survey.disk().Read(site.pod->record_file, 65536);
    const auto record = ParseJson(bytes ? bytes->value_or("") : "");
    if (record && record->Find("nodeName") != nullptr) return record->Find("nodeName")->text;
  }
  const std::string host = ToLower(flex::DefaultNodeName());
  const auto is_here = [&](const auto& entry) { return entry.second.node == host; };
  return std::ranges::any_of(objects.attachments, is_here) ? host : "";
}

// Kubelet reports what it has let go of every 10 s, and the controller and the attacher follow.
bool PodsHaveJustChanged(const Survey& survey) {
  constexpr std::time_t kSettlingSeconds = 30;
  struct stat status = {};
  return survey.pods.kubelet_runs() && stat(survey.layout().Pods().c_str(), &status) == 0 &&
         std::time(nullptr) - status.st_mtime < kSettlingSeconds;
}

class AttachmentChecks {
 public:
  AttachmentChecks(const Survey& survey, std::string node, Findings& findings)
      : survey_(survey),
        objects_(survey.clues.objects),
        node_(std::move(node)),
        findings_(findings),
        is_settling_(PodsHaveJustChanged(survey)) {
    for (const auto& [uid, pod] : objects_.pods) {
      if (pod.state == PodState::kFinished) continue;
      for (const std::string& pv : objects_.VolumesOf(pod))
        users_.emplace(std::pair(pv, pod.node), uid);
    }
    for (const auto& [pv, attachment] : objects_.attachments) {
      attaching_drivers_.insert(attachment.driver);
      if (attachment.node == node_) here_.emplace(attachment.name, &attachment);
    }
  }

  void Run() {
    for (const Site& site : survey_.sites) {
      if (site.volume == nullptr || (site.mounts.empty() && !site.volume->HasRecords())) continue;
      has_unidentified_ |= !site.volume->Identify();
      if (site.IsStaging() || !site.volume->place.exists) CheckOnNode(site);
    }
    for (const auto& [pv, attachment] : objects_.attachments) {
      attachment.node == node_ ? CheckUse(pv, attachment) : CheckWaitingPods(pv, attachment);
    }
  }

 private:
  std::vector<Pod> UsersOf(const std::string& pv, const std::string& node) const {
    std::vector<Pod> pods;
    for (auto [user, end] = users_.equal_range({pv, node}); user != end; ++user) {
      const PodObject& object = objects_.pods.find(user->second)->second;
      pods.push_back({.uid = user->second,
                      .name = object.name,
                      .state = object.state,
                      .controller = object.controller});
    }
    return pods;
  }

  bool MayBeNewerThanObjects(const Site& site) const {
    const std::vector<Pod> pods = survey_.PodsAt(site);
    if (pods.empty()) return !survey_.pods.of_kubelet().waiting().empty();
    return std::ranges::all_of(pods, [&](const Pod& pod) {
      return pod.state == PodState::kStarting ||
             (pod.IsLive() && !objects_.pods.contains(pod.uid) && is_settling_);
    });
  }

  void CheckOnNode(const Site& site) {
    const auto volume = site.volume->Identify();
    if (!volume) return;
    const std::string pv = survey_.PvAt(site);
    const std::string name = kube::AttachmentName(*volume, node_);
    on_node_.insert({pv, name});
    const auto is_mounted = [](const Site* one) { return !one->mounts.empty(); };
    if (pv.empty() || !attaching_drivers_.contains(volume->driver) || MayBeNewerThanObjects(site) ||
        (!is_mounted(&site) && std::ranges::none_of(survey_.TargetsAt(site), is_mounted))) {
      return;
    }
    if (here_.contains(name) && here_.at(name)->is_attached) return;
    std::vector<std::string> nodes;
    for (auto [entry, end] = objects_.attachments.equal_range(pv); entry != end; ++entry) {
      if (entry->second.is_attached) nodes.push_back(entry->second.node);
    }
    if (std::ranges::count(nodes, node_) > 0) return;
    findings_.push_back(
        {nodes.empty() ? Kind::kAttachmentMissing : Kind::kAttachedElsewhere, Severity::kError,
         site.path,
         fmt::format("{} (PV {}) is mounted, and is not attached to {}{}", VolumeAt(site), pv,
                     node_, nodes.empty() ? "" : " but to " + Join(nodes, " and ")),
         "the disk may have been pulled from under this mount, and two nodes that write to one "
         "filesystem corrupt it",
         TearDown(survey_, site)});
  }

  void CheckUse(const std::string& pv, const VolumeAttachment& attachment) {
    if (on_node_.contains(attachment.name) || (!pv.empty() && on_node_.contains(pv))) return;
    std::vector<Pod> users = UsersOf(pv, node_);
    if (!users.empty() && !attachment.is_attached) {
      findings_.push_back(
          {Kind::kAttachmentMissing,
           attachment.error ? Severity::kWarning : Severity::kInfo,
           PathOf(attachment),
           fmt::format(
               "PV {} is not attached to {}{}", pv, node_,
               attachment.error ? ", and the attacher has failed: " + *attachment.error : " yet"),
           "the pod stays in ContainerCreating",
           DescribeAttachment(attachment),
           std::move(users),
           {},
           pv});
    } else if (users.empty() && attachment.is_attached && !has_unidentified_ &&
               !survey_.IsBlind()) {
      findings_.push_back(Unused(pv, attachment));
    }
  }

  // Only objects of every kind can show that no pod is about to use it.
  Finding Unused(const std::string& pv, const VolumeAttachment& attachment) const {
    const bool is_sure = !objects_.pods.empty() && objects_.volumes.contains(pv) && !is_settling_ &&
                         survey_.pods.of_kubelet().waiting().empty();
    Finding finding = {
        Kind::kAttachmentUnused,
        is_sure || attachment.error ? Severity::kWarning : Severity::kInfo,
        PathOf(attachment),
        fmt::format("PV {} is attached to {}, and nothing here has it staged or mounted{}", pv,
                    node_,
                    attachment.error ? "; its detach has failed: " + *attachment.error
                    : is_sure        ? ""
                                     : "; whether a mount or a detach is under way is unknown"),
        "a pod on another node gets a Multi-Attach error",
        DescribeAttachment(attachment)};
    finding.pv_name = pv;
    if (is_sure && !attachment.is_deleted) {
      finding.fix = {.action = "have the attacher detach it",
                     .command = "kubectl delete volumeattachment --wait=false -- " +
                                ShellQuoted(attachment.name),
                     .needs_check = true};
    }
    return finding;
  }

  void CheckWaitingPods(const std::string& pv, const VolumeAttachment& attachment) {
    std::vector<Pod> waiting = UsersOf(pv, node_);
    const auto volume = objects_.volumes.find(pv);
    if (waiting.empty() || on_node_.contains(pv) || volume == objects_.volumes.end() ||
        !volume->second.is_single_node) {
      return;
    }
    std::vector<Pod> holders = UsersOf(pv, attachment.node);
    const std::string there = holders.empty() ? "where no pod uses it" : "for " + ListPods(holders);
    std::erase_if(holders, [](const Pod& pod) { return pod.state == PodState::kTerminating; });
    const bool is_moving = holders.empty() && is_settling_ && !attachment.error;
    findings_.push_back({Kind::kAttachedElsewhere, is_moving ? Severity::kInfo : Severity::kWarning,
                         PathOf(attachment),
                         fmt::format("PV {} is attached to {}, {}", pv, attachment.node, there),
                         fmt::format("Multi-Attach: the pod here stays in ContainerCreating until "
                                     "{} lets go; run doctor there too",
                                     attachment.node),
                         holders.empty() ? DescribeAttachment(attachment) : DeletePods(holders),
                         std::move(waiting), volume->second.volume, pv});
  }

  AbsolutePath PathOf(const VolumeAttachment& attachment) const {
    const AbsolutePath drivers = survey_.layout().CsiStaging();
    return CheckDriverName(attachment.driver) ? drivers / attachment.driver : drivers;
  }

  const Survey& survey_;
  const ClusterObjects& objects_;
  std::string node_;
  Findings& findings_;
  bool is_settling_;
  std::multimap<std::pair<std::string, std::string>, std::string> users_;  // Uids by PV and node.
  std::set<std::string> attaching_drivers_;
  std::map<std::string, const VolumeAttachment*> here_;
  std::set<std::string> on_node_;  // The names of PVs and of attachments that have a trace here.
  bool has_unidentified_ = false;
};

}  // namespace

void CheckAttachments(const Survey& survey, Findings& findings) {
  if (survey.clues.objects.attachments.empty()) return;
  if (std::string node = FindNodeName(survey); !node.empty()) {
    return AttachmentChecks(survey, std::move(node), findings).Run();
  }
  findings.push_back(
      {Kind::kViewPartial,
       Severity::kInfo,
       survey.layout().root(),
       "which Node this is, is unknown",
       "attachments are not compared with mounts",
       {"name it", fmt::format(R"({}{} doctor --objects - --node-name "${{NODE:?}}")",
                               survey.clues.feed, survey.clues.program)}});
}

}  // namespace csi_shim::doctor
