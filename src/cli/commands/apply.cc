#include <unistd.h>

#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/documents.h"
#include "cli/invocation.h"
#include "cli/options.h"
#include "daemon/api_client.h"
#include "daemon/mounts_file.h"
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

Result<int> RunApply(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  const std::string owner = arguments.Find(kOwner).value_or("default");
  CSI_TRY(CheckOwnerName(owner));
  const auto mounts = ReadMountsFile(arguments.Get(kMountsFile));
  if (!mounts) return mounts.error().While(arguments.Get(kMountsFile)).As(ErrorCode::kUsage);
  CSI_TRY(invocation.CheckMayChange());

  const ApiClient daemon = CSI_TRY(ApiClient::Connect(invocation.engine().layout()));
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

}  // namespace

Command ApplyCommand() {
  return {"apply",
          kDaemonGroup,
          "Hand the daemon the complete set of mounts that an owner wants",
          {kMountsFile, kOwner, kPrune, kWait},
          {"apply mounts.yaml --wait", "apply fewer.yaml --owner backup --prune"},
          RunApply};
}

}  // namespace csi_shim::cli
