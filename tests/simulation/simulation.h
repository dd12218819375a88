#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "reconcile/scheduler.h"
#include "simulated/promises.h"

namespace csi_shim::test {

// One life of a node, wholly decided by its seed: commands and a scheduler that reconciles targets,
// amid faults and accidents, and then a calm in which the desired state must be reached and a
// teardown must leave nothing.
class Simulation {
 public:
  explicit Simulation(std::uint64_t seed);

  SimMachine& machine() { return machine_; }

  // Throws BrokenPromise.
  void Run(int steps);

  // A line for everything that happened.
  const std::vector<std::string>& story() const { return story_; }

 private:
  using Command = std::function<Result<Outcome>(const Mounter&, const Operation&)>;

  // Each is one process, and checks what its answer claims. False if it failed or crashed.
  bool Execute(const std::string& title, const Command& command);
  bool Mount(const std::string& handle, const AbsolutePath& target, bool is_whole);
  bool Unmount(const AbsolutePath& target, bool is_whole);
  bool Stage(const std::string& handle);
  bool Unstage(const std::string& handle);
  bool Attach(const std::string& handle);
  bool Detach(const std::string& handle);

  void RunAnyCommand();
  void ChangeDesiredState();
  void MarkEveryTarget();
  bool Reconcile(const AbsolutePath& target);
  void RunNextDue();
  void HaveAnAccident();
  void UndoFromTheRecordAlone(const std::string& handle);
  void Reboot();

  // What can befall a process between two of its actions.
  void Meddle();
  Fault ChooseFault(const SimCall& call);

  void CheckEverything();
  void EndTheTrouble();
  void ReconcileEveryTarget();
  void TearDown();

  SimMachine machine_;
  Dice& dice_ = machine_.dice;
  Scheduler scheduler_;
  std::map<AbsolutePath, std::string> desired_;  // The handle that is wanted at a target.
  std::set<AbsolutePath> user_files_;
  std::vector<std::string> story_;
  bool calm_ = false;
  int processes_ = 0;  // Running now.
  int started_ = 0;
  std::optional<Error> last_error_;  // Of the last process, unless it succeeded or crashed.
};

}  // namespace csi_shim::test
