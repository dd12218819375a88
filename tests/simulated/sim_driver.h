#pragma once

#include <array>
#include <functional>
#include <map>
#include <set>
#include <string>

#include "model/driver.h"
#include "planner/step.h"
#include "simulated/sim_disk.h"
#include "simulated/sim_kernel.h"

namespace csi_shim::test {

enum class Fault {
  kNone,
  kRefusal,       // It is turned down.
  kFails,         // INTERNAL, and no effect.
  kActsAndFails,  // INTERNAL after the effect.
  kLostRequest,
  kLostReply,
  kLateCompletion,  // No reply. Other calls are ABORTED until FinishLateCalls.
  kFalseOk,         // OK, and no effect.
};

inline constexpr std::array kEveryFault = {
    Fault::kRefusal,   Fault::kFails,          Fault::kActsAndFails, Fault::kLostRequest,
    Fault::kLostReply, Fault::kLateCompletion, Fault::kFalseOk};

struct SimCall {
  Step step;
  std::string handle;
  AbsolutePath path;  // The staging path or the target.
};

// What the driver knows to be true of a volume.
inline constexpr dev_t kHostDisk = 1;

struct SimVolume {
  dev_t device = 0;
  bool attached = false;
  bool staged = false;  // Until an unstage. A reboot does not clear it.
  // That looks like a driver that mounts nothing there, until a publish binds the host's disk.
  bool has_feigned_a_stage = false;
  std::set<AbsolutePath> targets;  // Likewise, until an unpublish.
  std::optional<Step> late_step;
  std::function<void()> late_effect;
};

// The one driver of a simulated machine, and the source that finds it. It takes any handle.
class SimDriver final : public Driver, public Attacher, public DriverSource {
 public:
  static constexpr std::string_view kName = "sim.example";
  static constexpr std::string_view kNodeId = "node-1";

  SimDriver(SimDisk& disk, SimKernel& kernel) : disk_(disk), kernel_(kernel) {}

  bool attaches = true;
  bool stages = true;
  bool reachable = true;
  // Sees each call as it arrives, and chooses its fault. Both may throw to crash the caller.
  std::function<Fault(const SimCall&)> on_call = [](const SimCall&) { return Fault::kNone; };
  std::function<void()> before_reply = [] {};

  SimVolume& volume(const std::string& handle);
  const std::map<std::string, SimVolume>& volumes() const { return volumes_; }
  const std::vector<SimCall>& journal() const { return journal_; }

  // A line for a simulation's story.
  static std::string Describe(const SimCall& call, Fault fault);

  void FinishLateCalls();
  // Restarts it with other capabilities.
  void Upgrade(bool now_attaches, bool now_stages);
  // Late calls on the node die with it. Those of the controller go on.
  void Reboot();

  std::string endpoint() const override { return "unix:///run/sim.sock"; }
  DriverTraits traits() const override { return {.stages = stages}; }
  Result<void> Stage(const VolumeRequest& request, const AbsolutePath& staging,
                     const Call& call) override;
  Result<void> Unstage(const VolumeId& id, const AbsolutePath& staging, const Call& call) override;
  Result<void> Publish(const VolumeRequest& request, const VolumePaths& target,
                       const Call& call) override;
  Result<void> Unpublish(const VolumeId& id, const AbsolutePath& target, const Call& call) override;
  Result<VolumeStats> Stats(const VolumeId& id, const VolumePaths& where,
                            const Call& call) override;
  Result<void> ExpandFilesystem(const VolumeRequest& request, const VolumePaths& where,
                                std::int64_t bytes, const Call& call) override;

  Result<NodeInfo> ThisNode(const Call& call) override;
  Result<StringMap> Attach(const VolumeRequest& request, const std::string& node_id,
                           const Call& call) override;
  Result<void> Detach(const VolumeId& id, const std::string& node_id, const Secrets& secrets,
                      const Call& call) override;
  Result<std::map<std::string, bool>> AreAttached(const std::vector<VolumeRequest>& requests,
                                                  const std::string& node_id,
                                                  const Call& call) override;

  Result<std::shared_ptr<Driver>> FindDriver(const DriverQuery& query, const Call& call) override;
  Result<std::shared_ptr<Attacher>> FindAttacher(const DriverQuery& query,
                                                 const Call& call) override;
  Result<std::shared_ptr<Provisioner>> FindProvisioner(const DriverQuery& query,
                                                       const Call& call) override;

 private:
  Result<std::shared_ptr<SimDriver>> Reach(const DriverQuery& query);
  Result<void> Answer(const SimCall& call, const std::function<void(SimVolume&)>& effect);

  SimDisk& disk_;
  SimKernel& kernel_;
  std::map<std::string, SimVolume> volumes_;
  std::vector<SimCall> journal_;
};

}  // namespace csi_shim::test
