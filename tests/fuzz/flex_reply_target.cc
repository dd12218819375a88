#include <nlohmann/json.hpp>

#include "base/text.h"
#include "flex/reply.h"
#include "fuzz/properties.h"
#include "fuzz/targets.h"

namespace csi_shim::test {
namespace {

// Whether every value that `object` has for `key`, in any case, is `read`. With none, `read` must
// be the default.
bool Says(const nlohmann::json& object, std::string_view key, const nlohmann::json& read,
          const nlohmann::json& fallback) {
  bool is_given = false;
  for (auto field = object.begin(); field != object.end(); ++field) {
    if (field->is_null() || ToLower(field.key()) != ToLower(key)) continue;
    if (*field != read) return false;
    is_given = true;
  }
  return is_given || read == fallback;
}

}  // namespace

void CheckFlexReply(std::string_view input) {
  const auto reply = flex::ParseReply(input);
  if (!reply) return RequireDiscreet(reply.error());
  const auto object = nlohmann::json::parse(*DecodeTextFile(input), nullptr, false);
  Require(object.is_object(), "a reply is one JSON object");
  Require(!reply->status.empty() && Says(object, "status", reply->status, ""),
          "the status is the driver's");
  Require(Says(object, "message", reply->message, "") &&
              Says(object, "device", reply->device, "") &&
              Says(object, "attached", reply->attached, false),
          "the other fields are the driver's");
  Require(reply->device.find('\0') == std::string::npos, "the device can be a path");
  const auto offered = object.find("capabilities");
  if (offered == object.end() || offered->is_null()) return;
  const flex::Capabilities& read = reply->capabilities;
  Require(Says(*offered, "attach", read.attach, true) &&
              Says(*offered, "fsGroup", read.fs_group, true) &&
              Says(*offered, "requiresFSResize", read.requires_fs_resize, true) &&
              Says(*offered, "supportsMetrics", read.supports_metrics, false),
          "the capabilities are the driver's, or kubelet's defaults");
}

}  // namespace csi_shim::test
