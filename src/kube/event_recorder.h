#pragma once

#include <map>
#include <string>

#include "base/mutex.h"
#include "kube/api_client.h"
#include "kube/routine.h"

namespace csi_shim::kube {

// Puts warnings on pods, where kubectl describe shows them. They are sent from a thread of its own,
// and wait while the server is away. One that repeats is counted in the same Event, at most once a
// minute. Thread-safe.
class EventRecorder {
 public:
  EventRecorder(ApiClient& api, std::string node_name);

  void Start() { routine_.Start(); }
  void Stop() { routine_.Stop(); }

  void Warn(const Json& pod, std::string_view reason, std::string_view message);

 private:
  struct Warning {
    std::string space;
    std::string pod_name;
    std::string pod_uid;
    std::string reason;
    std::string message;
    int count = 0;
    TimePoint last_counted;
    bool is_unsent = false;
  };

  Result<void> Flush(const Call& call);
  Result<void> Send(const std::string& name, const Warning& warning, const Call& call);

  ApiClient& api_;
  const std::string node_name_;

  Mutex mutex_;
  std::map<std::string, Warning> warnings_ CSI_GUARDED_BY(mutex_);  // By the Event's name.

  Routine routine_;
};

}  // namespace csi_shim::kube
