#include "mounter/likely_causes.h"

#include "base/text.h"

namespace csi_shim {
namespace {

// What is amiss with the devices that the attach has named, by their keys: a value may be private.
std::vector<std::string> DeviceTroubles(const MounterParts& parts, const StringMap& context) {
  std::vector<std::string> troubles;
  for (const auto& [key, value] : context) {
    const auto path = AbsolutePath::Parse(value);
    if (!value.starts_with("/dev/") || !path) continue;
    const auto device = parts.host.DeviceAt(*path);
    if (device && !*device) {
      troubles.push_back(
          fmt::format("this node has no block device at the publish context's {}", Quoted(key)));
    }
  }
  return troubles;
}

}  // namespace

Error WithLikelyCause(Job& job, const VolumeRequest& request, const AbsolutePath& directory,
                      const Error& error) {
  constexpr int kPermissionDenied = 7;
  constexpr int kUnauthenticated = 16;
  if (error.code == ErrorCode::kRetry) return error;
  Error explained = error;
  std::vector<std::string> causes = DeviceTroubles(job.parts(), request.publish_context);
  if ((error.grpc_status == kPermissionDenied || error.grpc_status == kUnauthenticated) &&
      request.secrets.Reveal().empty()) {
    causes.emplace_back("the call had no secrets");
  }
  if (job.parts().host.SeesAnother(job.driver().endpoint(), directory)) {
    causes.push_back(fmt::format("the driver does not see our directory {}", directory));
    explained = error.WithHint(
        "give its container the root and the targets' parent at the same paths, with :rshared");
  }
  for (const std::string& cause : causes) explained.message += "; " + cause;
  return explained;
}

}  // namespace csi_shim
