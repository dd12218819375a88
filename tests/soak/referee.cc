#include "soak/referee.h"

#include <algorithm>
#include <tuple>

#include "support/expect.h"

namespace csi_shim::test {

void Referee::Account(const DriverCall& call) {
  Volume& volume = volumes_[call.volume];
  const auto require = [&](bool holds, std::string_view otherwise) {
    if (!holds) violations_.push_back(fmt::format("{}: {}", call.volume, otherwise));
  };
  if (call.rpc == Rpc::kAttach) {
    volume.attached = true;
  } else if (call.rpc == Rpc::kStage) {
    require(volume.attached, "staged while detached");
    volume.staged = true;
  } else if (call.rpc == Rpc::kPublish) {
    require(volume.staged, "published while not staged");
    volume.targets.insert(call.target_path);
  } else if (call.rpc == Rpc::kUnpublish) {
    volume.targets.erase(call.target_path);
  } else if (call.rpc == Rpc::kUnstage) {
    require(volume.targets.empty(), "unstaged while published");
    volume.staged = false;
  } else {
    require(!volume.staged, "detached while staged");
    volume.attached = false;
  }
}

Reply Referee::Answer(const Turn& turn) {
  const auto is_over = [&] { return turn.caller_has_left() || turn.driver_is_stopping(); };
  std::unique_lock lock(mutex_);
  Volume& volume = volumes_[turn.call.volume];
  if (is_over()) return {Code::kCancelled};
  if (volume.busy) {
    volume.overlapped = true;
    return {Code::kAborted};
  }
  volume.busy = true;
  const bool times_out = random_() % calls_per_timeout_ == 0;
  const bool acts = !times_out || random_() % 2 == 0;
  timeouts_ += times_out ? 1 : 0;
  if (acts) Account(turn.call);
  lock.unlock();

  Reply reply = acts ? turn.act() : Reply();
  if (times_out) {
    std::ignore = Eventually(is_over);
    reply = {Code::kDeadlineExceeded};
  }

  lock.lock();
  if (std::exchange(volume.overlapped, false)) {
    // A second call is fair once the first one's caller has given up, which we hear a little late.
    lock.unlock();
    const bool was_fair = Eventually(is_over, timeout_ / 2);
    lock.lock();
    if (!was_fair) violations_.push_back(turn.call.volume + ": two calls in flight");
    volume.overlapped = false;
  }
  volume.busy = false;
  return reply;
}

void Referee::ForgetReleased() {
  const std::lock_guard lock(mutex_);
  std::erase_if(volumes_,
                [](const auto& entry) { return !entry.second.busy && !entry.second.IsHeld(); });
}

std::vector<std::string> Referee::violations() const {
  const std::lock_guard lock(mutex_);
  return violations_;
}

std::size_t Referee::timeouts() const {
  const std::lock_guard lock(mutex_);
  return timeouts_;
}

std::size_t Referee::published() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::count_if(volumes_,
                               [](const auto& entry) { return !entry.second.targets.empty(); });
}

std::size_t Referee::held() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::count_if(volumes_, [](const auto& entry) { return entry.second.IsHeld(); });
}

}  // namespace csi_shim::test
