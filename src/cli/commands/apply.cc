// apply, and withdraw, which applies no mounts at all.
#include <unistd.h>

#include <set>

#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/documents.h"
#include "cli/invocation.h"
#include "cli/json.h"
#include "cli/options.h"
#include "daemon/api_client.h"
#include "library/mounts_file.h"
#include "os/descriptor_io.h"
#include "os/resolve_path.h"
#include "reconcile/desired_rules.h"

namespace csi_shim::cli {
namespace {

constexpr Option kMountsFile = {
    "FILE", "", "YAML or JSON with a list of mounts; - is standard input", kRequired};
constexpr Option kOwner = {"--owner", "NAME", "Whose set of mounts this is [default]"};
constexpr Option kPrune = {"--prune", "", "Allow it to take mounts away"};
constexpr Option kWait = {"--wait", "", "Wait, up to the timeout, until all of it is done"};
constexpr Option kThisBootOnly = {"--this-boot-only", "", "Let a reboot withdraw all of them"};
constexpr Option kPreviewChanges = {kDryRun.name, "", "Print what would change"};
constexpr Option kWithdrawnOwner = {"OWNER", "", "Whose mounts to give back"};
constexpr Option kEveryOwner = {"--all", "", "Those of every owner, as before uninstalling"};

Result<std::vector<DesiredMount>> ReadMountsFile(const std::string& name) {
  const std::string bytes = CSI_TRY(name == "-" ? ReadToEnd(STDIN_FILENO, kLargestMountsFile, "it")
                                                : ReadFile(name, kLargestMountsFile));
  return ParseMountsFile(bytes, CSI_TRY(MakeAbsolute(name)).Parent());
}

Error StillPending(const std::vector<PendingChange>& pending, Duration waited) {
  constexpr std::size_t kMostShown = 5;
  std::vector<std::string> shown;
  for (const PendingChange& change : pending) {
    if (shown.size() == kMostShown) break;
    shown.push_back(fmt::format("{} is not yet {}{}", change.target,
                                change.withdrawn ? "released" : "mounted",
                                change.reason.empty() ? "" : fmt::format(" ({})", change.reason)));
  }
  if (pending.size() > kMostShown)
    shown.push_back(fmt::format("and {} more", pending.size() - kMostShown));
  return Retry("it is applied, but after {}: {}", FormatDuration(waited), Join(shown, "; "))
      .WithHint("the daemon keeps trying; see how it goes", {.operation = "list"});
}

int PrintPreview(Invocation& invocation, const std::vector<PlannedChange>& plan) {
  std::string text;
  for (const PlannedChange& change : plan) {
    text += Printable(fmt::format("would {} {} at {}", change.action, DisplayName(change.volume),
                                  change.target)) +
            "\n";
  }
  return invocation.Print(PreviewDocument(plan), plan.empty() ? "nothing to do" : text);
}

Result<int> RunApply(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  const std::string owner = arguments.Find(kOwner).value_or("default");
  CSI_TRY(CheckOwnerName(owner));
  auto mounts = ReadMountsFile(arguments.Get(kMountsFile));
  if (!mounts) return mounts.error().While(arguments.Get(kMountsFile)).As(ErrorCode::kUsage);
  for (DesiredMount& mount : *mounts) {
    if (arguments.Has(kThisBootOnly)) mount.only_in_boot.emplace();
  }
  CSI_TRY(invocation.CheckMayChange());

  const ApiClient daemon = CSI_TRY(ApiClient::Connect(invocation.engine().layout()));
  if (arguments.Has(kDryRun)) {
    return PrintPreview(invocation, CSI_TRY(daemon.Preview(owner, *mounts, arguments.Has(kPrune),
                                                           invocation.call())));
  }
  const Duration wait = arguments.Has(kWait) ? invocation.call().timeout : Duration(0);
  ReportProgress(invocation.call(), "the daemon");
  const auto pending =
      CSI_TRY(daemon.Apply(owner, *mounts, arguments.Has(kPrune), wait, invocation.call()));
  if (arguments.Has(kWait) && !pending.empty()) return StillPending(pending, wait);
  return invocation.Print(
      ApplyDocument(owner, mounts->size(), pending.size()),
      fmt::format("owner {} {} {} mount{}", owner, arguments.Has(kWait) ? "has" : "wants",
                  mounts->size(), mounts->size() == 1 ? "" : "s"));
}

// Those with a mount that is asked for, withdrawn, or known only from its volume's records.
Result<std::set<std::string>> OwnersOfDaemon(const MounterParts& parts) {
  std::set<std::string> owners;
  const auto entries = CSI_TRY(ReadDesired(parts.root));
  for (const StoredDesired& entry : entries) {
    if (entry.body) owners.insert(entry.body->owner);
  }
  const auto volumes = CSI_TRY(ListVolumes(parts));
  for (const VolumeStatus& status : volumes) {
    for (const Target& target : status.state.targets) {
      if (target.body && !IsManual(target.body->owner)) owners.insert(target.body->owner);
    }
  }
  return owners;
}

Result<int> RunWithdraw(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  if (arguments.Has(kWithdrawnOwner) == arguments.Has(kEveryOwner)) {
    return Usage("withdraw takes either OWNER or --all")
        .WithHint("see the owners", {.operation = "list"});
  }
  std::set<std::string> owners = {arguments.Get(kWithdrawnOwner)};
  if (arguments.Has(kEveryOwner)) owners = CSI_TRY(OwnersOfDaemon(invocation.engine().parts()));
  for (const std::string& owner : owners) CSI_TRY(CheckOwnerName(owner));
  CSI_TRY(invocation.CheckMayChange());
  const ApiClient daemon = CSI_TRY(ApiClient::Connect(invocation.engine().layout()));
  const Call& call = invocation.call();

  // Every owner is checked before any loses a mount, and withdrawn before any is waited for.
  std::vector<PlannedChange> plan;
  for (const std::string& owner : owners) {
    std::ranges::move(CSI_TRY(daemon.Preview(owner, {}, /*prune=*/true, call)),
                      std::back_inserter(plan));
  }
  if (arguments.Has(kDryRun)) return PrintPreview(invocation, plan);
  for (const std::string& owner : owners)
    CSI_TRY(daemon.Apply(owner, {}, /*prune=*/true, Duration(0), call));
  ReportProgress(call, "the daemon");
  const TimePoint deadline = DeadlineOf(call);
  std::vector<PendingChange> pending;
  for (const std::string& owner : owners) {
    const auto left = std::chrono::ceil<Duration>(deadline - std::chrono::steady_clock::now());
    std::ranges::move(
        CSI_TRY(daemon.Apply(owner, {}, /*prune=*/true, std::max(left, Duration(0)), call)),
        std::back_inserter(pending));
  }
  if (!pending.empty()) return StillPending(pending, call.timeout);
  return invocation.Print(
      Dump({{"owners", owners}, {"withdrawn", plan.size()}}),
      fmt::format("gave back {} mount{}", plan.size(), plan.size() == 1 ? "" : "s"));
}

}  // namespace

Command WithdrawCommand() {
  return {"withdraw",
          kDaemonGroup,
          "Have the daemon give back an owner's mounts, or all that it holds",
          {kWithdrawnOwner, kEveryOwner, kPreviewChanges},
          {"withdraw backup", "withdraw --all --dry-run"},
          RunWithdraw};
}

Command ApplyCommand() {
  return {"apply",
          kDaemonGroup,
          "Hand the daemon the complete set of mounts that an owner wants",
          {kMountsFile, kOwner, kPrune, kWait, kThisBootOnly, kPreviewChanges},
          {"apply mounts.yaml --wait", "apply fewer.yaml --owner backup --prune"},
          RunApply};
}

}  // namespace csi_shim::cli
