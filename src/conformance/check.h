#pragma once

#include <functional>
#include <string>
#include <vector>

#include "conformance/need.h"
#include "conformance/trial.h"

namespace csi_shim::conformance {

struct Check {
  std::string id;
  Level level = Level::kMust;
  std::string section;
  std::string rule;
  std::vector<Need> needs;
  std::function<Verdict(Trial&)> run;
  // Earlier checks whose fault would make this one fail as well. Its failure counts all the same.
  std::vector<std::string> same_fault_as;
  // Whether it runs again with each other access type and filesystem that the driver accepts.
  bool is_for_each_kind = false;
};

using Checks = std::vector<Check>;

// What it takes for a run to make that call, followed by `more`. The second, with a volume.
std::vector<Need> NeedsOfCall(Rpc rpc, const std::vector<Need>& more = {});
std::vector<Need> NeedsOfStep(Rpc step, const std::vector<Need>& more = {});

// These are in checks/.
Checks IdentityChecks();
Checks LifeCycleChecks();
Checks DataChecks();
Checks EffectChecks();
Checks IdempotencyChecks();
Checks ConflictChecks();
Checks StatsChecks();
Checks ProvisioningChecks();
Checks DescribingChecks();
Checks ExpansionChecks();
Checks SnapshotChecks();
Checks CopyChecks();
Checks ListingChecks();
Checks KubeletChecks();
Checks PathChecks();
Checks ErrorCodeChecks();
Checks TimingChecks();
Checks LoadChecks();
Checks CrashChecks();
Check RandomCrashCheck();
Checks LeakChecks();
Checks CrashLeakChecks();
Checks DataScripts();
Checks RepeatScripts();
Checks ExpansionScripts();
Checks BlockScripts();
Checks CopyScripts();
Checks RestartScripts();
Checks HistoryChecks();
Checks SecretChecks();

// In the order in which they run: a fault is met first by the check that names it best, and what is
// most likely to hang or kill a driver comes late.
Checks AllChecks();

CheckInfo InfoOf(const Check& check);
// Whether one of `names` is the check's id or its group.
bool IsNamed(const Check& check, const std::vector<std::string>& names);
Result<void> CheckNames(const std::vector<std::string>& names);

}  // namespace csi_shim::conformance
