// Which actions a caller may take next on a few volumes. It calls nothing.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "conformance/killing.h"

namespace csi_shim::conformance::history {

enum class Move {
  kCreate,  // Of a volume that exists, it repeats the request that made it, with its source.
  kRestore,
  kClone,
  kAttach,
  kStage,
  kPublish,
  kPublishReadOnly,
  kUnpublish,
  kUnstage,
  kDetach,
  kDelete,
  kSnapshot,  // Each volume has room for one.
  kDeleteSnapshot,
  kExpand,  // Of a volume that is large already, to the size that it has.
  kExpandOffline,
  kAsk,  // For its stats and its description.
  // The rest are no calls.
  kWrite,       // A read-only target must reject it.
  kFormat,      // The user of a raw block volume puts a filesystem on it.
  kRelocate,    // To new paths, where what had gone to the host's disk is not found again.
  kLoseTarget,  // It is unmounted behind the driver's back.
  kLoseVolume,  // So are all of one volume's mounts.
  kKillHelpers,
  kRestart,
  kReboot,  // A restart in which every mount is lost.
};

inline constexpr std::size_t kVolumes = 3;
inline constexpr std::size_t kTargets = 3;

// What happens to an action's calls.
struct Circumstance {
  Moment kill;             // The call is then repeated.
  bool is_undone = false;  // Before that, its reverse is sent.
  bool lists_twice =
      false;  // The mount table has the target twice, as propagation can bring about.

  explicit operator bool() const { return kill || lists_twice; }
};

struct Action {
  Move move;
  std::size_t volume = 0;
  std::size_t target = 0;
  std::size_t source = 0;  // The volume that is cloned, or whose snapshot is restored.
  bool is_bigger = false;  // Than its source.
  Circumstance circumstance;
};
using History = std::vector<Action>;

// Such as "publish v1/t2", or "restore v2 from s1, bigger".
std::string Describe(const Action& action);

// Every action of that move on that volume, legal or not.
History ActionsOf(Move move, std::size_t volume, std::size_t volumes = kVolumes);

// What a history is made of. A step that the driver lacks is taken like any other.
struct Repertoire {
  std::size_t volumes = kVolumes;
  std::vector<Move> moves;
  std::vector<Move> unrepeated;  // These are never taken when they have nothing to do.
  bool has_bigger_copies = true;
};

enum class Mount { kNone, kLive, kLost };

struct TargetState {
  Mount mount = Mount::kNone;
  bool read_only = false;
};

struct SnapshotState {
  bool exists = false;
  bool has_existed = false;
  bool has_source = false;
  bool is_large = false;
};

struct VolumeState {
  bool exists = false;
  bool has_existed = false;
  bool is_attached = false;
  bool is_written = false;
  bool is_large =
      false;  // A size is doubled once at most, which bounds the room that a walk needs.
  Mount staging = Mount::kNone;
  std::array<TargetState, kTargets> targets;
  SnapshotState snapshot;
};

class Lifecycle {
 public:
  const VolumeState& volume(std::size_t index) const { return volumes_.at(index); }

  // By the specification's order of calls.
  bool Allows(const Action& action) const;
  // Whether a call has nothing to do.
  bool IsRepeat(const Action& action) const;
  void Apply(const Action& action);

  // Applies the action and adds it to `history`, after those that have to come first.
  void Reach(const Action& action, History& history);

 private:
  std::array<VolumeState, kVolumes> volumes_;
};

// Reads actions as Describe gives them, with "; " between, and fills in the steps that lead to
// each.
History Script(std::string_view text);

}  // namespace csi_shim::conformance::history
