#include <cstdio>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/documents.h"
#include "cli/invocation.h"
#include "daemon/api_client.h"

namespace csi_shim::cli {
namespace {

constexpr Option kAfterRevision = {"--after", "REVISION",
                                   "Resume after that revision, with no snapshot"};

std::string DescribeEvent(const FeedEvent& event) {
  std::string line = fmt::format("{} {:8}", event.revision, NameOf(event.type));
  if (!event.volume) return std::string(Trim(line));
  const VolumeReport& report = *event.volume;
  line += " " + (report.volume ? DisplayName(*report.volume) : report.staging_path);
  if (event.type == FeedEvent::Type::kRemoved) return Printable(line);
  line += fmt::format(": {}{}", NameOf(report.state), report.in_use ? ", in use" : "");
  for (const TargetReport& target : report.targets)
    line += fmt::format(", {} {}", target.path, NameOf(target.state));
  for (const std::string& remark : {report.problem, report.last_error}) {
    if (!remark.empty()) line += "; " + remark;
  }
  return Printable(line);
}

Result<int> RunWatch(Invocation& invocation) {
  const std::string after = invocation.arguments().Find(kAfterRevision).value_or("0");
  const auto revision = ParseInteger<std::uint64_t>(after);
  if (!revision) return Usage("{} is not a revision", Quoted(after));
  const ApiClient daemon = CSI_TRY(ApiClient::Connect(invocation.engine().layout()));
  const auto print = [&](const FeedEvent& event) {
    invocation.Print(EventDocument(event), DescribeEvent(event));
    return std::ferror(stdout) == 0;
  };
  CSI_TRY(daemon.Watch(*revision, print, invocation.call().stop));
  return 0;
}

}  // namespace

Command WatchCommand() {
  return {"watch",
          kDaemonGroup,
          "Print every volume, then each change as it happens",
          {kAfterRevision},
          {"watch", "watch --json"},
          RunWatch};
}

}  // namespace csi_shim::cli
