#pragma once

#include <condition_variable>
#include <functional>

#include "base/mutex.h"
#include "kube/in_use_reporter.h"
#include "model/driver.h"

namespace csi_shim::kube {

struct ClusterAttacherOptions {
  // False once waiting is pointless.
  std::function<bool(const VolumeId&)> is_wanted;
  // False if a CSIDriver object says so.
  std::function<bool(const std::string& driver)> needs_attachment;
  // A volume that we hold has lost its VolumeAttachment.
  std::function<void(const VolumeId&, const std::string& how)> on_lost;
  // How long Attach keeps its worker before it gives kRetry.
  Duration patience = std::chrono::seconds(15);
};

// The node's half of attaching, whose other half is the attach/detach controller's. Every error is
// kRetry, so the attachment record stays and a Detach is sure to follow. Thread-safe.
class ClusterAttacher final : public Attacher {
 public:
  ClusterAttacher(const OwnNode& node, InUseReporter& reporter, ClusterAttacherOptions options)
      : node_(node), reporter_(reporter), options_(std::move(options)) {}

  Result<NodeInfo> ThisNode(const Call& call) override;
  Result<StringMap> Attach(const VolumeRequest& request, const std::string& node_id,
                           const Call& call) override;
  // Needs no API server.
  Result<void> Detach(const VolumeId& volume, const std::string& node_id, const Secrets& secrets,
                      const Call& call) override;
  Result<std::map<std::string, bool>> AreAttached(const std::vector<VolumeRequest>& volumes,
                                                  const std::string& node_id,
                                                  const Call& call) override;

  // For each stage. It may come long after the attach, and a detach may have been forced since.
  Result<void> ConfirmAttached(const VolumeId& volume, const Call& call);

  // The watch has shown this volumesAttached. Gives the names that are new in it.
  Names NoteAttached(Names attached);
  // Has those who wait ask `is_wanted` and `needs_attachment` again.
  void Nudge();

 private:
  Result<Json> ReadAttachment(const VolumeId& volume, const Call& call) const;
  Result<void> AwaitAttached(const VolumeId& volume, const Call& call);
  Error ExplainDelay(const VolumeId& volume, const Call& call) const;
  // Empty if it is in good standing.
  Result<std::string> FindLoss(const VolumeId& volume, const Call& call) const;

  const OwnNode& node_;
  InUseReporter& reporter_;
  const ClusterAttacherOptions options_;

  Mutex mutex_;
  std::condition_variable_any changed_;
  Names seen_attached_ CSI_GUARDED_BY(mutex_);  // Only a hint: the watch may lag.
  std::uint64_t updates_ CSI_GUARDED_BY(mutex_) = 0;
};

}  // namespace csi_shim::kube
