// What a caller may do next to a few volumes, and what they must then show. It calls nothing.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace csi_shim::conformance::history {

enum class Move {
  kCreate,
  kAttach,
  kStage,
  kPublish,
  kPublishReadOnly,
  kUnpublish,
  kUnstage,
  kDetach,
  kDelete,
  kWrite,       // A read-only target must reject it.
  kLoseTarget,  // It is unmounted behind the driver's back.
  kLoseVolume,  // So are all of one volume's mounts.
  kRestart,
  kReboot,  // A restart in which every mount is lost.
};

inline constexpr std::size_t kTargets = 3;

struct Action {
  Move move;
  std::size_t volume = 0;
  std::size_t target = 0;
};

using History = std::vector<Action>;

// Such as "publish volume 1 at target 2".
std::string Describe(const Action& action);

// What a history is made of. The model takes a step that the driver lacks like any other.
struct Repertoire {
  std::size_t volumes = 1;
  std::vector<Move> moves;
  std::vector<Move> unrepeated;  // These are never taken when they have nothing to do.
};

enum class Mount { kNone, kLive, kLost };

struct TargetState {
  Mount mount = Mount::kNone;
  bool read_only = false;
};

struct VolumeState {
  bool exists = false;
  bool has_existed = false;
  bool is_attached = false;
  Mount staging = Mount::kNone;
  std::array<TargetState, kTargets> targets;
  std::optional<int> last_write;
};

class Model {
 public:
  explicit Model(const Repertoire& repertoire)
      : repertoire_(repertoire), volumes_(repertoire.volumes) {}

  const std::vector<VolumeState>& volumes() const { return volumes_; }
  int writes() const { return writes_; }

  // By the specification's order of calls.
  bool Allows(const Action& action) const;
  // Whether a call has nothing to do.
  bool IsRepeat(const Action& action) const;
  void Apply(const Action& action);

 private:
  const Repertoire& repertoire_;
  std::vector<VolumeState> volumes_;
  int writes_ = 0;
};

// That many actions, and then a teardown. The same on every machine for the same arguments.
History RandomHistory(const Repertoire& repertoire, std::uint64_t seed, std::size_t length);

}  // namespace csi_shim::conformance::history
