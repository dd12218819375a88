#pragma once

#include "support/command.h"

namespace csi_shim::test {

// A process in a mount namespace of its own, which it keeps until it is destroyed.
class Container {
 public:
  // `script` is run there by a shell, with `arguments` from $1 on. It may change the working
  // directory and open files. `propagation` is as unshare(1) takes it.
  explicit Container(const std::string& script = "true", const Words& arguments = {},
                     const std::string& propagation = "private");

  // False if the script failed.
  bool IsRunning() { return process_.IsRunning(); }
  pid_t pid() const { return process_.pid(); }
  // How messages begin its name.
  std::string Name() const { return fmt::format("process {} ", pid()); }
  // What it sees at `path`, as a path that works from outside.
  AbsolutePath Inside(const AbsolutePath& path) const;
  // The words that run `words` in its namespace.
  Words Entering(const Words& words) const;

 private:
  Background process_;
};

}  // namespace csi_shim::test
