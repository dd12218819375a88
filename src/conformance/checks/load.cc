// Many volumes at once.
#include <algorithm>
#include <deque>
#include <latch>
#include <ranges>
#include <thread>

#include "conformance/check.h"
#include "conformance/residue.h"
#include "conformance/steps.h"
#include "conformance/volume_io.h"

namespace csi_shim::conformance {
namespace {

constexpr int kUsualLoad = 6;

// Takes volumes through their life on one thread of many.
class Worker {
 public:
  Worker(Trial& check, int number) : trial_(check.session(), check.check()), number_(number) {}

  // With `all_up`, it lives once and waits there for the others. Without, it lives twice.
  void Run(std::mutex& turns, std::latch* all_up) {
    std::unique_lock turn(turns);
    trial_.TakeTurns(&turn);
    for (int life = 0; verdict_ && life < (all_up == nullptr ? 2 : 1); ++life) {
      Subject subject = NewSubject(trial_, fmt::format("{}-{}-v", number_, life));
      verdict_ = ComeUp(subject);
      if (all_up != nullptr) {
        turn.unlock();
        all_up->arrive_and_wait();
        turn.lock();
      }
      if (verdict_) verdict_ = DoSteps(trial_, Rpc::kUnpublish, Rpc::kDelete, subject);
    }
    trial_.TakeTurns(nullptr);
  }

  // Workers tend to keep in step, so without this no create or delete might meet a node's call.
  void Churn(std::mutex& turns, const std::stop_token& stop) {
    constexpr int kMostLives = 50;
    std::unique_lock turn(turns);
    trial_.TakeTurns(&turn);
    for (int life = 0; verdict_ && life < kMostLives && !stop.stop_requested(); ++life) {
      Subject subject = NewSubject(trial_, fmt::format("{}-{}-v", number_, life));
      verdict_ = UnlessOutOfRoom(DoSteps(trial_, Rpc::kCreate, Rpc::kCreate, subject));
      if (verdict_) verdict_ = DoSteps(trial_, Rpc::kDelete, Rpc::kDelete, subject);
    }
    trial_.TakeTurns(nullptr);
  }

  Trial& trial() { return trial_; }
  const Verdict& verdict() const { return trial_.mishap() ? verdict_ : trial_.mishap(); }

 private:
  static Verdict UnlessOutOfRoom(const Verdict& made) {
    const bool is_full =
        made.code() == grpc::RESOURCE_EXHAUSTED || made.code() == grpc::OUT_OF_RANGE;
    return is_full ? Verdict::Skip(made.seen()) : made;
  }

  Verdict ComeUp(Subject& subject) {
    CSI_TRY(UnlessOutOfRoom(DoSteps(trial_, Rpc::kCreate, Rpc::kAttach, subject)));
    CSI_TRY(DoSteps(trial_, Rpc::kStage, Rpc::kPublish, subject));
    return WriteMarker(trial_, subject);
  }

  Trial trial_;
  int number_;
  Verdict verdict_;
};

Verdict LivesAtOnce(Trial& trial) {
  Session& session = trial.session();
  int count = trial.options().load.value_or(kUsualLoad);
  if (const std::int64_t limit = trial.abilities().this_node.max_volumes; limit > 0)
    count = static_cast<int>(std::min<std::int64_t>(count, limit));
  const pid_t server = session.node.endpoint().Listener();
  if (trial.options().load) session.load = {.volumes = count, .before = UsageOf(server)};

  std::deque<Worker> workers;
  const bool churns = !session.load && count > 1;
  for (int number = 0; number < count; ++number) workers.emplace_back(trial, number);
  const TimePoint start = std::chrono::steady_clock::now();
  {
    std::mutex turns;
    std::latch all_up(count);
    std::vector<std::jthread> threads;
    threads.reserve(workers.size());
    for (Worker& worker : workers | std::views::drop(churns ? 1 : 0))
      threads.emplace_back([&] { worker.Run(turns, session.load ? &all_up : nullptr); });
    const std::jthread churner([&](const std::stop_token& stop) {
      if (churns) workers.front().Churn(turns, stop);
    });
    threads.clear();
  }
  if (session.load) {
    session.load->took = std::chrono::ceil<Duration>(std::chrono::steady_clock::now() - start);
    session.load->after = UsageOf(server);
  }

  for (Worker& worker : workers) trial.footprint().Merge(worker.trial().footprint());
  const auto count_of = [&](Verdict::Kind kind) {
    return std::ranges::count_if(workers,
                                 [&](const Worker& one) { return one.verdict().kind() == kind; });
  };
  // A driver that dies fails one volume's call, and leaves the others unfinished.
  Worker& worst = *std::ranges::max_element(workers, {}, [](const Worker& one) {
    const Verdict& verdict = one.verdict();
    return std::tuple(verdict.is_grave(), verdict.kind() == Verdict::Kind::kFail, verdict.kind());
  });
  if (worst.verdict().kind() != Verdict::Kind::kSkip || count_of(Verdict::Kind::kPass) == 0) {
    trial.Adopt(worst.trial());
    return worst.verdict().When(fmt::format("with {} volumes at once, of which {} failed,", count,
                                            count_of(Verdict::Kind::kFail)));
  }
  session.warnings.insert(fmt::format("there was no room for {} of {} volumes at once: {}",
                                      count_of(Verdict::Kind::kSkip), count,
                                      worst.verdict().seen()));
  return {};
}

}  // namespace

Checks LoadChecks() {
  return {{.id = "load.at-once",
           .section = "Concurrency",
           .rule = "Several volumes, or as many as --load says, go through their life at once.",
           .needs = {needs::kOwnVolume, needs::kTwoVolumes, needs::kWrites},
           .run = LivesAtOnce}};
}

}  // namespace csi_shim::conformance
