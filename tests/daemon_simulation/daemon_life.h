#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "daemon_simulation/sim_daemon.h"

namespace csi_shim::test {

// One life of a daemon, wholly decided by its seed. Its desired state keeps changing amid failing
// calls, crashes, power cuts, a full disk, damaged records, commands and upgrades of the driver.
// Then comes a calm, in which what was acknowledged must come true and a teardown must leave
// nothing.
class DaemonLife {
 public:
  explicit DaemonLife(std::uint64_t seed);

  // Throws BrokenPromise.
  void Run();

  const std::vector<std::string>& story() const { return story_; }

 private:
  using Desired = std::map<AbsolutePath, std::string>;  // The handle at each target.
  using Command = std::function<Result<Outcome>(const Mounter&, const Operation&)>;

  void CrashOneIn(std::size_t odds);
  // Starts a daemon if there is none. A client whose request got no OK repeats it.
  void Survive(const std::function<void()>& step);
  void Apply(Desired desired);
  Fault OnCall(const SimCall& call);

  void TakeAnyStep();
  void HaveAnAccident();
  void DamageARecord();
  void RunAnyCommand();
  bool RunCommand(const std::string& title, const Command& command);

  void MendDamagedRecords();
  void AwaitConvergence();
  void TearDown();

  SimMachine machine_;
  Dice& dice_ = machine_.dice;
  std::optional<SimDaemon> daemon_;
  Desired acknowledged_;
  std::optional<Desired> unanswered_;
  std::vector<std::string> story_;
  // Half of all lives have no commands and no damage, so that the daemon alone must leave nothing.
  const bool has_visitors_ = dice_.OneIn(2);
  bool calm_ = false;
  bool lost_power_ = false;
  bool command_runs_ = false;
};

}  // namespace csi_shim::test
