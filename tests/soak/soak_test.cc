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
#include "soak/footprint.h"
#include "soak/referee.h"

namespace csi_shim::test {
namespace {

std::uint64_t Setting(const char* variable, std::uint64_t fallback) {
  const char* text = std::getenv(variable);
  return text == nullptr ? fallback : ParseInteger<std::uint64_t>(text).value();
}

#ifdef __SANITIZE_ADDRESS__
constexpr bool kFreedMemoryIsReused = false;  // It goes into quarantine.
#else
constexpr bool kFreedMemoryIsReused = true;
#endif

struct SoakPlan {
  std::size_t rounds = Setting("SOAK_ROUNDS", 4);
  std::size_t volumes = Setting("SOAK_VOLUMES", 100);
  bool with_mounts = false;
  bool kills_daemon = true;
};

class Soak : public DaemonTest {
 protected:
  static constexpr Duration kTimeout = std::chrono::seconds(2);

  void TearDown() override {
    driver().Stop();  // Its scripts use the referee.
    DaemonTest::TearDown();
  }

  void Begin(const SoakPlan& plan) {
    std::cout << "SOAK_SEED=" << seed_ << '\n';
    plan_ = plan;
    referee_.emplace(seed_, kTimeout, static_cast<int>(plan.volumes));
    StartDriver({.mounts = plan.with_mounts}).Register(layout().Registrations());
    for (const Rpc rpc :
         {Rpc::kAttach, Rpc::kStage, Rpc::kPublish, Rpc::kUnpublish, Rpc::kUnstage, Rpc::kDetach}) {
      driver().Always(rpc, [this](const Turn& turn) {
        ++calls_;
        return referee_->Answer(turn);
      });
    }
    StartTheDaemon();
  }

  // `count` volumes and targets, whose names start with `prefix`.
  std::vector<DesiredMount> WantMany(std::string_view prefix, std::size_t count) {
    std::vector<DesiredMount> mounts;
    for (std::size_t i = 0; i < count; ++i) {
      const std::string name = fmt::format("{}-{}", prefix, i);
      mounts.push_back(Want(name, name));
      mounts.back().endpoints = {};
    }
    return mounts;
  }

  void PlayRound(std::size_t round, std::string_view prefix) {
    const std::size_t volumes = plan_.volumes;
    Reach(WantMany(prefix, volumes), volumes);
    EXPECT_EQ(referee_->published(), volumes);
    EXPECT_THAT(MountsUnder(sandbox() / "mnt"), SizeIs(plan_.with_mounts ? volumes : 0));
    Reach({}, volumes);
    EXPECT_EQ(referee_->held(), 0);
    EXPECT_THAT(Leftovers(), IsEmpty());
    EXPECT_THAT(FilesUnder(layout().Wanted()), IsEmpty());
    EXPECT_THAT(referee_->violations(), IsEmpty());
    driver().ClearJournal();
    referee_->ForgetReleased();
    std::cout << fmt::format(
                     "round {}: so far {} calls, {} timeouts, {} daemon kills, {} driver kills\n",
                     round, calls_.load(), referee_->timeouts(), daemon_kills_, driver_kills_)
              << std::flush;
  }

  void Run(const SoakPlan& plan) {
    Begin(plan);
    for (std::size_t round = 1; round <= plan.rounds && !HasFailure(); ++round) {
      PlayRound(round, "disk");
    }
  }

  DaemonFootprint Measure() { return DaemonFootprint::Of(daemon().pid(), root(), metrics_); }

  // Waits for idle workers to leave and for connections to close, which must bring the daemon back
  // to what it was when `fresh`.
  DaemonFootprint MeasureAtRest(const DaemonFootprint& fresh) {
    DaemonFootprint now;
    const auto is_within = [&](std::size_t spare) {
      now = Measure();
      return now.threads <= fresh.threads + spare && now.descriptors <= fresh.descriptors + spare &&
             now.files <= fresh.files && now.file_bytes <= fresh.file_bytes;
    };
    // Under load gRPC may add threads and pollers, by the number of cores, and keep them.
    const std::size_t spare = 4 + 2 * std::thread::hardware_concurrency();
    EXPECT_TRUE(Eventually([&] { return is_within(0); }, std::chrono::seconds(10)) ||
                Eventually([&] { return is_within(spare); }))
        << "it stays at " << now.Describe();
    return now;
  }

 private:
  void StartTheDaemon() {
    StartDaemon({"--timeout", FormatDuration(kTimeout), "--metrics-address", metrics_.str()});
  }

  // Asks once, so that whatever is killed on the way must finish from the disk alone.
  void Reach(const std::vector<DesiredMount>& mounts, std::size_t volumes) {
    const std::size_t kill_at = calls_ + random_() % (2 * volumes);
    Apply(mounts);
    ASSERT_TRUE(Eventually([&] { return calls_ >= kill_at; }, std::chrono::minutes(5)));
    const auto victims = random_() % (plan_.kills_daemon ? 4 : 2);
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
  ReservedPort metrics_;
  SoakPlan plan_;
  std::optional<Referee> referee_;
  std::atomic<std::size_t> calls_ = 0;
  std::size_t daemon_kills_ = 0;
  std::size_t driver_kills_ = 0;
};

TEST_F(Soak, ManyRounds) { Run({}); }

TEST_F(Soak, OneRoundWithRealMounts) { Run({.rounds = 1, .with_mounts = true}); }

// A restart would hide a leak, so this daemon is never killed. Names that came back would hide what
// it keeps by name, so each round has its own.
TEST_F(Soak, OneDaemonStaysFlat) {
  const SoakPlan plan = {.kills_daemon = false};
  Begin(plan);
  ApplyAndWait(WantMany("first", 1));
  ApplyAndWait({});
  const DaemonFootprint fresh = Measure();
  std::cout << "after one volume: " << fresh.Describe() << '\n';

  const std::size_t stretch = std::max<std::size_t>((plan.rounds + 9) / 10, 2);
  // The history of events and the allocator's arenas fill first.
  constexpr std::size_t kLivesToWarmUp = 20'000;
  std::optional<DaemonFootprint> warm;
  bool judged_memory = false;
  for (std::size_t round = 1; round <= plan.rounds && !HasFailure(); ++round) {
    PlayRound(round, fmt::format("round-{:04}", round));
    if (round % stretch != 0 && round != plan.rounds) continue;
    const DaemonFootprint now = MeasureAtRest(fresh);
    std::cout << "at rest after round " << round << ": " << now.Describe() << '\n' << std::flush;
    if (warm) {
      EXPECT_LE(now.heap_kib, warm->heap_kib + warm->heap_kib / 10);
      // For stacks and other mappings. Each of two arenas may grow to hold a whole burst.
      EXPECT_LE(now.peak_kib, warm->peak_kib + warm->peak_kib / 2);
      judged_memory = true;
    } else if (kFreedMemoryIsReused && round * plan.volumes >= kLivesToWarmUp) {
      warm = now;
    }
  }
  if (!judged_memory) std::cout << "memory is not judged in a short or sanitized run\n";
}

}  // namespace
}  // namespace csi_shim::test
