#include "conformance/check.h"

#include <algorithm>

#include "base/text.h"

namespace csi_shim::conformance {

std::vector<Need> NeedsOfCall(Rpc rpc, const std::vector<Need>& more) {
  std::vector<Need> all = more;
  const std::string_view capability = InfoOf(rpc).capability;
  // The run's options have a say in these two.
  if (capability == needs::kOwnVolume.name) {
    all.insert(all.begin(), needs::kOwnVolume);
  } else if (!capability.empty()) {
    all.insert(all.begin(),
               capability == needs::kAttach.name ? needs::kAttach : needs::Capability(capability));
  }
  return all;
}

std::vector<Need> NeedsOfStep(Rpc step, const std::vector<Need>& more) {
  std::vector<Need> all = NeedsOfCall(step, more);
  if (step != Rpc::kCreate && step != Rpc::kDelete) all.insert(all.begin(), needs::kVolume);
  return all;
}

Checks AllChecks() {
  Checks all;
  for (const auto group :
       {IdentityChecks,   LifeCycleChecks,   DataScripts,      DataChecks,     EffectChecks,
        RepeatScripts,    IdempotencyChecks, ConflictChecks,   StatsChecks,    ProvisioningChecks,
        DescribingChecks, ExpansionChecks,   ExpansionScripts, BlockScripts,   SnapshotChecks,
        CopyScripts,      CopyChecks,        ListingChecks,    KubeletChecks,  PathChecks,
        ErrorCodeChecks,  TimingChecks,      LoadChecks,       RestartScripts, HistoryChecks,
        SecretChecks,     LeakChecks,        CrashChecks,      CrashLeakChecks}) {
    std::ranges::move(group(), std::back_inserter(all));
  }
  return all;
}

CheckInfo InfoOf(const Check& check) {
  CheckInfo info{check.id, check.level, check.section, check.rule};
  for (const Need& need : check.needs) info.needs.emplace_back(need.name);
  return info;
}

bool IsNamed(const Check& check, const std::vector<std::string>& names) {
  return std::ranges::any_of(names, [&](const std::string& name) {
    return check.id == name || check.id.starts_with(name + ".");
  });
}

Result<void> CheckNames(const std::vector<std::string>& names) {
  const Checks all = AllChecks();
  for (const std::string& name : names) {
    if (std::ranges::any_of(all, [&](const Check& one) { return IsNamed(one, {name}); })) continue;
    std::vector<std::string_view> ids;
    for (const Check& check : all) ids.push_back(check.id);
    const auto nearest = Nearest(name, ids);
    return Usage("there is no check {}", Quoted(name))
        .WithHint(nearest ? fmt::format("did you mean {}?", *nearest) : "--list shows them all");
  }
  return {};
}

Result<std::vector<CheckInfo>> ListChecks(const std::vector<std::string>& only) {
  CSI_TRY(CheckNames(only));
  std::vector<CheckInfo> listed;
  for (const Check& check : AllChecks()) {
    if (only.empty() || IsNamed(check, only)) listed.push_back(InfoOf(check));
  }
  return listed;
}

}  // namespace csi_shim::conformance
