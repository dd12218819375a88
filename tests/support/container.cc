#include "support/container.h"

namespace csi_shim::test {

Container::Container(const std::string& script, const Words& arguments,
                     const std::string& propagation)
    : process_(Words{"unshare", "--mount", "--propagation", propagation, "sh", "-c",
                     script + " && echo ready && exec sleep infinity", "sh"} +
               arguments) {
  if (!Eventually([&] { return !process_.out().empty() || !process_.IsRunning(); })) {
    throw std::runtime_error("a container did not start: " + process_.err());
  }
}

AbsolutePath Container::Inside(const AbsolutePath& path) const {
  return AbsolutePath() / fmt::format("proc/{}/root{}", pid(), path);
}

Words Container::Entering(const Words& words) const {
  return Words{"nsenter", "--mount", "--target", std::to_string(pid())} + words;
}

}  // namespace csi_shim::test
