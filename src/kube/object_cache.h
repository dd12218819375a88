#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "kube/api_client.h"
#include "kube/routine.h"

namespace csi_shim::kube {

struct CacheOptions {
  std::string collection;  // Its path.
  std::string field_selector;
  std::string key_field = "metadata.name";
  // Both run on the cache's thread, with no lock held, once the cache shows the change.
  std::function<void(const std::string& key)> on_change;
  std::function<void()> on_listed;  // May be empty.
  int page_size = 500;
};

// Mirrors a collection by list and watch. It announces keys, never objects, so whoever acts on a
// key reads the present state and no late copy can bring back what was deleted. While the server is
// away it keeps what it has, and a list counts only once it is whole. Thread-safe.
class ObjectCache {
 public:
  using Object = std::shared_ptr<const Json>;

  ObjectCache(ApiClient& api, CacheOptions options);

  void Start() { routine_.Start(); }
  void Stop() { routine_.Stop(); }
  std::string problem() const { return routine_.problem(); }

  // Until it has, that an object is absent says nothing.
  bool HasListed() const;
  // Null if there is none.
  Object Find(const std::string& key) const;
  std::vector<std::string> Keys() const;

 private:
  std::string Query(std::string_view parameters) const;
  Object Keep(Json object) const;

  Result<void> Follow(const Call& call);
  Result<void> List(const Call& call);
  void Adopt(std::map<std::string, Object> listed);
  Result<void> Apply(Json event);

  ApiClient& api_;
  const CacheOptions options_;
  std::string version_;  // Where to resume, or empty to list. The routine's own.

  mutable Mutex mutex_;
  std::map<std::string, Object> objects_ CSI_GUARDED_BY(mutex_);
  bool has_listed_ CSI_GUARDED_BY(mutex_) = false;

  Routine routine_;
};

}  // namespace csi_shim::kube
