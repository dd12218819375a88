#include "mounter/likely_causes.h"

#include "base/text.h"
#include "kernel_view/footprint_holders.h"
#include "model/grpc_status.h"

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

// Who has the exclusive open of a device that the attach or the driver's error has named.
std::optional<std::string> ExclusiveOpener(const MounterParts& parts, const StringMap& context,
                                           const Error& error) {
  std::string text = error.message;
  for (const auto& entry : context) text += " " + entry.second;
  for (std::size_t start = text.find("/dev/"); start != std::string::npos;
       start = text.find("/dev/", start + 1)) {
    const auto path =
        AbsolutePath::Parse(text.substr(start, text.find_first_of(" \t\n\"',;)\\", start) - start));
    const auto device = path ? parts.host.DeviceAt(*path) : path.error();
    const auto is_exclusive =
        device && *device ? parts.host.IsOpenExclusively((*device)->device) : false;
    if (!is_exclusive || !*is_exclusive) continue;
    const HolderSearch search = {
        .footprint = {.part = *path, .is_raw = true, .device = (*device)->device},
        .role_of = [](const MountEntry&) { return MountRole::kStrangers; },
        .drivers_namespace = [] { return NamespaceId(); }};
    const auto scan = parts.ScanNode();
    const auto report = scan ? FindHoldersOf(parts.host, **scan, search) : scan.error();
    return "its device is open exclusively: " +
           ListHolders(report ? NamesOf(report->holders) : HolderNames());
  }
  return std::nullopt;
}

}  // namespace

Error WithLikelyCause(Job& job, const VolumeRequest& request, const AbsolutePath& directory,
                      const Error& error) {
  if (error.code == ErrorCode::kRetry && error.grpc_status != kAborted) return error;
  Error explained = error;
  std::vector<std::string> causes = DeviceTroubles(job.parts(), request.publish_context);
  // Once it is mounted, its device is rightly in use.
  if (job.state().Footprints(job.parts().root.boot_id()).empty()) {
    if (auto opener = ExclusiveOpener(job.parts(), request.publish_context, error))
      causes.push_back(*std::move(opener));
  }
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
