#include "kube/cluster_attacher.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "kube/wire.h"
#include "os/system_clock.h"

namespace csi_shim::kube {
namespace {

bool IsAbsent(const Result<Json>& attachment) {
  return FailedWith(attachment, kNotFound) || FailedWith(attachment, kForbidden);
}

// Why a VolumeAttachment that was read, or found absent, cannot be used. Empty if it can.
std::string FaultOf(const Result<Json>& attachment) {
  if (FailedWith(attachment, kForbidden)) return "does not exist, or may not be read";
  if (!attachment) return "does not exist";
  if (!At(*attachment, "metadata.deletionTimestamp").is_null()) return "is being deleted";
  if (FlagAt(*attachment, "status.attached")) return "";
  const std::string error = TextAt(*attachment, "status.attachError.message");
  return error.empty() ? "is not attached" : "is not attached: " + Printable(error);
}

}  // namespace

Result<NodeInfo> ClusterAttacher::ThisNode(const Call& /*call*/) {
  return NodeInfo{.id = node_.name()};
}

Result<Json> ClusterAttacher::ReadAttachment(const VolumeId& volume, const Call& call) const {
  return node_.api().Get(
      PathOf(kStorageApi, "volumeattachments", AttachmentName(volume, node_.name())), call);
}

Names ClusterAttacher::NoteAttached(Names attached) {
  const MutexLock lock(mutex_);
  Names added = attached;
  std::erase_if(added, [&](const std::string& name)
                           CSI_REQUIRES(mutex_) { return seen_attached_.contains(name); });
  seen_attached_ = std::move(attached);
  ++updates_;
  changed_.notify_all();
  return added;
}

void ClusterAttacher::Nudge() {
  const MutexLock lock(mutex_);
  changed_.notify_all();
}

Error ClusterAttacher::ExplainDelay(const VolumeId& volume, const Call& call) const {
  const auto attachment = ReadAttachment(volume, call);
  const std::string fault = attachment || IsAbsent(attachment) ? FaultOf(attachment) : "";
  if (fault.empty()) return Retry("the cluster has not attached it to {} yet", node_.name());
  return Retry("the cluster has not attached it to {} yet: the VolumeAttachment {} {}",
               node_.name(), AttachmentName(volume, node_.name()), fault);
}

// The VolumeAttachment would say so sooner, but only the Node is ordered against a detach.
Result<void> ClusterAttacher::AwaitAttached(const VolumeId& volume, const Call& call) {
  const std::string name = UniqueName(volume);
  Call bounded = AtMost(call, options_.patience);
  bounded.deadline = DeadlineOf(bounded);
  while (options_.needs_attachment(volume.driver)) {
    MutexLock lock(mutex_);
    const std::uint64_t updates_before = updates_;
    lock.unlock();
    if (CSI_TRY(reporter_.Claim(name, bounded))) break;
    ReportProgress(call, "the cluster to attach it");
    lock.lock();
    const bool has_news =
        changed_.wait_until(lock, call.stop, *bounded.deadline, [&]() CSI_REQUIRES(mutex_) {
          return (updates_ != updates_before && seen_attached_.contains(name)) ||
                 !options_.is_wanted(volume) || !options_.needs_attachment(volume.driver);
        });
    lock.unlock();
    if (!options_.is_wanted(volume)) return Retry("it is no longer wanted");
    if (!has_news) return ExplainDelay(volume, call);
  }
  return {};
}

Result<StringMap> ClusterAttacher::Attach(const VolumeRequest& request,
                                          const std::string& /*node_id*/, const Call& call) {
  CSI_TRY(AwaitAttached(request.volume, call));
  if (!options_.needs_attachment(request.volume.driver)) return StringMap();
  const auto attachment = ReadAttachment(request.volume, call);
  if (!attachment && !IsAbsent(attachment)) return attachment.error();
  if (const std::string fault = FaultOf(attachment); !fault.empty()) {
    return Retry("the VolumeAttachment {} {}", AttachmentName(request.volume, node_.name()), fault);
  }
  return MapAt(*attachment, "status.attachmentMetadata");
}

Result<void> ClusterAttacher::ConfirmAttached(const VolumeId& volume, const Call& call) {
  if (!options_.needs_attachment(volume.driver)) return {};
  if (CSI_TRY(reporter_.Claim(UniqueName(volume), AtMost(call, options_.patience)))) return {};
  return Retry("the cluster no longer has it attached to {}", node_.name());
}

Result<void> ClusterAttacher::Detach(const VolumeId& volume, const std::string& /*node_id*/,
                                     const Secrets& /*secrets*/, const Call& /*call*/) {
  reporter_.Release(UniqueName(volume));
  return {};
}

Result<std::string> ClusterAttacher::FindLoss(const VolumeId& volume, const Call& call) const {
  const auto attachment = ReadAttachment(volume, call);
  if (!attachment && !IsAbsent(attachment)) return attachment.error();
  return FaultOf(attachment);
}

Result<std::map<std::string, bool>> ClusterAttacher::AreAttached(
    const std::vector<VolumeRequest>& volumes, const std::string& node_id, const Call& call) {
  std::map<std::string, bool> verdicts;
  if (node_id != node_.name()) return verdicts;
  std::vector<VolumeId> doubted;
  for (const VolumeRequest& request : volumes) {
    if (!options_.needs_attachment(request.volume.driver)) continue;
    if (CSI_TRY(FindLoss(request.volume, call)).empty()) {
      verdicts[request.volume.handle] = true;
    } else {
      doubted.push_back(request.volume);
    }
  }
  // A server that has just started forbids a node everything for a moment, so ask twice.
  if (!doubted.empty()) SystemClock().Sleep(std::chrono::seconds(2), call.stop);
  for (const VolumeId& volume : doubted) {
    const std::string loss = CSI_TRY(FindLoss(volume, call));
    verdicts[volume.handle] = loss.empty();
    if (loss.empty()) continue;
    options_.on_lost(volume, fmt::format("its VolumeAttachment {} {}",
                                         AttachmentName(volume, node_.name()), loss));
  }
  return verdicts;
}

}  // namespace csi_shim::kube
