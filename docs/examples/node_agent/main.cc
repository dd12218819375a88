// node_agent ROOT DRIVER SOCKET VOLUME TARGET
// Mounts a volume for a workload, lets the workload write, and gives the volume back.
#include <csi_shim/node.h>

#include <fstream>
#include <iostream>
#include <vector>

namespace {

// Where an agent would tell its control plane that a disk must stay on this machine.
class AttachLayer final : public csi_shim::InUseListener {
 public:
  csi_shim::Result<void> OnInUse(const csi_shim::VolumeId& volume) override {
    std::cout << "in use: " << volume.handle << '\n';
    return {};
  }
  void OnFree(const csi_shim::VolumeId& volume) override {
    std::cout << "free: " << volume.handle << '\n';
  }
};

int Fail(const csi_shim::Error& error) {
  std::cerr << error.message << '\n' << error.hint << '\n';
  return static_cast<int>(error.code);
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) {
  const std::vector<std::string> words(argv, argv + argc);
  if (words.size() != 6) return Fail({csi_shim::ErrorCode::kUsage, "give five arguments"});
  const csi_shim::VolumeId volume = {.driver = words[2], .handle = words[4]};
  const std::string& target = words[5];

  const auto node = csi_shim::Node::Open({.root = words[1],
                                          .drivers = {{volume.driver, {.node = words[3]}}},
                                          .listener = std::make_shared<AttachLayer>()});
  if (!node) return Fail(node.error());

  // After kRetry the driver may have acted. Repeating Mount or calling Unmount finishes from there.
  const csi_shim::Call call = {.timeout = std::chrono::seconds(30)};
  if (const auto mounted = node->Mount(volume, target, {}, {}, call); !mounted) {
    return Fail(mounted.error());
  }
  std::ofstream(target + "/greeting") << "hello\n";
  if (const auto released = node->Unmount(target, call); !released) return Fail(released.error());
}
