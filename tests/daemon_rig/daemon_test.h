#pragma once

#include <mutex>
#include <optional>
#include <thread>

#include "daemon/api_client.h"
#include "fakes/shim_test.h"

namespace csi_shim::test {

// A ShimTest with the real daemon on its root.
class DaemonTest : public ShimTest {
 protected:
  void TearDown() override;

  // Returns once its API answers.
  void StartDaemon(const Words& options = {}, const Words& environment = {});
  ProgramResult StopDaemon(int signal);
  Background& daemon() { return daemon_.value(); }
  ApiClient Api() const { return Must(ApiClient::Connect(layout())); }

  // A volume of the scripted driver at Target(`target`), for the default owner.
  DesiredMount Want(const std::string& volume, std::string_view target);
  // Makes that the default owner's whole set, and returns once it is accepted.
  void Apply(const std::vector<DesiredMount>& mounts) const;
  // The same, and throws unless all of it gets done.
  void ApplyAndWait(const std::vector<DesiredMount>& mounts) const;

  // As the daemon's List has it.
  std::optional<ListedVolume> Find(const std::string& volume) const;
  [[nodiscard]] bool EventuallySays(const std::string& volume, std::string_view text) const;

 private:
  std::optional<Background> daemon_;
};

// Collects a daemon's events on a thread of its own. Construction ends once the stream has begun.
class Watcher {
 public:
  explicit Watcher(const ApiClient& api, std::uint64_t after_revision = 0,
                   Duration pause_per_event = {});

  std::vector<FeedEvent> events() const;
  [[nodiscard]] bool EventuallySees(const std::function<bool(const FeedEvent&)>& matches) const;

 private:
  mutable std::mutex mutex_;
  std::vector<FeedEvent> events_;  // Guarded by mutex_.
  std::jthread reader_;
};

}  // namespace csi_shim::test
