#include "conformance/history/player.h"

#include <algorithm>

#include "conformance/clean_up.h"
#include "conformance/compare.h"
#include "conformance/procedures.h"
#include "conformance/steps.h"
#include "conformance/volume_io.h"
#include "csi.pb.h"
#include "os/mount_operations.h"

namespace csi_shim::conformance::history {
namespace {

class Player {
 public:
  Player(Trial& trial, std::string label) : trial_(trial), label_(std::move(label)) {
    for (std::size_t volume = 0; volume < kVolumes; ++volume)
      slots_.at(volume).volume = Unborn(volume);
  }

  Played Run(const History& history) && {
    for (const Action& action : history) {
      if (!lifecycle_.Allows(action)) continue;
      const Verdict verdict = TakeInCircumstance(action);
      if (IsLegalRefusal(action, verdict)) {
        // To keep what others depend on is as good as to delete it.
        if (played_.refusal.empty() && action.move != Move::kDelete &&
            action.move != Move::kDeleteSnapshot)
          played_.refusal = verdict.seen();
        continue;
      }
      played_.taken.push_back(action);
      played_.verdict = verdict;
      if (!verdict) break;
      lifecycle_.Apply(action);
    }
    return std::move(played_);
  }

 private:
  // One of the history's volumes, through its lives.
  struct Slot {
    Subject volume;
    Subject creation;  // The request that made it.
    Subject snapshot;
    std::int64_t snapshot_bytes = 0;
    int snapshots = 0;
    int relocations = 0;
  };

  std::string LabelOf(std::size_t volume) const { return fmt::format("{}v{}", label_, volume + 1); }
  Subject Unborn(std::size_t volume) { return NewSubject(trial_, LabelOf(volume)); }
  std::int64_t CapacityOf(const Subject& volume) {
    return std::max(volume.bytes, trial_.model().volume(volume.id()).capacity);
  }

  Subject AtTarget(std::size_t volume, std::size_t target) {
    const Slot& slot = slots_.at(volume);
    return AtAnotherTarget(
        trial_, slot.volume,
        fmt::format("{}-t{}{}", LabelOf(volume), target + 1, std::string(slot.relocations, '+')));
  }

  bool IsLegalRefusal(const Action& action, const Verdict& verdict) const {
    const VolumeState& volume = lifecycle_.volume(action.volume);
    const bool lacks_room =
        verdict.code() == grpc::OUT_OF_RANGE || verdict.code() == grpc::RESOURCE_EXHAUSTED;
    const bool is_in_the_way = verdict.code() == grpc::FAILED_PRECONDITION;
    const AccessMode mode = slots_.at(action.volume).volume.request.access_mode;
    const bool is_shared = std::ranges::any_of(volume.targets, [&](const TargetState& other) {
      return &other != &volume.targets.at(action.target) && other.mount != Mount::kNone;
    });
    if (verdict.kind() == Verdict::Kind::kSkip) return true;
    switch (action.move) {
      case Move::kCreate:
        // The request may no longer fit. It must still change nothing.
        return verdict.code() != grpc::OK && volume.exists && !CreationStillHolds(action.volume);
      case Move::kRestore:
        return action.is_bigger && lacks_room;
      case Move::kClone:
        return (action.is_bigger && lacks_room) ||
               (IsRefusal(verdict) && lifecycle_.volume(action.source).is_attached);
      case Move::kSnapshot:
        return IsRefusal(verdict) && volume.is_attached && !volume.snapshot.exists;
      case Move::kPublish:
        return is_in_the_way && is_shared &&
               (mode == AccessMode::kSingleNodeWriter ||
                mode == AccessMode::kSingleNodeSingleWriter);
      case Move::kPublishReadOnly:
        return IsRefusal(verdict) && is_shared;
      case Move::kExpand:
      case Move::kExpandOffline:
        return lacks_room;
      case Move::kDelete:
      case Move::kDeleteSnapshot:
        return is_in_the_way && has_copied_;
      default:
        return false;
    }
  }

  bool CreationStillHolds(std::size_t index) const {
    const Slot& slot = slots_.at(index);
    const auto is_deleted = [&](const std::string& id) { return deleted_.contains(id); };
    return slot.volume.bytes == slot.creation.bytes &&
           std::ranges::none_of(slot.creation.source_volumes, is_deleted) &&
           std::ranges::none_of(slot.creation.snapshots, is_deleted);
  }

  // Asks for a size that is not round, unless the driver turns those down.
  Verdict WithOddSize(std::int64_t& bytes, const std::function<Verdict()>& ask) {
    constexpr std::int64_t kOdd = 12345;
    bool& takes_odd_sizes = trial_.session().takes_odd_sizes;
    if (!takes_odd_sizes) return ask();
    bytes += kOdd;
    if (Verdict asked = ask(); !RefusesTheSize(asked)) return asked;
    bytes -= kOdd;
    Verdict round = ask();
    takes_odd_sizes = !round;
    return round;
  }

