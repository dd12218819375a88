#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/text.h"
#include "fuzz/properties.h"
#include "fuzz/targets.h"
#include "fuzz/watch_replay.h"
#include "kube/json.h"

namespace csi_shim::test {
namespace {

// The names in the stream's whole lines that are events of that type.
std::set<std::string> NamesInEvents(std::string_view stream, std::string_view type) {
  std::vector<std::string_view> lines = Split(stream, '\n');
  lines.pop_back();
  std::set<std::string> names;
  for (const std::string_view line : lines) {
    const auto event = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (kube::TextAt(event, "type") == type)
      names.insert(kube::TextAt(event, "object.metadata.name"));
  }
  return names;
}

}  // namespace

void CheckWatchStream(std::string_view input) {
  const WatchOutcome outcome = ReplayWatch(input, input.size());
  Require(ReplayWatch(input, input.size() % 61 + 1) == outcome,
          "it does not matter where the network cuts the stream");

  const std::set<std::string> deleted = NamesInEvents(input, "DELETED");
  std::set<std::string> named;
  for (const std::string& name : outcome.announced) named.insert(name);
  const bool listed_was_announced = !named.emplace(kListedName).second;
  // A pod that leaves the cache loses its volumes.
  for (const std::string& name : named) {
    Require(outcome.objects.contains(name) || deleted.contains(name),
            "an object leaves only when a whole event deletes it");
  }
  Require(listed_was_announced || outcome.objects.contains(std::string(kListedName)),
          "a deletion is announced");
  for (const auto& [name, object] : outcome.objects) {
    Require(named.contains(name), "a new object is announced");
    Require(kube::TextAt(kube::ParseOrNull(object), "metadata.name") == name,
            "an object is kept under its own name");
  }
}

}  // namespace csi_shim::test
