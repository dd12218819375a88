#include "kernel_view/mount_flags.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace csi_shim {

std::vector<std::string> FlagsNotShown(const MountEntry& mount,
                                       const std::vector<std::string>& asked) {
  struct Flag {
    std::string_view shown;
    std::string_view opposite;
  };
  constexpr auto kFlags = std::to_array<Flag>({{"ro", "rw"},
                                               {"noexec", "exec"},
                                               {"nosuid", "suid"},
                                               {"nodev", "dev"},
                                               {"noatime", "atime"},
                                               {"nodiratime", "diratime"},
                                               {"nosymfollow", "symfollow"},
                                               {"sync", "async"},
                                               {"dirsync", "nodirsync"},
                                               {"lazytime", "nolazytime"}});
  const std::string joined = Join(asked, ",");
  const auto wanted = Split(joined, ',');
  const auto options = Split(mount.options, ',');
  std::vector<std::string> missing;
  for (const Flag& flag : kFlags) {
    const auto last = std::find_if(wanted.rbegin(), wanted.rend(), [&](std::string_view word) {
      return word == flag.shown || word == flag.opposite;
    });
    const bool is_shown = std::ranges::count(options, flag.shown) > 0;
    if (last != wanted.rend() && (*last == flag.shown) != is_shown && *last != "rw") {
      missing.emplace_back(*last);
    }
  }
  return missing;
}

}  // namespace csi_shim
