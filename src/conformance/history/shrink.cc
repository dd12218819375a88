#include "conformance/history/shrink.h"

#include <set>

namespace csi_shim::conformance::history {
namespace {

class Shrinker {
 public:
  Shrinker(const Repertoire& repertoire, History failing, const Replay& replay)
      : repertoire_(repertoire), best_(std::move(failing)), replay_(replay) {}

  // The largest cuts first, since each try costs a replay on real volumes.
  History Run() {
    for (std::size_t volume = 0; volume < repertoire_.volumes; ++volume) {
      TryWithout([&](std::size_t i) {
        return best_[i].volume == volume && best_[i].move < Move::kRestart;
      });
    }
    for (const Move move : repertoire_.moves)
      TryWithout([&](std::size_t i) { return best_[i].move == move; });
    while (CutRuns() || CutPair()) {
    }
    return best_;
  }

 private:
  // What the cut makes illegal goes too.
  bool TryWithout(const std::function<bool(std::size_t)>& is_cut) {
    Model model(repertoire_);
    History rest;
    std::string key;
    for (std::size_t i = 0; i < best_.size(); ++i) {
      if (is_cut(i) || !model.Allows(best_[i])) continue;
      model.Apply(rest.emplace_back(best_[i]));
      key += Describe(best_[i]);
    }
    if (rest.empty() || rest.size() == best_.size() || !tried_.insert(key).second) return false;
    auto failing = replay_(rest);
    if (!failing) return false;
    best_ = *std::move(failing);
    return true;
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

  const Repertoire& repertoire_;
  History best_;
  const Replay& replay_;
  std::set<std::string> tried_;
};

}  // namespace

History Shrink(const Repertoire& repertoire, History failing, const Replay& replay) {
  return Shrinker(repertoire, std::move(failing), replay).Run();
}

}  // namespace csi_shim::conformance::history