  static std::int64_t Doubled(std::int64_t bytes) {
    constexpr std::int64_t kMebibyte = 1 << 20;
    return (2 * bytes + kMebibyte - 1) / kMebibyte * kMebibyte;
  }

  Verdict RepeatCreate(const Slot& slot) {
    Subject again = slot.creation;
    const Verdict repeated = Do(trial_, Rpc::kCreate, again);
    if (repeated.code() != grpc::OK) CSI_TRY(CompareWithModel(trial_));
    CSI_TRY(repeated);
    if (again.id() == slot.volume.id()) return {};
    return Verdict::Fail("the same volume id",
                         fmt::format("{} became {}", slot.volume.id(), again.id()));
  }

  Verdict Create(const Action& action) {
    Slot& slot = slots_.at(action.volume);
    if (lifecycle_.IsRepeat(action)) return RepeatCreate(slot);
    const Slot& source = slots_.at(action.source);
    Subject made = Unborn(action.volume);
    if (action.move == Move::kClone) made.source_volumes = {source.volume.id()};
    if (action.move == Move::kRestore) made.snapshots = {source.snapshot.id()};
    const bool is_copy = action.move != Move::kCreate;
    if (is_copy)
      made.bytes = action.move == Move::kClone ? CapacityOf(source.volume) : source.snapshot_bytes;
    if (action.is_bigger) made.bytes = Doubled(made.bytes);
    has_copied_ |= is_copy;
    const auto create = [&] {
      return is_copy ? CreateCopy(trial_, made) : Do(trial_, Rpc::kCreate, made);
    };
    CSI_TRY((is_copy ? action.is_bigger : action.volume == 1) ? WithOddSize(made.bytes, create)
                                                              : create());
    slot.volume = slot.creation = made;
    slot.relocations = 0;
    return {};
  }

  Verdict Snapshot(const Action& action) {
    Slot& slot = slots_.at(action.volume);
    const bool is_repeat = lifecycle_.IsRepeat(action);
    Subject snapshot =
        is_repeat ? slot.snapshot
                  : SnapshotOf(trial_, {slot.volume.id()},
                               fmt::format("{}-s{}", LabelOf(action.volume), ++slot.snapshots));
    CSI_TRY(TakeSnapshot(trial_, Rpc::kSnapshot, snapshot));
    if (is_repeat && snapshot.id() != slot.snapshot.id())
      return Verdict::Fail("the same snapshot id",
                           fmt::format("{} became {}", slot.snapshot.id(), snapshot.id()));
    if (!is_repeat) slot.snapshot_bytes = CapacityOf(slot.volume);
    slot.snapshot = snapshot;
    has_copied_ = true;
    return {};
  }

  Verdict Delete(Rpc rpc, Subject& subject) {
    CSI_TRY(Do(trial_, rpc, subject));
    deleted_.insert(subject.id());
    return {};
  }

  Verdict Grow(const Action& action, Subject& user) {
    Subject& volume = slots_.at(action.volume).volume;
    const auto expand = [&] { return Expand(trial_, user, action.move == Move::kExpandOffline); };
    if (!lifecycle_.IsRepeat(action)) user.bytes = Doubled(CapacityOf(volume));
    Verdict grown = lifecycle_.IsRepeat(action) ? expand() : WithOddSize(user.bytes, expand);
    volume.request.publish_context = user.request.publish_context;
    if (grown) volume.bytes = user.bytes;
    return grown;
  }

  Verdict Ask(const Subject& user) {
    const auto can_ask = [&](Rpc rpc) {
      return Takes(trial_, rpc) && !trial_.AvoidsFaultOf(std::string(InfoOf(rpc).owner));
    };
    if (can_ask(Rpc::kStats)) CSI_TRY(ExpectOk(trial_.Send(Rpc::kStats, user)));
    if (can_ask(Rpc::kGetVolume)) {
      const Reply reply = trial_.Send(Rpc::kGetVolume, user);
      CSI_TRY(ExpectOk(reply));
      const std::int64_t said =
          reply.As<csi::v1::ControllerGetVolumeResponse>().volume().capacity_bytes();
      const Model::Volume& volume = trial_.model().volume(user.id());
      if (said != 0 && said < volume.promised_bytes && Takes(trial_, Rpc::kExpandStorage) &&
          trial_.Enforces(volume.size_check))
        return Verdict::Fail("the capacity that the volume has",
                             fmt::format("ControllerGetVolume gives {} bytes in place of {}", said,
                                         volume.promised_bytes));
    }
    return CompareWithModel(trial_);
  }

