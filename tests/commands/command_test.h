#pragma once

#include <nlohmann/json.hpp>

#include "fakes/shim_test.h"

namespace csi_shim::test {

using Json = nlohmann::json;
using enum Rpc;

// Short ways to say the commands that most tests need.
class CommandTest : public ShimTest {
 protected:
  ProgramResult Stage(const std::string& volume, const Words& more = {}) {
    return ShimOnDriver(Words{"stage", volume} + more);
  }
  ProgramResult Unstage(const std::string& volume, const Words& more = {}) {
    return Shim(Words{"unstage", volume} + more);
  }
  Words MountWords(const std::string& volume, std::string_view target, const Words& more = {}) {
    return OnDriver(Words{"mount", volume, Target(target).str()} + more);
  }
  ProgramResult Mount(const std::string& volume, std::string_view target, const Words& more = {}) {
    return RunToEnd(MountWords(volume, target, more));
  }
  ProgramResult Umount(std::string_view target, const Words& more = {}) {
    return Shim(Words{"umount", Target(target).str()} + more);
  }

  // The handle of the volume that can be seen at `path`, or "" if none can.
  static std::string VolumeAt(const AbsolutePath& path) {
    return Exists(path / kCanary) ? ReadText(path / kCanary) : "";
  }

  // The last line of a record.
  static Json BodyOf(const AbsolutePath& file) {
    const std::string text = ReadText(file);
    return Json::parse(text.substr(text.rfind('\n', text.size() - 2)));
  }

  // The methods that changed something since this was last asked.
  std::vector<Rpc> NewChanges() {
    std::vector<Rpc> changes = driver().Changes();
    driver().ClearJournal();
    return changes;
  }
};

}  // namespace csi_shim::test
