#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "model/driver.h"

namespace csi_shim {

// What serves the volumes that bear the marks of volume/cluster_marks.h. Only a daemon that has
// joined the cluster sets these. Any other process can undo such a volume, and cannot mount it.
struct ClusterHooks {
  std::function<std::shared_ptr<Attacher>()> attacher = AttacherOutsideCluster;
  std::function<Result<Secrets>(std::string_view reference, SecretsUse)> secrets =
      SecretsOutsideCluster;

  static std::shared_ptr<Attacher> AttacherOutsideCluster();
  static Result<Secrets> SecretsOutsideCluster(std::string_view reference, SecretsUse use);
};

}  // namespace csi_shim
