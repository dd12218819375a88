// Seeded lives of a daemon whose wishes keep changing, amid faults, crashes and power cuts.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <iostream>

#include "base/text.h"
#include "daemon_simulation/sim_daemon.h"
#include "simulated/promises.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

class DaemonLife {
 public:
  explicit DaemonLife(std::uint64_t seed) : machine_(seed) {
    machine_.disk.before_change = [this] { CrashOneIn(150); };
    machine_.driver.before_reply = [this] { CrashOneIn(20); };
    machine_.driver.on_call = [this](const SimCall& call) { return OnCall(call); };
  }

  void Run() {
    for (int step = 0; step < 60; ++step) {
      Survive([this] { TakeAnyStep(); });
      CheckRecords(machine_);
      CheckReport(machine_);
    }
    calm_ = true;
    machine_.driver.FinishLateCalls();
    // Nobody asks again: what was acknowledged must come true from the disk alone.
    Survive([this] { Settle(); });
    Survive([this] {
      Ask({});
      Settle();
    });
    auto left = LeftoversOf(machine_);
    // Removing what no longer means anything is not synced, so a power cut can bring that back.
    if (lost_power_ && Must(ListVolumes(SimProcess(machine_).mounter().parts())).empty()) {
      std::erase_if(left, [](const std::string& what) { return what.starts_with('/'); });
    }
    if (!left.empty()) throw BrokenPromise(7, "a teardown left " + Join(left, ", "));
    if (!daemon_->feed().All().empty())
      throw BrokenPromise(8, "a removed volume is still reported");
  }

  const std::vector<std::string>& story() const { return story_; }

 private:
  using Wishes = std::map<AbsolutePath, std::string>;  // The handle that is wanted at a target.

  static AbsolutePath AnyTarget(Dice& dice) {
    return AbsolutePath() / dice.Pick(std::array{"srv/a", "srv/b", "mnt/c"});
  }

  void CrashOneIn(std::size_t odds) {
    if (!calm_ && machine_.dice.OneIn(odds)) throw Crash();
  }

  // Starts a daemon if there is none. A client whose request got no answer repeats it.
  void Survive(const std::function<void()>& step) {
    try {
      if (!daemon_) daemon_.emplace(machine_);
      if (unanswered_) Ask(*unanswered_);
      step();
    } catch (const Crash&) {
      story_.emplace_back("the daemon crashes");
      daemon_.reset();
    }
  }

  void Ask(Wishes wishes) {
    unanswered_ = wishes;
    std::vector<WantedMount> mounts;
    story_.emplace_back("apply");
    for (const auto& [target, handle] : wishes) {
      mounts.push_back({{SimMachine::IdOf(handle), target}, {}, "default"});
      story_.back() += fmt::format(" {}={}", target, handle);
    }
    Must(daemon_->desired().Apply("default", mounts, /*prune=*/true));
    acknowledged_ = std::move(wishes);
    unanswered_.reset();
  }

  void TakeAnyStep() {
    Dice& dice = machine_.dice;
    const std::size_t roll = dice.Below(20);
    if (roll < 5) {
      Wishes wishes = acknowledged_;
      const AbsolutePath target = AnyTarget(dice);
      if (wishes.erase(target) == 0 || dice.OneIn(3))
        wishes[target] = dice.Pick(std::array{"red", "blue"});
      Ask(std::move(wishes));
    } else if (roll < 14) {
      daemon_->RunNextDue();
    } else if (roll < 16) {
      daemon_->LookAtEverything();
    } else if (roll < 18) {
      machine_.driver.FinishLateCalls();
    } else if (roll < 19) {
      const AbsolutePath path = dice.OneIn(2) ? AnyTarget(dice) : machine_.StagingOf("red");
      story_.push_back(fmt::format("someone unmounts {}", path));
      machine_.kernel.Unmount(path);
    } else if (dice.OneIn(2)) {
      story_.emplace_back("the power fails");
      daemon_.reset();
      machine_.Reboot();
      lost_power_ = true;
    }
  }

  Fault OnCall(const SimCall& call) {
    using enum Fault;
    const Fault fault =
        calm_ || !machine_.dice.OneIn(6)
            ? kNone
            : machine_.dice.Pick(std::array{kRefusal, kLostRequest, kLostReply, kLateCompletion});
    story_.push_back(fmt::format("    {} {} {}: fault {}", NameOf(call.step), call.handle,
                                 call.path.Name(), static_cast<int>(fault)));
    CheckCall(machine_, call);
    const bool is_wanted = std::ranges::any_of(acknowledged_, [&](const auto& wish) {
      return wish.second == call.handle && (call.step != Step::kPublish || wish.first == call.path);
    });
    if (call.step <= Step::kPublish && !is_wanted)
      throw BrokenPromise(8, "a withdrawn mount came back");
    return fault;
  }

  void Settle() {
    daemon_->LookAtEverything();
    for (int runs = 0; daemon_->RunNextDue(); ++runs) {
      if (runs > 20) throw BrokenPromise(8, "the daemon never comes to rest");
    }
    for (const auto& [target, handle] : acknowledged_) {
      const auto mount = machine_.kernel.MountAt(target);
      if (!mount || mount->device != machine_.driver.volume(handle).device) {
        throw BrokenPromise(8, fmt::format("{} is not as it is wanted", target));
      }
    }
  }

  SimMachine machine_;
  std::optional<SimDaemon> daemon_;
  Wishes acknowledged_;
  std::optional<Wishes> unanswered_;
  std::vector<std::string> story_;
  bool calm_ = false;
  bool lost_power_ = false;
};

TEST(DaemonSimulation, KeepsThePromisesThroughManyLives) {
  const char* given = std::getenv("CSI_SHIM_SEED");
  const std::uint64_t first = given != nullptr ? ParseInteger<std::uint64_t>(given).value() : 1;
  const std::uint64_t lives = given != nullptr ? 1 : 60;
  for (std::uint64_t seed = first; seed < first + lives; ++seed) {
    std::cout << "CSI_SHIM_SEED=" << seed << '\n';
    DaemonLife life(seed);
    ASSERT_NO_THROW(life.Run()) << "CSI_SHIM_SEED=" << seed << "\n" << Join(life.story(), "\n");
  }
}

}  // namespace
}  // namespace csi_shim::test
