// The one decider: from what is known of a volume and what is asked of it, the next step. Values
// in, values out. mounter/job.cc has the loop that observes the facts and takes the steps.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "base/error.h"
#include "model/state.h"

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
  kRemoveStaging,
  kRemoveAttachment,
  kForgetTarget,

  // Questions. Each costs too much to ask unless its answer is needed.
  kAskDriver,
  kProbe,
  kCompareViews,
  kFindBinds,
  kFindHoldersBeforeCall,
  kFindHolders,
  kSearchNamespaces,
  kAskKubelet,

  // Ends.
  kDone,
  kWait,  // The goal is not reached, and trying would not help.
};

// Such as "attach".
std::string_view NameOf(Step step);
// Whether it is one of the six that users are told of.
inline bool IsVolumeCall(Step step) { return step <= Step::kDetach; }
inline bool IsForwardCall(Step step) { return step <= Step::kPublish; }
inline bool IsQuestion(Step step) { return step >= Step::kAskDriver && step < Step::kDone; }

struct Goal {
  // Each is a command. kMount and kUnmount take all the steps that are needed; kDelete takes none,
  // and is done when nothing of the volume is left on the node.
  enum class Kind {
    kAttach,
    kStage,
    kPublish,
    kMount,
    kUnpublish,
    kUnmount,
    kUnstage,
    kDetach,
    kDelete
  };

  Kind kind = Kind::kMount;
  AbsolutePath target;  // For the four that have one.
  std::string owner{kManualOwner};
  bool read_only = false;
  bool seal = false;
  bool verify = true;
  // In a teardown: drop a record that the driver will not confirm, if nothing is mounted.
  bool force = false;

  // It is the daemon's, which will come back to it.
  bool is_declared = false;
  // Every user of the volume is declared, so the daemon brings back whatever a restage interrupts.
  bool may_interrupt_others = false;

  // For undoing a failed mount: what was there before it.
  bool keeps_stage = false;
  bool keeps_attachment = false;
  bool forgets_target = false;

  bool IsForward() const { return kind <= Kind::kMount; }
  bool HasTarget() const { return kind >= Kind::kPublish && kind <= Kind::kUnmount; }
};

struct AttachmentFacts {
  Phase phase = Phase::kAbsent;
  Ownership ownership;
  std::string damage;
  bool is_doubted = false;  // The driver has since said that the volume is not attached.
};

struct StagingFacts {
  AbsolutePath path;
  Phase phase = Phase::kAbsent;
  Ownership ownership;
  std::string damage;
  std::optional<VolumeId> misplaced;  // The other volume that its record names.
  MountState mount = MountState::kBare;
  bool has_gone_read_only = false;
  bool has_pending_growth = false;
  bool is_kubelets_device = false;  // A raw device that a kubelet staged.
};

struct TargetFacts {
  AbsolutePath path;
  Phase phase = Phase::kAbsent;  // Also when it is released.
  bool is_released = false;
  std::string owner;  // Empty with no readable record.
  std::string damage;
  MountState mount = MountState::kBare;
  bool has_content = false;  // Unmounted, with files that are not the driver's.
  bool is_linked = false;    // The path is this volume's, whether or not it has a record.
  bool is_withdrawn = false;
  bool is_kubelets = false;  // Its record is a kubelet's.
  bool is_sealed = false;    // According to its record.
  bool is_exposed = false;   // It is to be sealed, and has neither a mount nor the seal in place.
  // The driver has just answered OK to a publish, and the kernel belies it.
  bool is_rejected = false;
};

// What keeps a filesystem or a device in use, although no record says so.
struct Holders {
  std::optional<Error> reason;
  bool is_certain = true;  // False if the kernel could not be asked.
};

// What is known of a volume, for one goal.
struct Facts {
  std::optional<VolumeId> volume;
  AttachmentFacts attachment;
  StagingFacts staging;
  TargetFacts target;

  std::size_t other_users = 0;
  TargetFacts other_user;  // One of them: a mounted one, or else one that the driver knows of.
  // A released target that was published more than once, whose path is vacant, and that this
  // attempt has not unpublished.
  std::optional<AbsolutePath> released_target;

  // Another mount namespace than ours may be the one that has the volume's mounts.
  bool is_confirmed_elsewhere = false;

  // The answers to the questions. Unset until asked.
  struct Capabilities {
    bool attaches = false;
    bool stages = false;
  };
  std::optional<Capabilities> driver;
  bool is_probed = false;
  std::optional<Result<void>> same_view;
  std::optional<Holders> binds;  // Mounts that someone else made of the stage, in our namespace.
  std::optional<Holders> holders_before_call;  // Whoever the next reverse call could cut off.
  std::optional<Holders> holders;              // Whoever has the volume once our mounts are gone.
  std::optional<Result<void>> unmounted_everywhere;
  std::optional<bool> kubelet_needs_record;

  // What this attempt has done so far.
  struct Failure {
    Step step;
    Error error;
  };
  std::multiset<Step> taken;
  std::optional<Failure> failure;
};

struct Decision {
  Step step = Step::kDone;
  AbsolutePath path;  // The target or staging path that it concerns.
  std::string note;   // For the user, if the step succeeds.
};

// An error is a refusal, or the failure that the attempt gives up on.
Result<Decision> NextStep(const Facts& facts, const Goal& goal);

// The facts after a step that succeeds, and that is no question. This is a dry run's world.
void Predict(Facts& facts, const Decision& decision);

// What a failed attach, stage or publish leaves.
struct Aftermath {
  Phase phase;
  bool is_final;  // A command then undoes its attempt. Otherwise it says to try again.
};
Aftermath AfterFailedCall(const Error& error, bool is_first_attempt, bool is_mounted);

// Whether a driver could fail so because it may not make, change or remove a sealed mount point.
bool SealMayExplain(const Error& error);

// Whether that gRPC code says that the driver has done nothing.
bool IsTurnedDown(int grpc_status);
// Whether it says that waiting will not change the answer.
bool IsFinalAnswer(int grpc_status);

}  // namespace csi_shim
