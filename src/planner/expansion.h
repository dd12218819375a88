// The rules for growing a volume.
#pragma once

#include <optional>

#include "base/error.h"
#include "model/identity.h"

namespace csi_shim {

struct ExpansionFacts {
  VolumeId volume;
  bool is_on_node = false;  // Attached or in use.
  bool is_created_here = false;
  bool has_controller = false;
  bool is_offline_only = false;
  Result<bool> node_expands = false;  // An error if the node's service is not there.
  bool is_pending = false;            // The filesystem is yet to grow.

  // What has been done so far.
  std::optional<bool> has_grown_storage;  // False if the controller has no such step.
  bool has_tried_filesystem = false;
};

enum class ExpansionStep { kGrowStorage, kGrowFilesystem, kDone };

Result<ExpansionStep> NextExpansionStep(const ExpansionFacts& facts);

}  // namespace csi_shim
