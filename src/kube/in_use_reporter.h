#pragma once

#include <condition_variable>
#include <functional>
#include <map>

#include "base/mutex.h"
#include "kube/in_use_rules.h"
#include "kube/own_node.h"
#include "kube/routine.h"

namespace csi_shim::kube {

// The names in a Node's status.volumesAttached.
Names AttachedNames(const Json& node);

struct InUseOptions {
  std::function<Result<std::vector<VolumeStatus>>()> read_disk;
  // The name has been written at last, after its caller may have given up.
  std::function<void(const std::string& name)> on_recovered;
  Duration review_period = std::chrono::minutes(1);
};

// The one writer of the Node's status.volumesInUse. It writes when the list must change, once for
// all who are waiting. A name is dropped only after a look at the disk, so a restart forgets
// nothing. Thread-safe.
class InUseReporter {
 public:
  InUseReporter(const OwnNode& node, InUseOptions options);

  void Start() { routine_.Start(); }
  void Stop() { routine_.Stop(); }
  std::string problem() const { return routine_.problem(); }

  // Lists a volume that has its attachment record, and gives whether a Node at least as new as
  // that has it in volumesAttached. The controller takes the mirror order, so after true it will
  // not detach the volume.
  Result<bool> Claim(const std::string& name, const Call& call);
  // Returns at once, since the disk remembers what is left to do.
  void Release(const std::string& name);

  // Mends the list if someone else has changed it.
  void OnNodeChanged(const Json& node);

 private:
  struct Round {
    std::uint64_t ticket = 0;  // It serves the claims up to this one.
    Names claimed;
    Names released;
    bool reviews = false;
  };

  Result<void> Report(const Call& call);
  Result<Json> Write(const Round& round, const std::optional<std::vector<VolumeStatus>>& volumes,
                     const Call& call);
  // Those whose attachment records have gone.
  void ForgetReleased(Names released, const std::vector<VolumeStatus>& volumes);
  void Finish(const Round& round, const Json& node);

  const OwnNode& node_;
  const InUseOptions options_;
  // A write that got no answer, perhaps from the daemon before this one, may yet be applied.
  bool write_may_be_in_flight_ = true;  // The routine's own.

  Mutex mutex_;
  std::condition_variable_any served_changed_;
  std::uint64_t tickets_ CSI_GUARDED_BY(mutex_) = 0;
  std::uint64_t served_ CSI_GUARDED_BY(mutex_) = 0;
  std::map<std::string, std::uint64_t> claims_
      CSI_GUARDED_BY(mutex_);  // Not yet served, with their tickets.
  Names released_ CSI_GUARDED_BY(mutex_);
  bool needs_review_ CSI_GUARDED_BY(mutex_) = true;
  Names listed_ CSI_GUARDED_BY(mutex_);  // These two are from the latest round's Node.
  Names attached_ CSI_GUARDED_BY(mutex_);
  std::optional<Error> problem_ CSI_GUARDED_BY(mutex_);

  Routine routine_;
};

}  // namespace csi_shim::kube
