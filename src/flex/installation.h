// Where FlexVolume drivers lie: "vendor/name" is the file <directory>/vendor~name/name.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"

namespace csi_shim::flex {

AbsolutePath KubeletsDirectory();

// One driver's place, whether or not anything is there.
class Installation {
 public:
  // `home` is the driver's own directory.
  explicit Installation(AbsolutePath home) : home_(std::move(home)) {}
  // `name` must have passed CheckDriverName.
  static Installation Of(const AbsolutePath& directory, std::string_view name);

  const AbsolutePath& home() const { return home_; }
  std::string Name() const;
  AbsolutePath Executable() const;

  bool IsPresent() const;
  Error Absence() const;
  // Drivers run as root, so one that others than its owner could change is refused.
  Result<void> CheckMayRun() const;

  // These change when the executable does, or anything in its directory but for dot files.
  std::string ExecutableStamp() const;
  std::string TreeStamp() const;

 private:
  AbsolutePath home_;
};

// One for each entry of `directory` that has no dot in front. A missing directory is empty.
Result<std::vector<Installation>> ListInstallations(const AbsolutePath& directory);

}  // namespace csi_shim::flex
