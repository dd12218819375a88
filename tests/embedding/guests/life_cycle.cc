// life_cycle ROOT DRIVER SOCKET VOLUME TARGET
// Takes a volume through each step of the library.
#include <csi_shim/node.h>

#include <fstream>
#include <iostream>

namespace {

using namespace csi_shim;  // NOLINT(google-build-using-namespace)

class AttachLayer final : public InUseListener {
 public:
  Result<void> OnInUse(const VolumeId& volume) override {
    std::cout << "in use: " << volume.handle << '\n';
    return {};
  }
  void OnFree(const VolumeId& volume) override { std::cout << "free: " << volume.handle << '\n'; }
};

template <typename T>
Result<T> Checked(Result<T> result) {
  if (!result) std::cout << result.error().While("failed").message << result.error().hint << '\n';
  return result;
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) {
  const std::vector<std::string> words(argv, argv + argc);
  const VolumeId volume = {words.at(2), words.at(4)};
  const std::string& target = words.at(5);
  const auto secrets = [](const VolumeId&, SecretsUse) -> Result<StringMap> { return StringMap(); };
  const auto node = Node::Open({words[1],
                                {{volume.driver, {words[3], ""}}},
                                "",
                                std::make_shared<AttachLayer>(),
                                secrets,
                                false});
  const VolumeOptions options = {false, "ext4", {}, AccessMode::kReadWriteOnce, {}, {}, {},
                                 true,  {},     {}};
  const Call call = {std::chrono::seconds(60), {}, {}, [](std::string_view) {}};

  if (!Checked(node->Attach(volume, options, call))) return 1;
  if (!Checked(node->MountDevice(volume, options, call))) return 1;
  if (!Checked(node->Mount(volume, target, options, {false, true, {}}, call))) return 1;
  std::ofstream(target + "/greeting") << "hello\n";
  const auto [in_use, unidentified] = *node->VolumesInUse();
  std::cout << in_use.size() << " known, " << unidentified.size() << " not\n";
  if (!Checked(node->Unmount(target, call))) return 1;
  if (!Checked(node->UnmountDevice(*node->StagingPath(volume), call))) return 1;
  return Checked(node->Detach(volume, call)) ? 0 : 1;
}
