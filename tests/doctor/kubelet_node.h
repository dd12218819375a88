#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/unique_fd.h"
#include "fakes/findings.h"
#include "fakes/shim_test.h"

namespace csi_shim::test {

// A root that is laid out, path for path, as a kubelet does it, with a registered driver. The
// spellings are written out here, so that they check the product's own.
class KubeletNode : public ShimTest {
 protected:
  KubeletNode();

  AbsolutePath CsiPlugin() const { return root() / "plugins/kubernetes.io/csi"; }
  AbsolutePath PodTarget(const std::string& pod, const std::string& pv) const;
  static AbsolutePath Beside(const AbsolutePath& path) { return path.Parent() / "vol_data.json"; }

  // Each writes the record, then mounts. They give the path that is mounted.
  AbsolutePath Stage(const std::string& handle, const std::optional<AbsolutePath>& at = {});
  AbsolutePath Publish(const std::string& pod, const std::string& pv, const std::string& handle,
                       const std::optional<AbsolutePath>& source = {});
  // Both, for the PV "pv-<handle>". Gives the target.
  AbsolutePath Run(const std::string& pod, const std::string& handle);
  AbsolutePath AddSubPath(const std::string& pod, const std::string& pv, const std::string& inner);
  AbsolutePath MapDevice(const std::string& pod, const std::string& pv, const std::string& handle,
                         const AbsolutePath& device);
  // Gives the volume's handle.
  std::string PublishInline(const std::string& pod, const std::string& name);

  std::string RecordText(const std::string& handle, const std::string& pv = "");
  // Such as "/dev/loop3", on a new file. Needs root.
  AbsolutePath NewDisk(const std::string& name, bool with_filesystem);

  // A socket that takes connections for as long as the descriptor lives.
  static UniqueFd Listen(const AbsolutePath& path);
  // A process that has run `script` in a copy of our mount namespace, and then sleeps.
  static std::unique_ptr<Background> InOtherNamespace(const std::string& script,
                                                      const std::string& propagation = "private");

  // Gives the pod a directory of logs, as kubelet does. `name` is "<namespace>/<name>".
  void NamePod(const std::string& pod, const std::string& name);
  // A container of the pod, in whose namespace `script` has run.
  std::unique_ptr<Background> StartContainer(const std::string& pod,
                                             const std::string& script = "true");
  // As kubelet makes it, and with a second mount that gives each later mount a twin.
  void ShareTheRoot();
  static std::string Process(const Background& process) {
    return fmt::format("process {} (", process.pid());
  }

  // csi-shim with this node's pod logs.
  ProgramResult OnNode(const Words& words) const {
    return Shim(Words{"--pod-logs", (root().Parent() / "logs").str()} + words);
  }
  std::vector<Found> Examine(const Words& options = {}) const;
  // Expects that one finding, runs its fix, and gives the finding.
  Found FixOnly(const testing::Matcher<const Found&>& expected, const Words& options = {}) const;
  bool CanaryIsIntact(const std::string& handle);
};

}  // namespace csi_shim::test
