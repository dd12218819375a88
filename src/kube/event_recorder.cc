#include "kube/event_recorder.h"

#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "base/log.h"
#include "kube/wire.h"

namespace csi_shim::kube {
namespace {

constexpr Duration kQuietTime = std::chrono::minutes(1);
constexpr Duration kMemory = std::chrono::hours(1);  // As long as a server keeps an Event.
constexpr std::size_t kMostWarnings = 4096;

}  // namespace

EventRecorder::EventRecorder(ApiClient& api, std::string node_name)
    : api_(api),
      node_name_(std::move(node_name)),
      routine_("recording Events", kMemory, [this](const Call& call) { return Flush(call); }) {}

void EventRecorder::Warn(const Json& pod, std::string_view reason, std::string_view message) {
  Warning fresh = {TextAt(pod, "metadata.namespace"), TextAt(pod, "metadata.name"),
                   TextAt(pod, "metadata.uid"), std::string(reason), std::string(message)};
  // The same warning has the same name, after a restart too.
  const std::string name =
      "csi-shim." +
      Sha256Hex(fmt::format("{} {} {}", fresh.pod_uid, reason, message)).substr(0, 32);
  const TimePoint now = std::chrono::steady_clock::now();
  const MutexLock lock(mutex_);
  if (warnings_.size() >= kMostWarnings && !warnings_.contains(name)) {
    warnings_.erase(std::ranges::min_element(
        warnings_, {}, [](const auto& entry) { return entry.second.last_counted; }));
  }
  Warning& warning = warnings_.try_emplace(name, std::move(fresh)).first->second;
  if (warning.count > 0 && now - warning.last_counted < kQuietTime) return;
  if (warning.count == 0) {
    Log(LogLevel::kWarning, "pod {}/{}: {}", warning.space, warning.pod_name, message);
  }
  ++warning.count;
  warning.last_counted = now;
  warning.is_unsent = true;
  routine_.Trigger();
}

Result<void> EventRecorder::Flush(const Call& call) {
  MutexLock lock(mutex_);
  const TimePoint now = std::chrono::steady_clock::now();
  std::erase_if(warnings_,
                [&](const auto& old) { return now - old.second.last_counted > kMemory; });
  std::map<std::string, Warning> unsent;
  for (const auto& entry : warnings_) {
    if (entry.second.is_unsent) unsent.insert(entry);
  }
  lock.unlock();
  for (const auto& [name, warning] : unsent) {
    Result<void> sent = Send(name, warning, call);
    const int status = sent ? 0 : StatusOf(sent.error());
    // Such as in a namespace that is being deleted. It must not hold up the others.
    const bool is_rejected =
        status / 100 == 4 && status != kUnauthorized && status != kTooManyRequests;
    if (!sent && !is_rejected) return sent;
    if (is_rejected) Log(LogLevel::kWarning, "recording an Event: {}", sent.error().message);
    const MutexLock again(mutex_);
    const auto kept = warnings_.find(name);
    if (kept != warnings_.end() && kept->second.count == warning.count)
      kept->second.is_unsent = false;
  }
  return {};
}

Result<void> EventRecorder::Send(const std::string& name, const Warning& warning,
                                 const Call& call) {
  const Json latest = {{"count", warning.count}, {"lastTimestamp", Timestamp()}};
  Json event = {{"apiVersion", "v1"},         {"kind", "Event"},
                {"type", "Warning"},          {"reason", warning.reason},
                {"message", warning.message}, {"firstTimestamp", Timestamp()}};
  event.update(latest);
  event["metadata"]["name"] = name;
  event["source"] = {{"component", "csi-shim"}, {"host", node_name_}};
  event["involvedObject"] = {{"apiVersion", "v1"},
                             {"kind", "Pod"},
                             {"namespace", warning.space},
                             {"name", warning.pod_name},
                             {"uid", warning.pod_uid}};
  auto sent = api_.Create(PathOf(kCoreApi, "events", "", warning.space), event, call);
  if (FailedWith(sent, kConflict)) {
    sent = api_.Patch(PathOf(kCoreApi, "events", name, warning.space), latest, call);
  }
  CSI_TRY(std::move(sent));
  return {};
}

}  // namespace csi_shim::kube
