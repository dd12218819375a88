#include "fakes/driver_script.h"

#include <array>
#include <atomic>
#include <condition_variable>
#include <mutex>

#include "support/expect.h"

namespace csi_shim::test {
namespace {

Reply Stopped() { return {Code::kUnavailable, "the driver is stopping"}; }

}  // namespace

void PrintTo(Rpc rpc, std::ostream* out) {
  constexpr auto kNames = std::to_array({"CreateVolume",
                                         "DeleteVolume",
                                         "ControllerPublishVolume",
                                         "ControllerUnpublishVolume",
                                         "NodeStageVolume",
                                         "NodeUnstageVolume",
                                         "NodePublishVolume",
                                         "NodeUnpublishVolume",
                                         "CreateSnapshot",
                                         "DeleteSnapshot",
                                         "ControllerExpandVolume",
                                         "NodeExpandVolume",
                                         "NodeGetVolumeStats",
                                         "NodeGetVolumeHealth",
                                         "ListVolumes",
                                         "ControllerGetVolume",
                                         "GetPluginInfo",
                                         "GetPluginCapabilities",
                                         "Probe",
                                         "NodeGetCapabilities",
                                         "ControllerGetCapabilities",
                                         "NodeGetInfo"});
  *out << kNames.at(static_cast<std::size_t>(rpc));
}

void PrintTo(const DriverCall& call, std::ostream* out) {
  PrintTo(call.rpc, out);
  *out << '(' << call.volume << (call.target_path.empty() ? "" : ", ") << call.target_path << ')';
}

struct Barrier::State {
  std::atomic<int> arrivals = 0;
  std::mutex mutex;
  std::condition_variable opened;
  bool is_open = false;  // Guarded by mutex.
};

Barrier::Barrier() : state_(std::make_shared<State>()) {}

void Barrier::AwaitArrivals(int count) const {
  if (Eventually([&] { return arrivals() >= count; })) return;
  throw std::runtime_error(fmt::format("{} of {} calls reached the barrier", arrivals(), count));
}

int Barrier::arrivals() const { return state_->arrivals; }

void Barrier::Open() const {
  const std::lock_guard lock(state_->mutex);
  state_->is_open = true;
  state_->opened.notify_all();
}

bool Barrier::Pass(const Turn& turn) const {
  ++state_->arrivals;
  std::unique_lock lock(state_->mutex);
  while (!state_->opened.wait_for(lock, Duration(20), [&] { return state_->is_open; })) {
    if (turn.driver_is_stopping()) return false;
  }
  return true;
}

Script Act() {
  return [](const Turn& turn) { return turn.act(); };
}

Script Fail(Code code, const std::string& message) {
  return [=](const Turn&) { return Reply{code, message}; };
}

Script ActThenFail(Code code, const std::string& message) {
  return [=](const Turn& turn) {
    turn.act();
    return Reply{code, message};
  };
}

Script SucceedWithoutActing() {
  return [](const Turn&) { return Reply(); };
}

Script WaitAt(const Barrier& barrier, const Script& then) {
  return [=](const Turn& turn) { return barrier.Pass(turn) ? then(turn) : Stopped(); };
}

Script ActThenWaitAt(const Barrier& barrier) {
  return [=](const Turn& turn) {
    const Reply reply = turn.act();
    return barrier.Pass(turn) ? reply : Stopped();
  };
}

Script FinishAfterDeadline() {
  return [](const Turn& turn) {
    const bool has_left = Eventually(turn.caller_has_left, std::chrono::minutes(5));
    return has_left && !turn.driver_is_stopping() ? turn.act() : Stopped();
  };
}

Script Before(const Hook& hook, const Script& then) {
  return [=](const Turn& turn) {
    hook(turn.call);
    return then(turn);
  };
}

Script After(const Hook& hook) {
  return [=](const Turn& turn) {
    Reply reply = turn.act();
    hook(turn.call);
    return reply;
  };
}

Script InsteadOfActing(const Hook& hook) { return Before(hook, SucceedWithoutActing()); }

}  // namespace csi_shim::test
