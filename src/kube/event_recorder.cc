#include "kube/event_recorder.h"

#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "base/log.h"
#include "base/text.h"
#include "kube/wire.h"
#include "os/system_clock.h"

namespace csi_shim::kube {
namespace {

constexpr Duration kQuietTime = std::chrono::minutes(1);
constexpr Duration kMemory = std::chrono::hours(1);  // As long as a server keeps an Event.
constexpr std::size_t kMostEvents = 4096;

}  // namespace

EventRecorder::EventRecorder(ApiClient& api, std::string node_name)
    : api_(api),
      node_name_(std::move(node_name)),
      routine_("recording Events", kMemory, [this](const Call& call) { return Flush(call); }) {}

void EventRecorder::Record(const Json& object, std::string_view type, std::string_view reason,
                           std::string_view message) {
  // The items of a list have no kind.
  Event fresh = {object.contains("kind") ? TextAt(object, "kind") : "Pod",
                 TextAt(object, "metadata.namespace"),
                 TextAt(object, "metadata.name"),
                 TextAt(object, "metadata.uid"),
                 std::string(type),
                 std::string(reason),
                 std::string(message)};
  // The same event has the same name, after a restart too.
  const std::string name =
      "csi-shim." + Sha256Hex(fmt::format("{} {} {}", fresh.uid, reason, message)).substr(0, 32);
  const TimePoint now = std::chrono::steady_clock::now();
  const MutexLock lock(mutex_);
  if (events_.size() >= kMostEvents && !events_.contains(name)) {
    events_.erase(std::ranges::min_element(
        events_, {}, [](const auto& entry) { return entry.second.last_counted; }));
  }
  Event& event = events_.try_emplace(name, std::move(fresh)).first->second;
  if (event.count > 0 && now - event.last_counted < kQuietTime) return;
  if (event.count == 0) {
    Log(type == "Normal" ? LogLevel::kInfo : LogLevel::kWarning, "{} {}/{}: {}",
        ToLower(event.kind), event.space, event.name, message);
  }
  ++event.count;
  event.last_counted = now;
  event.is_unsent = has_news_ = true;
  routine_.Trigger();
}

Result<void> EventRecorder::Flush(const Call& call) {
  // A burst of mounts needs the server more than its Events do.
  constexpr Duration kLull{100};
  for (int lulls = 0; lulls < 10 && has_news_.exchange(false); ++lulls)
    SystemClock().Sleep(kLull, call.stop);
  MutexLock lock(mutex_);
  const TimePoint now = std::chrono::steady_clock::now();
  std::erase_if(events_, [&](const auto& old) { return now - old.second.last_counted > kMemory; });
  std::map<std::string, Event> unsent;
  for (const auto& entry : events_) {
    if (entry.second.is_unsent) unsent.insert(entry);
  }
  lock.unlock();
  for (const auto& [name, event] : unsent) {
    Result<void> sent = Send(name, event, call);
    const int status = sent ? 0 : StatusOf(sent.error());
    // Such as in a namespace that is being deleted. It must not hold up the others.
    const bool is_rejected =
        status / 100 == 4 && status != kUnauthorized && status != kTooManyRequests;
    if (!sent && !is_rejected) return sent;
    if (is_rejected) Log(LogLevel::kWarning, "recording an Event: {}", sent.error().message);
    const MutexLock again(mutex_);
    const auto kept = events_.find(name);
    if (kept != events_.end() && kept->second.count == event.count) kept->second.is_unsent = false;
  }
  return {};
}

Result<void> EventRecorder::Send(const std::string& name, const Event& event, const Call& call) {
  const Json latest = {{"count", event.count}, {"lastTimestamp", Timestamp()}};
  Json body = {{"apiVersion", "v1"},       {"kind", "Event"},
               {"type", event.type},       {"reason", event.reason},
               {"message", event.message}, {"firstTimestamp", Timestamp()}};
  body.update(latest);
  body["metadata"]["name"] = name;
  body["source"] = {{"component", "csi-shim"}, {"host", node_name_}};
  body["involvedObject"] = {{"apiVersion", "v1"},
                            {"kind", event.kind},
                            {"namespace", event.space},
                            {"name", event.name},
                            {"uid", event.uid}};
  auto sent = api_.Create(PathOf(kCoreApi, "events", "", event.space), body, call);
  if (FailedWith(sent, kConflict)) {
    sent = api_.Patch(PathOf(kCoreApi, "events", name, event.space), latest, call);
  }
  CSI_TRY(std::move(sent));
  return {};
}

}  // namespace csi_shim::kube
