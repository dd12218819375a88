#include "daemon_rig/daemon_test.h"

#include <algorithm>
#include <iostream>
#include <tuple>

#include "os/unix_socket.h"

namespace csi_shim::test {

void DaemonTest::TearDown() {
  if (daemon_ && HasFailure()) std::cerr << "The daemon said:\n" << daemon_->err();
}

void DaemonTest::StartDaemon(const Words& options, const Words& environment) {
  // A helper that a killed daemon had just forked holds its socket open until it gets to run.
  daemon_.reset();
  if (!Eventually([&] { return !AcceptsConnections(layout().ApiSocket()); }))
    throw std::runtime_error("an earlier daemon still listens");
  daemon_.emplace(OnRoot(Words{"serve"} + options), environment);
  const bool started =
      Eventually([&] { return !daemon_->IsRunning() || AcceptsConnections(layout().ApiSocket()); });
  if (!started || !daemon_->IsRunning()) throw std::runtime_error("no daemon: " + daemon_->err());
}

ProgramResult DaemonTest::StopDaemon(int signal) { return daemon().Stop(signal); }

DesiredMount DaemonTest::Want(const std::string& volume, std::string_view target) {
  DesiredMount mount = {
      {{driver().name(), volume}, Target(target)}, {driver().endpoint()}, "default"};
  mount.request.target_options.verify = driver().setup().mounts;
  return mount;
}

void DaemonTest::Apply(const std::vector<DesiredMount>& mounts) const {
  Must(Api().Apply("default", mounts, /*prune=*/true, Duration(0), {}));
}

void DaemonTest::ApplyAndWait(const std::vector<DesiredMount>& mounts) const {
  const auto pending =
      Must(Api().Apply("default", mounts, /*prune=*/true, std::chrono::minutes(2), {}));
  if (!pending.empty()) {
    throw std::runtime_error(fmt::format("{} is stuck: {}", pending[0].target, pending[0].reason));
  }
}

std::optional<ListedVolume> DaemonTest::Find(const std::string& volume) const {
  for (const ListedVolume& listed : Must(Api().List({}))) {
    if (listed.report.volume && listed.report.volume->handle == volume) return listed;
  }
  return std::nullopt;
}

bool DaemonTest::EventuallySays(const std::string& volume, std::string_view text) const {
  return Eventually([&] {
    const auto listed = Find(volume);
    return listed &&
           (listed->report.problem + listed->report.last_error).find(text) != std::string::npos;
  });
}

Watcher::Watcher(const ApiClient& api, std::uint64_t after_revision, Duration pause_per_event)
    : reader_([this, api, after_revision, pause_per_event](std::stop_token stop) {
        const auto keep = [&](const FeedEvent& event) {
          std::this_thread::sleep_for(pause_per_event);
          const std::lock_guard lock(mutex_);
          events_.push_back(event);
          return true;
        };
        std::ignore = api.Watch(after_revision, keep, stop);
      }) {
  const auto is_synced = [](const FeedEvent& event) {
    return event.type == FeedEvent::Type::kSynced;
  };
  if (after_revision == 0 && !EventuallySees(is_synced))
    throw std::runtime_error("the watch gave no snapshot");
}

std::vector<FeedEvent> Watcher::events() const {
  const std::lock_guard lock(mutex_);
  return events_;
}

bool Watcher::EventuallySees(const std::function<bool(const FeedEvent&)>& matches) const {
  return Eventually([&] { return std::ranges::any_of(events(), matches); });
}

}  // namespace csi_shim::test
