#pragma once

#include <string>

#include "support/command.h"
#include "support/sandbox.h"

namespace csi_shim::test {

// What a test's driver does with the commands that the test has no case for.
enum class Otherwise { kUnsupported, kExampleDriver, kDiskDriver };

// A machine with a directory of FlexVolume drivers, all named "test/<name>".
class FlexHost : public testing::Test {
 protected:
  // Atomically installs a shell script that notes each call and then runs `cases`, the inside of a
  // `case $1 in`. There `ok [FIELDS]` replies and exits, and `real "$@"` runs what `otherwise`
  // names. Unless `cases` or `otherwise` covers it, `init` says that the driver does not attach.
  void Install(const std::string& name, const std::string& cases = "",
               Otherwise otherwise = Otherwise::kUnsupported);
  std::string ScriptOf(const std::string& name, const std::string& cases,
                       Otherwise otherwise = Otherwise::kUnsupported) const;
  AbsolutePath HomeOf(const std::string& name) const { return flex_dir / ("test~" + name); }

  // The driver's calls, each as its arguments with spaces between.
  Words Calls(const std::string& name) const;
  // The same without `init`, and only the commands.
  Words Commands(const std::string& name) const;
  std::size_t Count(const std::string& name, const std::string& command) const;

  // For the disk driver. An empty `fs_type` leaves it blank.
  void MakeImage(const std::string& volume, const std::string& fs_type,
                 const std::string& size = "16M") const;

  Words ShimWith(const Words& words) const;
  ProgramResult Shim(const Words& words) const { return RunToEnd(ShimWith(words)); }
  // Of the volume "vol", at `target`.
  Words MountWords(const std::string& name, const Words& more = {}) const;
  ProgramResult Mount(const std::string& name, const Words& more = {}) const {
    return Shim(MountWords(name, more));
  }
  ProgramResult Umount() const { return Shim({"umount", target.str()}); }
  Words InUse() const;
  void ExpectNothingLeft() const;

  Sandbox box;
  const AbsolutePath root = box / "root";
  const AbsolutePath flex_dir = box / "exec";
  const AbsolutePath target = box / "target";
  const Words example_base = {"--context", "base=" + (box / "volumes").str()};
};

}  // namespace csi_shim::test
