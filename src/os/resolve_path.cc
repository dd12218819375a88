#include "os/resolve_path.h"

#include <unistd.h>

#include <array>
#include <climits>

#include "base/text.h"
#include "os/reachable.h"
#include "os/system_disk.h"

namespace csi_shim {
namespace {

Result<std::string> AgainstWorkingDirectory(std::string_view text) {
  if (text.empty()) return Usage("a path is empty");
  if (text.starts_with('/')) return std::string(text);
  std::array<char, PATH_MAX> directory{};
  if (getcwd(directory.data(), directory.size()) == nullptr) {
    return OsError("finding", "the working directory").As(ErrorCode::kUsage);
  }
  return fmt::format("{}/{}", directory.data(), text);
}

// Uses readlink alone: realpath and stat would wait for a filesystem that hangs.
Result<AbsolutePath> Follow(AbsolutePath resolved, std::string_view rest, const LinkFilter& is_kept,
                            int& links_left) {
  if (rest.starts_with('/')) resolved = AbsolutePath();
  for (const std::string_view name : Split(rest, '/')) {
    if (name.empty() || name == ".") continue;
    if (name == "..") {
      resolved = resolved.Parent();
      continue;
    }
    CSI_TRY(CheckReachable(resolved / name));
    const auto link = SystemDisk().ReadLink(resolved / name);
    if (!link || !*link || (is_kept && is_kept(resolved / name))) {
      resolved = resolved / name;
    } else if (--links_left < 0) {
      return OsError("resolving", (resolved / name).str(), ELOOP).As(ErrorCode::kUsage);
    } else {
      resolved = CSI_TRY(Follow(resolved, **link, is_kept, links_left));
    }
  }
  return resolved;
}

}  // namespace

Result<AbsolutePath> MakeAbsolute(std::string_view text) {
  return AbsolutePath::Parse(CSI_TRY(AgainstWorkingDirectory(text)));
}

Result<AbsolutePath> ResolvePath(std::string_view text, const LinkFilter& is_kept) {
  const std::string absolute = CSI_TRY(AgainstWorkingDirectory(text));
  CSI_TRY(AbsolutePath::Parse(absolute));
  int links_left = 40;
  return Follow(AbsolutePath(), absolute, is_kept, links_left);
}

}  // namespace csi_shim
