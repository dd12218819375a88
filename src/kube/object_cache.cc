#include "kube/object_cache.h"

#include <nlohmann/json.hpp>
#include <random>

#include "base/encoding.h"
#include "base/log.h"

namespace csi_shim::kube {
namespace {

// Keeps a server that ends every watch at once from being asked in a tight loop.
constexpr Duration kPauseBetweenWatches{100};

std::string VersionOf(const Json& object) { return TextAt(object, "metadata.resourceVersion"); }

}  // namespace

ObjectCache::ObjectCache(ApiClient& api, CacheOptions options)
    : api_(api),
      options_(std::move(options)),
      routine_("watching " + options_.collection, kPauseBetweenWatches,
               [this](const Call& call) { return Follow(call); }) {}

bool ObjectCache::HasListed() const {
  const MutexLock lock(mutex_);
  return has_listed_;
}

ObjectCache::Object ObjectCache::Find(const std::string& key) const {
  const MutexLock lock(mutex_);
  const auto found = objects_.find(key);
  return found == objects_.end() ? nullptr : found->second;
}

std::vector<std::string> ObjectCache::Keys() const {
  const MutexLock lock(mutex_);
  std::vector<std::string> keys;
  keys.reserve(objects_.size());
  for (const auto& [key, object] : objects_) keys.push_back(key);
  return keys;
}

std::string ObjectCache::Query(std::string_view parameters) const {
  return fmt::format("{}?fieldSelector={}&{}", options_.collection,
                     PercentEncoded(options_.field_selector), parameters);
}

ObjectCache::Object ObjectCache::Keep(Json object) const {
  // Often the larger half of an object.
  if (At(object, "metadata").is_object()) object["metadata"].erase("managedFields");
  return std::make_shared<const Json>(std::move(object));
}

Result<void> ObjectCache::Follow(const Call& call) {
  if (version_.empty()) CSI_TRY(List(call));
  // At random, so that the nodes of a cluster do not all come back together. After a failure it is
  // brief, since only its end tells that it works again.
  const std::chrono::seconds length(problem().empty() ? 300 + std::random_device()() % 300 : 1);
  const std::string path =
      Query(fmt::format("watch=true&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={}",
                        length.count(), PercentEncoded(version_)));
  Result<void> applied;
  const auto on_event = [&](Json event) {
    applied = Apply(std::move(event));
    return static_cast<bool>(applied);
  };
  const Result<void> watched =
      api_.Watch(path, on_event, {.timeout = length + std::chrono::seconds(30), .stop = call.stop});
  const Result<void>& result = watched ? applied : watched;
  // Our version is older than the server's history, or newer than a restored server knows.
  if (!FailedWith(result, kGone) && !FailedWith(result, kGatewayTimeout)) return result;
  Log(LogLevel::kInfo, "the watch of {} has expired, so listing again", options_.collection);
  version_.clear();
  return {};
}

// With no version, so that the answer is never older than what we have seen.
Result<void> ObjectCache::List(const Call& call) {
  std::map<std::string, Object> listed;
  std::string token;
  std::string version;
  do {
    Json page = CSI_TRY(api_.Get(
        Query(fmt::format("limit={}&continue={}", options_.page_size, PercentEncoded(token))),
        call));
    version = VersionOf(page);
    // Taking some other reply for an empty list would release every volume.
    if (version.empty() || !TextAt(page, "kind").ends_with("List") || !page.contains("items")) {
      return Retry("the answer is not a list");
    }
    for (Json& item : page["items"]) {
      const std::string key = TextAt(item, options_.key_field);
      if (key.empty()) return Retry("an object in the list has no {}", options_.key_field);
      listed[key] = Keep(std::move(item));
    }
    token = TextAt(page, "metadata.continue");
  } while (!token.empty());
  version_ = version;
  Adopt(std::move(listed));
  return {};
}

void ObjectCache::Adopt(std::map<std::string, Object> listed) {
  std::vector<std::string> changed;
  {
    const MutexLock lock(mutex_);
    for (const auto& [key, object] : objects_) {
      if (!listed.contains(key)) changed.push_back(key);
    }
    for (const auto& [key, object] : listed) {
      const auto known = objects_.find(key);
      const bool is_same =
          known != objects_.end() && VersionOf(*known->second) == VersionOf(*object);
      if (!is_same) changed.push_back(key);
    }
    objects_ = std::move(listed);
    has_listed_ = true;
  }
  for (const std::string& key : changed) options_.on_change(key);
  if (options_.on_listed) options_.on_listed();
}

Result<void> ObjectCache::Apply(Json event) {
  const std::string type = TextAt(event, "type");
  if (type == "ERROR") {
    const Json& code = At(event, "object.code");
    return ErrorOfStatus(code.is_number_integer() ? code.get<int>() : 0, At(event, "object"));
  }
  const std::string key = TextAt(At(event, "object"), options_.key_field);
  version_ = VersionOf(At(event, "object"));
  if (type == "BOOKMARK" && !version_.empty()) return {};
  if (version_.empty() || key.empty()) {
    version_.clear();  // We may have missed a change.
    return Retry("the watch sent something that is not an event");
  }
  {
    const MutexLock lock(mutex_);
    if (type == "DELETED") {
      objects_.erase(key);
    } else {
      objects_[key] = Keep(std::move(event["object"]));
    }
  }
  options_.on_change(key);
  return {};
}

}  // namespace csi_shim::kube
