#pragma once

#include <map>
#include <string>

#include "base/mutex.h"
#include "kube/api_client.h"
#include "kube/event_recorder.h"
#include "mounter/mounter.h"

namespace csi_shim::kube {

// The node's part in growing a claim, by kubelet's protocol: the resizer grows the storage and the
// PersistentVolume, and we grow the filesystem and say so in the claim's status. Thread-safe.
class ClaimExpander {
 public:
  // All three outlive it.
  ClaimExpander(ApiClient& api, const Mounter& mounter, EventRecorder& events)
      : api_(api), mounter_(mounter), events_(events) {}

  // Does what is due. Before the volume is mounted that is only to note the size, which the mount
  // then grows it to. Every failure is also an Event.
  Result<void> Expand(const Json& pod, const Json& claim, const Json& persistent_volume,
                      const Call& call);
  // When a pod lets go of the volume.
  void Forget(const VolumeId& volume);

 private:
  // What we know of a volume's filesystem. Losing it costs one idempotent call.
  struct Known {
    std::int64_t bytes = 0;    // It is at least this large here.
    std::int64_t awaited = 0;  // A stage is to grow it to this.
    bool is_refused = false;   // The driver will not do that while the volume is in use.
  };

  // False if it has to wait for a stage.
  Result<bool> Grow(const Json& persistent_volume, std::int64_t bytes, const Call& call);
  Result<void> GrowAndReport(const Json& pod, const Json& claim, const Json& persistent_volume,
                             const Call& call);
  Result<Json> PatchStatus(const Json& claim, Json status, bool only_if_unchanged,
                           const Call& call);
  Known& KnownOf(const Json& persistent_volume) CSI_REQUIRES(mutex_);

  ApiClient& api_;
  const Mounter& mounter_;
  EventRecorder& events_;

  Mutex mutex_;
  std::map<VolumeId, Known> known_ CSI_GUARDED_BY(mutex_);
};

}  // namespace csi_shim::kube
