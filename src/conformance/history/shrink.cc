#include "conformance/history/shrink.h"

#include <set>
#include <utility>

namespace csi_shim::conformance::history {
namespace {

class Shrinker {
 public:
  Shrinker(History failing, const Replay& replay) : best_(std::move(failing)), replay_(replay) {}

  // The largest cuts first, since each try costs a replay on real volumes.
  History Run() {
    for (std::size_t volume = 0; volume < kVolumes; ++volume) {
      TryWithout([&](std::size_t i) {
        return best_[i].volume == volume && best_[i].move < Move::kRestart;
      });
    }
    for (int move = static_cast<int>(Move::kReboot); move >= 0; --move)
      TryWithout([&](std::size_t i) { return static_cast<int>(best_[i].move) == move; });
    while (CutCircumstance() || CutRuns() || CutPair()) {
    }
    return best_;
  }

 private:
  bool Try(const History& shorter) {
    std::string key;
    for (const Action& action : shorter) key += Describe(action);
    auto failing = tried_.insert(key).second ? replay_(shorter) : std::nullopt;
    if (failing) best_ = *failing;
    return failing.has_value();
  }

  // What the cut makes illegal goes too.
  bool TryWithout(const std::function<bool(std::size_t)>& is_cut) {
    Lifecycle lifecycle;
    History rest;
    for (std::size_t i = 0; i < best_.size(); ++i) {
      if (!is_cut(i) && lifecycle.Allows(best_[i])) lifecycle.Apply(rest.emplace_back(best_[i]));
    }
    return !rest.empty() && rest.size() < best_.size() && Try(rest);
  }

  bool CutCircumstance() {
    for (std::size_t i = 0; i < best_.size(); ++i) {
      History calmer = best_;
      if (std::exchange(calmer[i].circumstance, {}) && Try(calmer)) return true;
    }
    return false;
  }

  bool CutRuns() {
    const std::size_t before = best_.size();
    for (std::size_t length = best_.size() / 2; length > 0; length /= 2) {
      for (std::size_t first = 0; first < best_.size();) {
        if (!TryWithout([&](std::size_t i) { return i >= first && i < first + length; }))
          first += length;
      }
    }
    return best_.size() < before;
  }

  // Such as a publish and its unpublish.
  bool CutPair() {
    for (std::size_t one = 0; one < best_.size(); ++one) {
      for (std::size_t other = one + 1; other < best_.size(); ++other) {
        if (TryWithout([&](std::size_t i) { return i == one || i == other; })) return true;
      }
    }
    return false;
  }

  History best_;
  const Replay& replay_;
  std::set<std::string> tried_;
};

}  // namespace

History Shrink(History failing, const Replay& replay) {
  return Shrinker(std::move(failing), replay).Run();
}

}  // namespace csi_shim::conformance::history
