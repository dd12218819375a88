#include "flex/options.h"

#include <algorithm>
#include <array>

#include "base/encoding.h"
#include "base/text.h"

namespace csi_shim::flex {
namespace {

// What a kubelet knows of the pod, and we only if we are told.
constexpr std::array kPodDetails = {"pod.name", "pod.namespace", "pod.uid", "serviceAccount.name"};

// Go's JSON decoder ignores the case of keys, so this must too.
bool IsReservedKey(std::string_view key) {
  const std::string domain = "." + ToLower(key.substr(0, key.find('/')));
  return domain.ends_with(".kubernetes.io") || domain.ends_with(".k8s.io");
}

StringMap CommonOptions(const VolumeRequest& request) {
  StringMap options = request.context;
  std::erase_if(options, [](const auto& option) { return IsReservedKey(option.first); });
  options["kubernetes.io/fsType"] = request.fs_type;
  options["kubernetes.io/readwrite"] = IsReadOnly(request) ? "ro" : "rw";
  options["kubernetes.io/pvOrVolumeName"] = request.volume.handle;
  return options;
}

// Byte for byte as kubelet writes it, because shell drivers pick it apart with sed.
std::string AsJson(const StringMap& options) {
  std::vector<std::string> fields;
  for (const auto& [key, value] : options) {
    fields.push_back(fmt::format(R"("{}":"{}")", JsonEscaped(key), JsonEscaped(value)));
  }
  return "{" + Join(fields, ",") + "}";
}

}  // namespace

Result<void> CheckSupported(const VolumeId& volume, const VolumeOptions& options) {
  if (volume.handle.find('\0') != std::string::npos) {
    return Usage("a FlexVolume driver cannot be given a volume with a NUL in its name");
  }
  if (options.block == true) return Usage("FlexVolume has no raw block volumes");
  if (options.mount_flags && !options.mount_flags->empty()) {
    return Usage("FlexVolume has no mount flags")
        .WithHint("if the driver has an option for them, give that in the context",
                  {.option = "context"});
  }
  for (const auto& [key, value] : options.context.value_or(StringMap())) {
    const auto is_this = [&name = key](const std::string& detail) {
      return name == "kubernetes.io/" + detail;
    };
    if (!IsReservedKey(key) || std::ranges::any_of(kPodDetails, is_this)) continue;
    return Usage(
               "the context key {} is reserved, as are all under kubernetes.io and k8s.io but a "
               "pod's details",
               Quoted(key))
        .WithHint("they come from the filesystem type, read-only, the group and the secrets");
  }
  return {};
}

bool IsReadOnly(const VolumeRequest& request) {
  return request.read_only || request.access_mode == AccessMode::kSingleNodeReaderOnly ||
         request.access_mode == AccessMode::kMultiNodeReaderOnly;
}

std::string OptionsJson(const VolumeRequest& request) { return AsJson(CommonOptions(request)); }

std::string MountOptionsJson(const VolumeRequest& request) {
  StringMap options = CommonOptions(request);
  for (const std::string detail : kPodDetails) {
    std::string& value = options["kubernetes.io/" + detail];
    for (const char* prefix : {"kubernetes.io/", "csi.storage.k8s.io/"}) {
      if (request.context.contains(prefix + detail)) value = request.context.at(prefix + detail);
    }
  }
  if (request.mount_group) {
    options["kubernetes.io/mounterArgs.FsGroup"] = std::to_string(*request.mount_group);
  }
  for (const auto& [key, value] : request.secrets.Reveal()) {
    options["kubernetes.io/secret/" + key] = Base64(value);
  }
  return AsJson(options);
}

}  // namespace csi_shim::flex
