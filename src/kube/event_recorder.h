#pragma once

#include <atomic>
#include <map>
#include <string>

#include "base/mutex.h"
#include "kube/api_client.h"
#include "kube/routine.h"

namespace csi_shim::kube {

// Puts Events on pods and claims, where kubectl describe shows them. They are sent from a thread of
// its own, and wait while the server is away. One that repeats is counted in the same Event, at
// most once a minute. Thread-safe.
class EventRecorder {
 public:
  EventRecorder(ApiClient& api, std::string node_name);

  void Start() { routine_.Start(); }
  void Stop() { routine_.Stop(); }

  // `object` is a pod, unless it has another kind in it.
  void Warn(const Json& object, std::string_view reason, std::string_view message) {
    Record(object, "Warning", reason, message);
  }
  void Tell(const Json& object, std::string_view reason, std::string_view message) {
    Record(object, "Normal", reason, message);
  }

 private:
  struct Event {
    std::string kind;
    std::string space;
    std::string name;
    std::string uid;
    std::string type;
    std::string reason;
    std::string message;
    int count = 0;
    TimePoint last_counted;
    bool is_unsent = false;
  };

  void Record(const Json& object, std::string_view type, std::string_view reason,
              std::string_view message);
  Result<void> Flush(const Call& call);
  Result<void> Send(const std::string& name, const Event& event, const Call& call);

  ApiClient& api_;
  const std::string node_name_;

  std::atomic<bool> has_news_ = false;
  Mutex mutex_;
  std::map<std::string, Event> events_ CSI_GUARDED_BY(mutex_);  // By the Event's name.

  Routine routine_;
};

}  // namespace csi_shim::kube
