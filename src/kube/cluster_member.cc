#include "kube/cluster_member.h"

#include <nlohmann/json.hpp>

#include "base/log.h"
#include "kube/cluster_secrets.h"
#include "kube/daemon_sets.h"
#include "kube/wire.h"

namespace csi_shim::kube {
namespace {

constexpr Duration kLeasePeriod = std::chrono::seconds(10);
// A failed teardown reads the secrets too, to keep them out of its message, and must not wait long.
constexpr Duration kSecretTimeout = std::chrono::seconds(10);

}  // namespace

ClusterMember::ClusterMember(Membership membership, MemberParts parts)
    : parts_(std::move(parts)),
      api_(std::move(membership.config)),
      node_(api_, membership.node_name, membership.registers_node),
      nodes_(api_, {.collection = PathOf(kCoreApi, "nodes"),
                    .field_selector = "metadata.name=" + node_.name(),
                    .on_change = [this](const std::string&) { OnNodeChanged(); }}),
      csi_drivers_(api_, {.collection = PathOf(kStorageApi, "csidrivers"),
                          .on_change =
                              [this](const std::string&) {
                                attacher_->Nudge();
                                pods_.RetryWaitingPods();
                              }}),
      reporter_(node_, {.read_disk = [this] { return ListVolumes(parts_.mounter.parts()); },
                        .on_recovered = [this](const std::string& name) { Wake(name); },
                        .review_period = parts_.resync_period}),
      attacher_(std::make_shared<ClusterAttacher>(node_, reporter_, AttacherOptions())),
      events_(api_, node_.name()),
      resolver_(node_, csi_drivers_, parts_.mounter.parts().root.layout(),
                parts_.mounter.parts().drivers),
      expander_(api_, parts_.mounter, events_),
      pods_({node_, parts_.mounter.parts().root, resolver_, events_, expander_, parts_.desired,
             parts_.feed, [this] { attacher_->Nudge(); }, [this] { claim_grower_.Trigger(); }}),
      claim_grower_("expanding claims", parts_.resync_period,
                    [this](const Call& call) { return pods_.ExpandClaims(call); }),
      daemon_set_watcher_("looking for stuck DaemonSets", parts_.resync_period,
                          [this](const Call& call) { return LookForDaemonSets(call); }),
      // A node may not watch its CSINode, so only the period can notice that someone changed it.
      driver_publisher_("publishing the drivers", parts_.resync_period,
                        [this](const Call& call) {
                          return PublishDrivers(node_, parts_.registered_drivers(call), call);
                        }),
      lease_keeper_("renewing the Lease", kLeasePeriod,
                    [this](const Call& call) { return KeepLease(call); }),
      node_keeper_("joining the cluster as " + node_.name(), parts_.resync_period,
                   [this](const Call& call) { return KeepNode(call); }) {}

ClusterAttacherOptions ClusterMember::AttacherOptions() {
  ClusterAttacherOptions options;
  options.is_wanted = [this](const VolumeId& volume) {
    const std::vector<DesiredEntry> entries = parts_.desired.Of(*VolumeKey::Of(volume));
    return std::ranges::count(entries, DesiredEntry::Kind::kDesired, &DesiredEntry::kind) > 0;
  };
  // The object can come after the pod, whose mount was then worked out from the defaults.
  options.needs_attachment = [this](const std::string& driver) {
    const auto object = csi_drivers_.Find(driver);
    return !object || FlagAt(*object, "spec.attachRequired", /*fallback=*/true);
  };
  options.on_lost = [this](const VolumeId& volume, const std::string& how) {
    pods_.WarnUsersOf(volume, "VolumeAttachmentLost",
                      fmt::format("{} is in use, but {}", DisplayName(volume), how));
  };
  return options;
}

Result<void> ClusterMember::CheckNode(const Call& call) {
  if (!node_.registers()) return {};
  const auto node = node_.Read(call);
  if (!node && node.error().code == ErrorCode::kRefused) return node.error();
  return {};
}

void ClusterMember::Start() {
  pods_.FollowMounts();
  node_keeper_.Start();
}

void ClusterMember::Stop() {
  stopping_.request_stop();
  node_keeper_.Stop();  // First, since it starts the others.
  nodes_.Stop();
  csi_drivers_.Stop();
  claim_grower_.Stop();
  daemon_set_watcher_.Stop();
  pods_.Stop();
  reporter_.Stop();
  events_.Stop();
  driver_publisher_.Stop();
  lease_keeper_.Stop();
}

Result<void> ClusterMember::KeepNode(const Call& call) {
  const auto cached = nodes_.Find(node_.name());
  if (!cached || !node_.IsEstablished(*cached)) CSI_TRY(node_.Establish(call));
  if (std::exchange(has_joined_, true)) return {};
  Log(LogLevel::kInfo, "joined the cluster as the Node {}", node_.name());
  nodes_.Start();
  csi_drivers_.Start();
  reporter_.Start();
  events_.Start();
  pods_.Start();
  driver_publisher_.Start();
  claim_grower_.Start();
  if (node_.registers()) lease_keeper_.Start();
  if (node_.registers()) daemon_set_watcher_.Start();
  return {};
}

Result<void> ClusterMember::KeepLease(const Call& call) {
  const Call brief = AtMost(call, kLeasePeriod);
  return node_.RenewLease(CSI_TRY(node_.Read(brief)), brief);
}

Result<void> ClusterMember::LookForDaemonSets(const Call& call) {
  if (!may_list_pods_) return {};
  Result<void> looked = WarnOfUnboundDaemonSetPods(node_, events_, call);
  may_list_pods_ = !FailedWith(looked, kForbidden);
  return may_list_pods_ ? looked : Result<void>();
}

std::string ClusterMember::LinkProblem() const {
  for (const std::string& problem :
       {node_keeper_.problem(), pods_.problem(), nodes_.problem(), csi_drivers_.problem(),
        reporter_.problem(), lease_keeper_.problem(), driver_publisher_.problem()}) {
    if (!problem.empty()) return problem;
  }
  return "";
}

void ClusterMember::OnNodeChanged() {
  const auto node = nodes_.Find(node_.name());
  if (!node || !node_.IsEstablished(*node)) node_keeper_.Trigger();
  if (!node) return;
  reporter_.OnNodeChanged(*node);
  for (const std::string& name : attacher_->NoteAttached(AttachedNames(*node))) Wake(name);
  const std::string metadata =
      Serialize(Json::array({At(*node, "metadata.uid"), At(*node, "metadata.labels"),
                             At(*node, "metadata.annotations")}));
  if (std::exchange(node_metadata_, metadata) != metadata) OnDriversChanged();
}

void ClusterMember::OnDriversChanged() {
  driver_publisher_.Trigger();
  pods_.RetryWaitingPods();
}

void ClusterMember::Wake(const std::string& unique_name) const {
  const auto key = VolumeKey::Of(ParseUniqueName(unique_name).value_or(VolumeId()));
  if (key && !parts_.desired.Of(*key).empty()) parts_.wake(*key);
}

Result<void> ClusterMember::BeforeStage(const VolumeId& volume, const VolumeState& state) {
  if (!IsAttachedByCluster(state, node_.name())) return {};
  return attacher_->ConfirmAttached(volume, {.stop = stopping_.get_token()});
}

Result<Secrets> ClusterMember::ReadSecrets(std::string_view reference, SecretsUse use) {
  return FetchSecrets(api_, reference, use,
                      {.timeout = kSecretTimeout, .stop = stopping_.get_token()});
}

}  // namespace csi_shim::kube
