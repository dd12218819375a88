// The names inside a volume's own directory.
#pragma once

#include <string>
#include <string_view>

#include "model/state.h"

namespace csi_shim::volume_files {

inline constexpr std::string_view kRecord = "volume.json";
inline constexpr std::string_view kCreation = "created.json";
inline constexpr std::string_view kAttachment = "attachment.json";
inline constexpr std::string_view kPendingSize = "expand";
inline constexpr std::string_view kTemporary = "tmp";

// A target's files are named by the hash of its path, and one of these.
inline constexpr std::string_view kTargetSuffix = ".target.json";
inline constexpr std::string_view kReleasedSuffix = ".released.json";
inline constexpr std::string_view kPhaseSuffix = ".phase";

// A phase is a symlink, which is written in one step and needs no block. It holds for the boot that
// it names, so it needs no fsync. Without one a recorded step is uncertain.
inline constexpr std::string_view kAttachPhase = "attach.phase";
inline constexpr std::string_view kStagePhase = "stage.phase";

// So is the identity of a confirmed mount. Losing one only means that any mount passes for it.
inline constexpr std::string_view kIdentitySuffix = ".mount";
inline constexpr std::string_view kStageIdentity = "stage.mount";

// A hard link to volume.json, named after a device that there was no room to record in it.
inline constexpr std::string_view kDeviceSuffix = ".device";

// Empty for the phases that have no link.
inline std::string EncodePhase(Phase phase, std::string_view boot_id) {
  const std::string_view word = phase == Phase::kDone      ? "confirmed"
                                : phase == Phase::kSkipped ? "skipped"
                                : phase == Phase::kUnsent  ? "unsent"
                                                           : "";
  return word.empty() ? "" : fmt::format("{} {}", word, boot_id);
}

inline Phase DecodePhase(std::string_view text, std::string_view boot_id) {
  for (const Phase phase : {Phase::kDone, Phase::kSkipped, Phase::kUnsent}) {
    if (text == EncodePhase(phase, boot_id)) return phase;
  }
  return text.starts_with(EncodePhase(Phase::kDone, "")) ? Phase::kLapsed : Phase::kUncertain;
}

}  // namespace csi_shim::volume_files
