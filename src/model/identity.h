// The names of drivers and volumes.
#pragma once

#include <compare>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "csi_shim/volume.h"

namespace csi_shim {

inline constexpr std::string_view kLoopDriverName = "loop.csi-shim";
inline constexpr std::size_t kMaxHandleBytes = 4096;

// A CSI name, or "vendor/name" for a FlexVolume driver.
Result<void> CheckDriverName(std::string_view name);
Result<void> CheckHandle(std::string_view handle);

bool IsFlexDriver(std::string_view name);

// Turns the short form "loop" into the built-in driver's name.
std::string FullDriverName(std::string_view name);

// The name that Kubernetes lists in a Node's volumesInUse.
std::string UniqueName(const VolumeId& volume);
// The reverse, for a CSI volume.
std::optional<VolumeId> ParseUniqueName(std::string_view text);
// "<driver>/<handle>", printable, for messages.
std::string DisplayName(const VolumeId& volume);
// The volume as a command's arguments, for the commands that messages suggest.
std::string AsArguments(const VolumeId& volume);

// The two directory names under which a volume's files are kept. A volume whose record cannot be
// read still has a key, so it can be locked and listed. Neither name can leave its directory.
class VolumeKey {
 public:
  // The one place where a volume's name is checked before it becomes a path.
  static Result<VolumeKey> Of(const VolumeId& volume);
  // From names that a directory listing or a clean path gave.
  static VolumeKey FromDirectories(std::string_view driver, std::string_view volume);

  const std::string& driver_directory() const { return driver_; }
  const std::string& volume_directory() const { return volume_; }
  // The driver that the directory's name stands for.
  std::string DriverName() const;
  // Both names, with a slash between them.
  std::string str() const;

  friend std::strong_ordering operator<=>(const VolumeKey&, const VolumeKey&) = default;

 private:
  VolumeKey() = default;

  std::string driver_;
  std::string volume_;
};

using KeyFilter = std::function<bool(const VolumeKey&)>;

}  // namespace csi_shim
