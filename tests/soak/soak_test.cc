// Rounds of mounting and releasing many volumes, while calls time out and the daemon and the driver
// are killed. ./dev soak runs it at full size.
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <random>

#include "base/text.h"
#include "base/units.h"
#include "daemon_rig/daemon_test.h"
#include "soak/referee.h"

namespace csi_shim::test {
namespace {

std::uint64_t Setting(const char* variable, std::uint64_t fallback) {
  const char* text = std::getenv(variable);
  return text == nullptr ? fallback : ParseInteger<std::uint64_t>(text).value();
}

class Soak : public DaemonTest {
 protected:
  static constexpr Duration kTimeout = std::chrono::seconds(2);

  void Run(std::size_t rounds, std::size_t volumes, bool with_mounts) {
    std::cout << "SOAK_SEED=" << seed_ << '\n';
    referee_.emplace(seed_, kTimeout, static_cast<int>(volumes));
    StartDriver({.mounts = with_mounts}).Register(layout().Registrations());
    for (const Rpc rpc :
         {Rpc::kAttach, Rpc::kStage, Rpc::kPublish, Rpc::kUnpublish, Rpc::kUnstage, Rpc::kDetach}) {
      driver().Always(rpc, [this](const Turn& turn) {
        ++calls_;
        return referee_->Answer(turn);
      });
    }
    std::vector<WantedMount> mounts;
    for (std::size_t i = 0; i < volumes; ++i) {
      mounts.push_back(Want(fmt::format("disk-{}", i), std::to_string(i)));
      mounts.back().endpoints = {};
    }
    StartTheDaemon();
    for (std::size_t round = 1; round <= rounds && !HasFailure(); ++round) {
      Reach(mounts, volumes);
      EXPECT_EQ(referee_->published(), volumes);
      EXPECT_THAT(MountsUnder(sandbox() / "mnt"), SizeIs(with_mounts ? volumes : 0));
      Reach({}, volumes);
      EXPECT_EQ(referee_->held(), 0);
      EXPECT_THAT(Leftovers(), IsEmpty());
      EXPECT_THAT(FilesUnder(layout().Wanted()), IsEmpty());
      EXPECT_THAT(referee_->violations(), IsEmpty());
      driver().ClearJournal();
      std::cout << fmt::format(
                       "round {}: so far {} calls, {} timeouts, {} daemon kills, {} driver kills\n",
                       round, calls_.load(), referee_->timeouts(), daemon_kills_, driver_kills_)
                << std::flush;
    }
    driver().Stop();  // Its scripts use the referee.
  }

 private:
  void StartTheDaemon() { StartDaemon({"--timeout", FormatDuration(kTimeout)}); }

  // Asks once, so that whatever is killed on the way must finish from the disk alone.
  void Reach(const std::vector<WantedMount>& mounts, std::size_t volumes) {
    const std::size_t kill_at = calls_ + random_() % (2 * volumes);
    Apply(mounts);
    ASSERT_TRUE(Eventually([&] { return calls_ >= kill_at; }, std::chrono::minutes(5)));
    const auto victims = random_() % 4;
    if ((victims & 1U) != 0) {
      ++driver_kills_;
      driver().Stop();
    }
    if ((victims & 2U) != 0) {
      ++daemon_kills_;
      EXPECT_THAT(StopDaemon(SIGKILL), Exits(128 + SIGKILL));
      StartTheDaemon();
    }
    if ((victims & 1U) != 0) driver().Start();
    ASSERT_TRUE(Eventually(
        [&] { return mounts.empty() ? referee_->held() == 0 : referee_->published() == volumes; },
        std::chrono::minutes(5)));
    ApplyAndWait(mounts);
  }

  const std::uint64_t seed_ = Setting("SOAK_SEED", std::random_device()());
  std::mt19937_64 random_{seed_};
  std::optional<Referee> referee_;
  std::atomic<std::size_t> calls_ = 0;
  std::size_t daemon_kills_ = 0;
  std::size_t driver_kills_ = 0;
};

TEST_F(Soak, ManyRounds) { Run(Setting("SOAK_ROUNDS", 4), Setting("SOAK_VOLUMES", 100), false); }

TEST_F(Soak, OneRoundWithRealMounts) { Run(1, Setting("SOAK_VOLUMES", 100), true); }

}  // namespace
}  // namespace csi_shim::test
