// The planner's inputs: what is asked of a volume, and what is known of it.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "model/disk.h"
#include "model/driver.h"
#include "model/host.h"
#include "model/owner.h"
#include "model/phase.h"
#include "planner/step.h"

namespace csi_shim {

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
  bool is_doubted = false;           // The driver has since said that the volume is not attached.
  std::optional<bool> is_read_only;  // Unset with no readable record.
  std::string node_id;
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
  bool has_other_readers = false;  // Another program may yet need its record.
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
  bool has_other_readers = false;  // As the stage's.
  bool is_sealed = false;          // According to its record.
  bool is_exposed = false;  // It is to be sealed, and has neither a mount nor the seal in place.
  std::optional<bool> needs_seal_off;  // For the driver's publish. Unset until one has shown.
};

// What keeps a filesystem or a device in use, although no record says so.
struct Holders {
  std::optional<Error> reason;
  bool is_certain = true;  // False if the kernel could not be asked.
};

// A forward request, set against the driver and the earlier ones.
struct RequestFacts {
  bool stages = false;
  // From the options that it has after inheriting.
  bool is_block = false;
  std::optional<AccessMode> access_mode;
  bool declines_attach = false;
  bool inherits_no_attach = false;
  bool adds_group = false;  // To a stage that was recorded with none.

  // Where the volume can be used, and where this node is. Empty if it need not be checked.
  std::vector<StringMap> places;
  StringMap node_topology;

  // Of a goal with a target.
  TargetOptions target_options;
  std::optional<TargetOptions> earlier_target_options;
  std::string desired_by;  // The owner that has asked the daemon for that path, if any.
  FileKind at_target = FileKind::kMissing;      // A placeholder counts as missing.
  std::optional<AbsolutePath> file_in_the_way;  // Where a parent directory would have to be.
};

// The driver's view of this node.
struct NodeFacts {
  NodeInfo info;
  std::size_t attachments = 0;  // Counted only where a limit could refuse one more.
  bool may_be_renamed = false;  // Its volumes are this host's files, whatever the host is called.
};

// What the records say of a goal's steps, to tell what an attempt has added.
struct Standing {
  bool has_attachment = false;
  bool has_stage = false;
  bool has_target = false;  // Released or not.
  Phase publish = Phase::kAbsent;
  bool was_published = false;     // In any boot.
  bool may_have_writers = false;  // It was in this one.
};

// How a call finds the seal of its mount point.
enum class SealUse {
  kLeave,
  kDropPlaceholder,  // A missing path takes no writes either.
  kLift,
};

struct Decision {
  Step step = Step::kDone;
  AbsolutePath path;  // The target or staging path that it concerns.
  std::string note;   // For the user, if the step succeeds.
  SealUse seal = SealUse::kLeave;
  bool is_for_repeated_publish = false;  // An unpublish of a target that is released already.

  friend bool operator==(const Decision&, const Decision&) = default;
};

// What was seen around a call, besides its answer.
struct CallFacts {
  bool is_final = false;            // A first forward call failed for good, and nothing is mounted.
  bool may_yet_act = false;         // It got no answer, or one that says to try again.
  bool is_rejected = false;         // A publish answered OK, and the kernel belies it.
  bool has_changed_disks = false;   // The number of the device that it published, while it ran.
  bool has_layers_left = false;     // A reverse call took one mount away, and there are more.
  bool is_bare_and_sealed = false;  // Its mount point, once it had failed.
  bool is_as_without_seal = false;  // It got the very answer with which the last attempt ended.
};

struct Failure {
  Decision decision;
  Error error;
  CallFacts call;
};

// What one pursuit of a goal has learnt and done, which no record says.
struct Attempt {
  Standing at_start;
  bool has_started_over = false;
  // The answers that hold throughout. Unset until asked.
  std::optional<RequestFacts> request;
  std::optional<bool> attaches;
  bool is_probed = false;

  std::vector<Decision> taken;
  std::optional<Decision> unfinished;  // The last one, if it left layers.
  // The first, and then those of the steps that dealt with it. A step's success ends its own.
  std::vector<Failure> failures;

  std::size_t Count(Step step) const { return std::ranges::count(taken, step, &Decision::step); }
  bool HasTaken(Step step) const { return Count(step) > 0; }
};

// What is known of a volume, for one goal.
struct Facts {
  std::optional<VolumeId> volume;
  // Set if no other record tells the options, since it may have said "raw block".
  std::string creation_damage;
  AttachmentFacts attachment;
  StagingFacts staging;
  TargetFacts target;
  std::size_t other_users = 0;
  TargetFacts other_user;  // One of them: a mounted one, or else one that the driver knows of.
  // The released targets whose paths are vacant, each with the number of its repeated publishes.
  std::vector<std::pair<AbsolutePath, std::uint32_t>> released_targets;
  // Another mount namespace than ours may be the one that has the volume's mounts.
  bool is_confirmed_elsewhere = false;

  // The answers that hold until the next step. Unset until asked.
  std::optional<NodeFacts> node;
  std::optional<Result<void>> same_view;
  std::optional<Holders> binds;  // Mounts that someone else made of the stage, in our namespace.
  std::optional<Holders> holders_before_call;  // Whoever the next reverse call could cut off.
  std::optional<Holders> holders;              // Whoever has the volume once our mounts are gone.
  std::optional<Result<void>> unmounted_everywhere;
  std::optional<bool> is_needed_by_others;

  Attempt attempt;
};

}  // namespace csi_shim