  Verdict LoseMounts(const Action& action) {
    trial_.Note(fmt::format("({}, by unmounting)", Describe(action)));
    std::vector<AbsolutePath> paths;
    for (std::size_t target = 0; target < kTargets; ++target) {
      if (action.move == Move::kLoseVolume || target == action.target)
        paths.push_back(AtTarget(action.volume, target).target);
    }
    if (const auto& staging = slots_.at(action.volume).volume.staging;
        staging && action.move == Move::kLoseVolume)
      paths.push_back(*staging);
    for (const AbsolutePath& path : paths) {
      CSI_TRY(UnmountAll(trial_.session().mounts, path));
      // A driver may mend a lost mount by itself.
      const auto place = trial_.model().places().find(path);
      if (place != trial_.model().places().end() && place->second.state == Model::State::kLive)
        place->second.state = Model::State::kUnknown;
    }
    return {};
  }

  Verdict Take(const Action& action) {
    Slot& slot = slots_.at(action.volume);
    Subject user = AtTarget(action.volume, action.target);
    const bool is_reader = lifecycle_.volume(action.volume).targets.at(action.target).read_only;
    user.request.read_only |= action.move == Move::kPublishReadOnly || is_reader;
    switch (action.move) {
      case Move::kCreate:
      case Move::kRestore:
      case Move::kClone:
        return Create(action);
      case Move::kAttach:
        return Do(trial_, Rpc::kAttach, slot.volume);
      case Move::kStage:
        return Do(trial_, Rpc::kStage, slot.volume);
      case Move::kPublish:
      case Move::kPublishReadOnly:
        return Do(trial_, Rpc::kPublish, user);
      case Move::kUnpublish:
        return Do(trial_, Rpc::kUnpublish, user);
      case Move::kUnstage:
        return Do(trial_, Rpc::kUnstage, slot.volume);
      case Move::kDetach:
        return Do(trial_, Rpc::kDetach, slot.volume);
      case Move::kDelete:
        return Delete(Rpc::kDelete, slot.volume);
      case Move::kSnapshot:
        return Snapshot(action);
      case Move::kDeleteSnapshot:
        return Delete(Rpc::kDeleteSnapshot, slot.snapshot);
      case Move::kExpand:
      case Move::kExpandOffline:
        return Grow(action, user);
      case Move::kAsk:
        return Ask(user);
      case Move::kWrite:
        return is_reader ? ExpectNoWrite(trial_, user) : WriteMarker(trial_, user);
      case Move::kFormat:
        return MakeOwnFilesystem(trial_, user);
      case Move::kRelocate:
        slot.volume = AtOtherPaths(trial_, slot.volume,
                                   LabelOf(action.volume) + std::string(++slot.relocations, '+'));
        return {};
      case Move::kLoseTarget:
      case Move::kLoseVolume:
        return LoseMounts(action);
      case Move::kKillHelpers:
        return KillHelpersOf(trial_, slot.volume);
      case Move::kRestart:
        CSI_TRY(RestartDriver(trial_));
        return CompareWithModel(trial_);
      case Move::kReboot:
        return Reboot(trial_);
    }
    return {};
  }

  // An expansion may take the volume down and up again, and those calls are left in peace.
  static bool IsOwnCall(const Action& action, Rpc rpc) {
    return action.move < Move::kExpand || rpc == Rpc::kExpandStorage || rpc == Rpc::kExpandOnNode ||
           rpc == Rpc::kStats;
  }

  Verdict KillIn(const Action& action, Rpc rpc, Subject subject) {
    bool was_cut = false;
    CSI_TRY(KillInCall(trial_, rpc, subject, action.circumstance.kill, was_cut));
    if (was_cut) played_.cut.insert(action.move);
    return action.circumstance.is_undone ? Do(trial_, OppositeOf(rpc), subject) : Verdict();
  }

  Reply SendListedTwice(Rpc rpc, const Subject& user) {
    const bool is_doubled = InfoOf(rpc).service == "Node" && user.target != user.staging &&
                            MountBind(user.target, user.target, {});
    if (is_doubled)
      trial_.Note(fmt::format("(bind {} onto itself, for the next call)", user.target));
    Reply reply = trial_.Send(rpc, user);
    if (is_doubled) std::ignore = UnmountTop(user.target);
    return reply;
  }

  Verdict TakeInCircumstance(const Action& action) {
    if (!action.circumstance) return Take(action);
    Verdict interfered;
    std::set<Rpc> met;
    trial_.Interfere([&](Rpc rpc, const Subject& subject) {
      if (!IsOwnCall(action, rpc) || !met.insert(rpc).second) return trial_.Send(rpc, subject);
      if (action.circumstance.lists_twice) return SendListedTwice(rpc, subject);
      interfered = KillIn(action, rpc, subject);
      return interfered ? trial_.Send(rpc, subject) : Reply{.rpc = rpc};
    });
    Verdict taken = Take(action);
    trial_.Interfere(nullptr);
    return interfered ? taken : interfered;
  }

  Trial& trial_;
  std::string label_;
  Lifecycle lifecycle_;
  std::array<Slot, kVolumes> slots_;
  std::set<std::string> deleted_;
  bool has_copied_ = false;
  Played played_;
};

}  // namespace

Played Play(Trial& trial, const History& history, const std::string& label) {
  return Player(trial, label).Run(history);
}

}  // namespace csi_shim::conformance::history
