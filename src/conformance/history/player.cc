#include "conformance/history/player.h"

#include <algorithm>

#include "conformance/clean_up.h"
#include "conformance/discovery.h"
#include "conformance/steps.h"
#include "conformance/volume_io.h"

namespace csi_shim::conformance::history {
namespace {

class Player {
 public:
  Player(Trial& trial, const Repertoire& repertoire, std::string label)
      : trial_(trial), model_(repertoire), label_(std::move(label)) {
    for (std::size_t volume = 0; volume < repertoire.volumes; ++volume)
      subjects_.push_back(Unborn(volume));
  }

  Played Run(const History& history) {
    History taken;
    for (const Action& action : history) {
      if (!model_.Allows(action)) continue;
      Verdict verdict = Take(action);
      if (IsOneTargetTooMany(action, verdict)) continue;
      taken.push_back(action);
      if (verdict) {
        const bool is_new = !model_.IsRepeat(action);
        model_.Apply(action);
        verdict = Compare(action, is_new);
      }
      if (!verdict) return {verdict, taken};
    }
    return {{}, taken};
  }

 private:
  Subject Unborn(std::size_t volume) {
    return NewSubject(trial_, fmt::format("{}-v{}", label_, volume + 1));
  }

  Subject AtTarget(std::size_t volume, std::size_t target) {
    return AtAnotherTarget(trial_, subjects_[volume],
                           fmt::format("{}-v{}-t{}", label_, volume + 1, target + 1));
  }

  std::string MarkerOf(int write) const { return fmt::format("{} write {}", label_, write); }

  bool IsOneTargetTooMany(const Action& action, const Verdict& verdict) const {
    const AccessMode mode = subjects_[action.volume].request.access_mode;
    const auto& targets = model_.volumes()[action.volume].targets;
    return verdict.code() == grpc::FAILED_PRECONDITION &&
           (action.move == Move::kPublish || action.move == Move::kPublishReadOnly) &&
           (mode == AccessMode::kSingleNodeWriter || mode == AccessMode::kSingleNodeSingleWriter) &&
           std::ranges::any_of(targets, [&](const TargetState& other) {
             return &other != &targets[action.target] && other.mount != Mount::kNone;
           });
  }

  Verdict Create(std::size_t volume) {
    Subject& subject = subjects_[volume];
    if (!model_.volumes()[volume].exists) subject = Unborn(volume);
    const std::string id = subject.id();
    CSI_TRY(Do(trial_, Rpc::kCreate, subject));
    if (id.empty() || id == subject.id()) return {};
    return Verdict::Fail("the same volume id", fmt::format("{} became {}", id, subject.id()));
  }

  Verdict LoseMounts(const Action& action) {
    trial_.Note(fmt::format("({}, by unmounting)", Describe(action)));
    const MountTable& mounts = trial_.session().mounts;
    if (action.move == Move::kLoseTarget) {
      CSI_TRY(UnmountAll(mounts, AtTarget(action.volume, action.target).target));
      return {};
    }
    for (std::size_t target = 0; target < kTargets; ++target)
      CSI_TRY(UnmountAll(mounts, AtTarget(action.volume, target).target));
    if (const auto& staging = subjects_[action.volume].staging)
      CSI_TRY(UnmountAll(mounts, *staging));
    return {};
  }

  Verdict Take(const Action& action) {
    Subject& volume = subjects_[action.volume];
    Subject user = AtTarget(action.volume, action.target);
    user.request.read_only = action.move == Move::kPublishReadOnly;
    switch (action.move) {
      case Move::kCreate:
        return Create(action.volume);
      case Move::kAttach:
        return Do(trial_, Rpc::kAttach, volume);
      case Move::kStage:
        return Do(trial_, Rpc::kStage, volume);
      case Move::kPublish:
      case Move::kPublishReadOnly:
        return Do(trial_, Rpc::kPublish, user);
      case Move::kUnpublish:
        return Do(trial_, Rpc::kUnpublish, user);
      case Move::kUnstage:
        return Do(trial_, Rpc::kUnstage, volume);
      case Move::kDetach:
        return Do(trial_, Rpc::kDetach, volume);
      case Move::kDelete:
        return Do(trial_, Rpc::kDelete, volume);
      case Move::kWrite:
        return model_.volumes()[action.volume].targets.at(action.target).read_only
                   ? ExpectNoWrite(trial_, user)
                   : WriteMarker(trial_, user, MarkerOf(model_.writes() + 1));
      case Move::kLoseTarget:
      case Move::kLoseVolume:
        return LoseMounts(action);
      case Move::kRestart:
        return RestartDriver(trial_);
      case Move::kReboot:
        return Reboot(trial_);
    }
    return {};
  }

  // How many mounts a step makes is the driver's choice. No later call may change that.
  Verdict CompareMounts(const MountList& all, const AbsolutePath& path, Mount expected,
                        bool was_just_made) {
    const auto count = std::ranges::count_if(
        all, [&](const MountEntry& mount) { return mount.mount_point.IsAtOrUnder(path); });
    if (was_just_made) mounts_at_[path] = count;
    // A driver may mend a lost mount by itself.
    if (expected == Mount::kLost || count == (expected == Mount::kLive ? mounts_at_[path] : 0))
      return {};
    return Verdict::Fail("the mounts that the earlier calls left",
                         fmt::format("{} has {} in place of {}", path, count,
                                     expected == Mount::kLive ? mounts_at_[path] : 0));
  }

  Verdict Compare(const Action& last, bool is_new) {
    const MountList mounts = CSI_TRY(MountsOf(trial_));
    const bool has_published = last.move == Move::kPublish || last.move == Move::kPublishReadOnly;
    for (std::size_t volume = 0; volume < subjects_.size(); ++volume) {
      const VolumeState& state = model_.volumes()[volume];
      const bool has_changed = is_new && volume == last.volume;
      // Some drivers mount there only for the first target, or for each.
      if (const auto& staging = subjects_[volume].staging) {
        CSI_TRY(CompareMounts(mounts, *staging, state.staging,
                              has_changed && last.move <= Move::kUnpublish));
      }
      for (std::size_t target = 0; target < kTargets; ++target) {
        const Subject user = AtTarget(volume, target);
        const Mount expected = state.targets.at(target).mount;
        CSI_TRY(CompareMounts(mounts, user.target, expected,
                              has_changed && has_published && target == last.target));
        if (expected != Mount::kLive) continue;
        if (state.last_write) CSI_TRY(ExpectMarker(trial_, user, MarkerOf(*state.last_write)));
        if (!state.last_write && Takes(trial_, Rpc::kCreate))
          CSI_TRY(ExpectNoMarker(trial_, user, "another volume's"));
      }
    }
    return {};
  }

  Trial& trial_;
  Model model_;
  std::string label_;
  std::vector<Subject> subjects_;
  std::map<AbsolutePath, std::ptrdiff_t> mounts_at_;
};

}  // namespace

Played Play(Trial& trial, const Repertoire& repertoire, const History& history,
            const std::string& label) {
  return Player(trial, repertoire, label).Run(history);
}

}  // namespace csi_shim::conformance::history
