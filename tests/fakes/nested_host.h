#pragma once

#include <optional>

#include "support/command.h"
#include "support/sandbox.h"

namespace csi_shim::test {

// A place for container runtimes: a control group and namespaces of their own, which end with it.
// Of the machine they can change only the sandbox, whose mounts reach them.
class NestedHost {
 public:
  enum class Network { kOwn, kOurs };

  // Its process 1 runs `setup` in bash, with `arguments` from $1.
  NestedHost(const Sandbox& sandbox, Network network, const std::string& setup,
             const Words& arguments);
  // As a power cut.
  ~NestedHost();

  Words Inside(const Words& words) const;

 private:
  AbsolutePath group_;
  std::optional<Background> init_;
};

}  // namespace csi_shim::test
