#pragma once

#include <functional>
#include <string>

#include "kube/object_cache.h"
#include "reconcile/work_queue.h"

namespace csi_shim::test {

// Plays external-attacher: it carries out VolumeAttachments, taking the node's id from its CSINode,
// and holds each with a finalizer until it is detached.
class StandInAttacher {
 public:
  // Stands for ControllerPublishVolume, or with `attach` false for its reverse.
  using Controller =
      std::function<void(const std::string& handle, const std::string& node_id, bool attach)>;

  // The publish context holds the node's id under this key.
  static constexpr const char* kContextKey = "attached-to";

  StandInAttacher(kube::ApiClient& api, Controller controller);
  ~StandInAttacher() { attachments_.Stop(); }

 private:
  Result<void> Sync(const std::string& name, const Call& call);
  Result<kube::Json> Adopt(const std::string& path, const kube::Json& attachment, const Call& call);

  kube::ApiClient& api_;
  Controller controller_;
  WorkQueue queue_;
  kube::ObjectCache attachments_;
};

}  // namespace csi_shim::test
