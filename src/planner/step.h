#pragma once

#include <array>
#include <string_view>

namespace csi_shim {

enum class Step {
  // The driver's.
  kAttach,
  kStage,
  kPublish,
  kUnpublish,
  kUnstage,
  kDetach,
  kGrow,  // NodeExpandVolume, for an expansion that had to wait for a stage.

  // Changes to records and mount points alone.
  kRecordRequest,
  kSeal,  // Or unseal, as the goal says.
  kReleaseTarget,
  kRemoveVolData,
  kRemoveAttachment,
  kForgetTarget,

  // Questions. Each costs too much to ask unless its answer is needed.
  kAskDriver,
  kAskAttacher,
  kAskNode,
  kProbe,
  kCompareViews,
  kFindBinds,
  kFindHoldersBeforeCall,
  kFindHolders,
  kSearchNamespaces,
  kAskOtherReaders,

  // Ends.
  kDone,
  kWait,  // The goal is not reached, and trying would not help.
};

// Of a volume call, such as "attach".
inline std::string_view NameOf(Step step) {
  constexpr std::array<std::string_view, 6> kNames = {"attach",    "stage",   "publish",
                                                      "unpublish", "unstage", "detach"};
  return kNames.at(static_cast<std::size_t>(step));
}
// Whether it is one of the six that users are told of.
inline bool IsVolumeCall(Step step) { return step <= Step::kDetach; }
inline bool IsForwardCall(Step step) { return step <= Step::kPublish; }
inline bool IsQuestion(Step step) { return step >= Step::kAskDriver && step < Step::kDone; }

}  // namespace csi_shim
