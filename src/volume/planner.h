// Which steps take a volume from where it is to where it is wanted. Values in, values out.
#pragma once

#include <string_view>
#include <vector>

#include "base/error.h"
#include "volume/state.h"

namespace csi_shim {

enum class Step { kAttach, kStage, kPublish, kUnpublish, kUnstage, kDetach };

// Such as "attach".
std::string_view NameOf(Step step);

// What the kernel shows at a staging path or a target, against what should be there.
enum class Sight {
  kSound,
  kLost,
  kBroken,   // Mounted, and answers with errors.
  kStacked,  // Mounted more than once by calls that were never confirmed.
};

struct MountView {
  bool needs_attachment = false;
  Phase attach = Phase::kAbsent;
  Phase stage = Phase::kAbsent;
  Sight staging = Sight::kSound;
  Phase publish = Phase::kAbsent;
  Sight target = Sight::kSound;
  // Whether undoing the stage would take the volume from a user who did not agree to that.
  bool others_depend_on_stage = false;
};

// A reverse step in this plan clears away a damaged mount, and keeps its record.
Result<std::vector<Step>> PlanMount(const MountView& view);

struct UnmountView {
  bool target_is_published = false;  // Or may be.
  bool has_other_users = false;
  bool staged = false;
  bool stage_is_pinned = false;
  bool attached = false;
  bool attachment_is_pinned = false;
};

std::vector<Step> PlanUnmount(const UnmountView& view);

}  // namespace csi_shim
