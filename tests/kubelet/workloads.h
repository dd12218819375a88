#pragma once

#include <nlohmann/json.hpp>

#include "kubelet/real_kubelet.h"

namespace csi_shim::test {

// A node whose pods have controllers, and write to their volumes. A workload, its claim, its PV and
// the handle share one name. Each pod appends its uid to the file "log" of its volume.
class Workloads : public RealKubelet {
 protected:
  enum class Storage { kDirectory, kFuse, kExt4 };

  void SetUp() override;
  void TearDown() override;

  // Each kind of owner in a release check, and otherwise `in_ci`.
  static Words Owners(const Words& in_ci);

  void AddVolume(const std::string& name, Storage storage = Storage::kDirectory);
  // `mount` is more members of its volumeMount. Waits until a pod writes, and gives that pod.
  Json Start(const std::string& kind, const std::string& name, const std::string& mount = "");
  void Create(const std::string& kind, const std::string& name, const std::string& mount = "");
  std::vector<Json> PodsOf(const std::string& name);
  // Waits for a pod other than `earlier` to write to the volume, whose log must begin as it did
  // when a pod was last seen writing. Gives that pod.
  Json AwaitWriter(const std::string& name, const Json& earlier = {});

  ProgramResult Plugin(const std::string& words) { return Shell("kubectl csi-shim " + words); }
  static std::string Named(const Json& pod) { return "pod/" + kube::TextAt(pod, "metadata.name"); }
  // Waits until `why` finds a fault, and gives that finding.
  Json AwaitCause(const Json& pod);
  // Expects that kind of cause, and runs its fix as printed.
  void Cure(const Json& pod, const std::string& kind);
  // Neither a helper pod, nor a hold, nor a suspended Job.
  void ExpectNothingLeft();

 private:
  std::optional<Background> scheduler_;
  std::map<std::string, std::string> logs_;
};

}  // namespace csi_shim::test
