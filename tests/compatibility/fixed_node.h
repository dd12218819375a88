#pragma once

#include <memory>
#include <optional>

#include "fakes/scripted_driver.h"
#include "model/layout.h"
#include "support/command.h"
#include "support/sandbox.h"

namespace csi_shim::test {

// Records hold absolute paths, their hashes, the host's name and the boot id. This node has the
// same ones on every machine, in the test's own namespaces, so a root can be carried between them.
class FixedNode {
 public:
  explicit FixedNode(int boot);
  FixedNode(const FixedNode&) = delete;
  FixedNode& operator=(const FixedNode&) = delete;
  ~FixedNode();

  // A tmpfs that holds the root, the targets and the driver's storage.
  const AbsolutePath& top() const { return top_; }
  const Sandbox& sandbox() const { return sandbox_; }
  const Layout& layout() const { return layout_; }
  AbsolutePath Target(std::string_view name) const { return top_ / "mnt" / name; }
  AbsolutePath FlexDirectory() const { return top_ / "exec"; }
  // Starts at its first use.
  ScriptedDriver& driver();

  ProgramResult Shim(const Words& words) const;
  // Returns once its API answers.
  void StartDaemon();
  void StopDaemon();
  // `mounts` is the list, in YAML.
  ProgramResult Apply(const std::string& owner, std::string_view mounts,
                      const Words& options) const;

 private:
  Sandbox sandbox_;
  AbsolutePath top_ = AbsolutePath() / "var/local";  // It is on every Debian, and unused.
  Layout layout_{top_ / "root"};
  std::unique_ptr<ScriptedDriver> driver_;
  std::optional<Background> daemon_;
};

}  // namespace csi_shim::test
