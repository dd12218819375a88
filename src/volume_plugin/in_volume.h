// What the plugin must ask of the kernel about a mounted volume.
#pragma once

#include "kernel_view/holders.h"
#include "mounter/parts.h"

namespace csi_shim::plugin {

// Whoever has the volume at `target`, such as a container.
Result<HolderNames> ContainersOf(const MounterParts& parts, const VolumeId& volume,
                                 const AbsolutePath& target);

// What containers see of a volume that an engine has created.
inline constexpr std::string_view kDataDirectory = "data";

// What the top directory of a volume holds.
struct VolumeTop {
  bool has_marker = false;  // MakeDataDirectory has been here, on any host.
  bool has_data = false;
  bool has_more = false;  // Anything else but lost+found.
};

// Both work from a child process, since the filesystem may hang.
Result<VolumeTop> LookAtTop(const AbsolutePath& target, const Call& call);
struct DirectoryOwner {
  std::optional<uid_t> user;
  std::optional<gid_t> group;
};
// Of that directory alone, and not of what is in it.
Result<void> GiveDirectoryTo(const AbsolutePath& directory, const DirectoryOwner& owner,
                             const Call& call);

// Makes it, and its marker beside it. One that exists is left as it is.
Result<void> MakeDataDirectory(const AbsolutePath& target, mode_t mode, const Call& call);

}  // namespace csi_shim::plugin
