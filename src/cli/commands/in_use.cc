#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/documents.h"
#include "cli/invocation.h"
#include "cli/likely_slips.h"

namespace csi_shim::cli {
namespace {

Result<int> RunInUse(Invocation& invocation) {
  CSI_TRY(CheckRootIsSeen(invocation));
  const InUseReport report = ReportInUse(CSI_TRY(ListVolumes(invocation.engine().parts())));
  std::string names;
  for (const std::string& name : report.volumes) names += Printable(name) + "\n";
  invocation.Print(InUseDocument(report), names);
  for (const std::string& path : report.unidentified) {
    Log(LogLevel::kError,
        "{} is in use and unidentified, so this list is not whole; see csi-shim list", path);
  }
  return report.unidentified.empty() ? 0 : static_cast<int>(ErrorCode::kRefused);
}

}  // namespace

Command InUseCommand() {
  return {
      "in-use", kLookingGroup,     "Print the volumes that must not be detached; exit 3 if unsure",
      {},       {"in-use --json"}, RunInUse};
}

}  // namespace csi_shim::cli
