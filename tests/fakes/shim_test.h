#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <nlohmann/json_fwd.hpp>

#include "fakes/scripted_driver.h"
#include "model/layout.h"
#include "support/command.h"
#include "support/sandbox.h"

namespace csi_shim::test {

// A node for one test: a sandbox, a root inside it that does not exist yet, a ScriptedDriver whose
// socket is outside the root, and the real csi-shim.
class ShimTest : public testing::Test {
 protected:
  Sandbox& sandbox() { return sandbox_; }
  const AbsolutePath& root() const { return layout_.root(); }
  const Layout& layout() const { return layout_; }

  // In place of any earlier driver. Without this call, the first use starts a default one.
  ScriptedDriver& StartDriver(const DriverSetup& setup);
  ScriptedDriver& driver();

  // The words of csi-shim on this root, for Background. The second adds the driver's --endpoint.
  Words OnRoot(const Words& words) const { return ShimWords(root(), words); }
  Words OnDriver(const Words& words);
  // Both run them to the end.
  ProgramResult Shim(const Words& words) const { return RunToEnd(OnRoot(words)); }
  ProgramResult ShimOnDriver(const Words& words) { return RunToEnd(OnDriver(words)); }

  // Has a shell run the command that a failure's hint ends with, exactly as it was printed.
  static ProgramResult RunAdvice(const ProgramResult& failure);

  // A path under mnt/ in the sandbox.
  AbsolutePath Target(std::string_view name) const { return sandbox_ / "mnt" / name; }
  AbsolutePath StagingOf(const std::string& volume);
  AbsolutePath RecordOf(const std::string& volume) { return RecordBeside(StagingOf(volume)); }

  // One of the files that we keep for the volume, such as "stage".
  AbsolutePath OwnFile(const std::string& volume, std::string_view name) {
    return layout_.VolumeDirectory(Must(VolumeKey::Of({driver().name(), volume}))) / name;
  }

  // What `list --json` says of the volume, or null.
  nlohmann::json Listed(const std::string& volume) const;
  // The handles that `in-use --json` names.
  Words VolumesInUse() const;

  // Every mount and loop device in the sandbox, every volume that the driver has attached, and
  // every file or directory of a volume or a target under the root. Empty after a whole teardown.
  Words Leftovers() const;

 private:
  Sandbox sandbox_;
  Layout layout_{sandbox_ / "root"};
  std::unique_ptr<ScriptedDriver> driver_;
};

}  // namespace csi_shim::test
