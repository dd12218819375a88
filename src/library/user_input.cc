#include "library/user_input.h"

#include <unistd.h>

#include "base/text.h"
#include "model/options.h"
#include "os/resolve_path.h"

namespace csi_shim {

Result<AbsolutePath> SocketOfEndpoint(std::string_view endpoint) {
  std::string_view path = endpoint;
  for (const std::string_view scheme : {"unix://", "unix:"}) {
    if (ToLower(path).starts_with(scheme)) path.remove_prefix(scheme.size());
  }
  if (path.empty() || path.find("://") != std::string_view::npos || !IsUtf8(path)) {
    return Usage("{} is not a unix socket's address", Quoted(endpoint))
        .WithHint("write unix:///path/to/csi.sock, or just the path");
  }
  return MakeAbsolute(path);
}

Result<Endpoints> Normalize(Endpoints endpoints) {
  for (std::string* endpoint : {&endpoints.node, &endpoints.controller}) {
    if (endpoint->empty()) continue;
    const AbsolutePath socket = CSI_TRY(SocketOfEndpoint(*endpoint));
    *endpoint = "unix://" + socket.str();
  }
  return endpoints;
}

Result<std::string> NormalizeSecretsPath(const std::string& path) {
  // Its symlinks stay, since Kubernetes rotates secrets by changing one.
  const auto absolute = MakeAbsolute(path);
  const bool looks_like_secrets = path.find_first_of("={") != std::string::npos;
  if (looks_like_secrets && (!absolute || access(absolute->c_str(), F_OK) != 0)) {
    return Usage("secrets are given as the path of a file or a directory, and there is none");
  }
  return CSI_TRY(absolute).str();
}

Result<VolumeOptions> Normalize(VolumeOptions options) {
  for (const VolumeOption& option : kVolumeOptions) {
    if (!option.IsPath()) continue;
    auto& path = options.*std::get<VolumeOption::Member<std::string>>(option.member);
    if (path) path = CSI_TRY(NormalizeSecretsPath(*path));
  }
  if (options.fs_type == "") options.fs_type.reset();
  CSI_TRY(CheckOptions(options));
  return options;
}

Result<TargetOptions> Normalize(TargetOptions options) {
  auto& path = options.publish_secrets_path;
  if (path) path = CSI_TRY(NormalizeSecretsPath(*path));
  CSI_TRY(CheckOptions(options));
  return options;
}

Result<DesiredMount> Normalize(DesiredMount mount) {
  mount.request.options = CSI_TRY(Normalize(mount.request.options));
  mount.request.target_options = CSI_TRY(Normalize(mount.request.target_options));
  mount.endpoints = CSI_TRY(Normalize(mount.endpoints));
  return mount;
}

Result<void> CheckIsOneLine(const DocumentNode& value) {
  if (!value.is_folded || value.text.find_first_of(" \n") == std::string::npos) return {};
  return Usage("{} takes in more than one line", value.key)
      .WithHint("write it on the key's line, and check the next line's indentation");
}

Result<void> CheckNeedsNoShell(std::string_view path) {
  if (!path.starts_with('~') && !path.starts_with('$')) return {};
  return Usage("only a shell expands the {} that starts this path", path.front())
      .WithHint("write it out in full");
}

Result<AbsolutePath> FlexDirectoryOf(std::string_view text) {
  const auto path = MakeAbsolute(text);
  if (!path) return path.error().While("the FlexVolume directory");
  if (!IsUtf8(path->str())) return Usage("the FlexVolume directory {} is not UTF-8", Quoted(text));
  return *path;
}

}  // namespace csi_shim
