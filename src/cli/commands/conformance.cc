#include "conformance/conformance.h"

#include <fcntl.h>

#include <cstdlib>

#include "base/log.h"
#include "base/table.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/conformance_options.h"
#include "cli/invocation.h"
#include "cli/options.h"
#include "library/user_input.h"
#include "model/options.h"
#include "model/redaction.h"
#include "mounter/inventory.h"
#include "os/descriptor_io.h"
#include "os/system_disk.h"
#include "store/volume_reader.h"

namespace csi_shim::cli {
namespace {

// The built-in driver as a process of its own, which checks can kill.
class BuiltInDriver {
 public:
  BuiltInDriver() = default;
  BuiltInDriver(const BuiltInDriver&) = delete;
  BuiltInDriver& operator=(const BuiltInDriver&) = delete;

  // Volumes that could not be deleted stay, as the report has said.
  ~BuiltInDriver() {
    if (!directory_) return;
    unlink((*directory_ / "lock").c_str());
    for (const char* name : {"volumes", "snapshots", "unfinished", ""})
      rmdir((*directory_ / name).c_str());
  }

  Result<void> SetUp(conformance::Options& options, const AbsolutePath& users_state) {
    auto program = CSI_TRY(SystemDisk().ReadLink(AbsolutePath() / "proc/self/exe"));
    // In the portable build that is the loader.
    if (const char* launcher = std::getenv("CSI_SHIM_LAUNCHER")) program = launcher;
    std::string name = (options.work_parent / "loop-driver-XXXXXX").str();
    if (mkdtemp(name.data()) == nullptr) return OsError("creating", name).As(ErrorCode::kUsage);
    directory_ = CSI_TRY(AbsolutePath::Parse(name));
    options.endpoint = *directory_ / "csi.sock";
    options.driver_command =
        fmt::format("exec {} loop-driver --state-dir {}", ShellQuoted(program.value_or("csi-shim")),
                    ShellQuoted((options.volume ? users_state : *directory_).str()));
    return {};
  }

 private:
  std::optional<AbsolutePath> directory_;
};

Result<conformance::Endpoint> ParseEndpoint(std::string_view text) {
  if (text.starts_with(kTcpScheme))
    return conformance::Endpoint::OfTcp(text.substr(kTcpScheme.size()));
  return CSI_TRY(SocketOfEndpoint(text));
}

Result<void> LocateDriver(Invocation& invocation, Endpoints endpoints,
                          conformance::Options& options, BuiltInDriver& built_in) {
  if (!endpoints.controller.empty()) {
    options.controller_endpoint = CSI_TRY(ParseEndpoint(endpoints.controller));
  }
  if (endpoints.node.empty()) {
    if (options.driver_name.empty() || !options.driver_command.empty()) {
      return Usage("conformance needs the driver's socket").WithHint("add --endpoint SOCKET");
    }
    if (options.driver_name == kLoopDriverName) {
      return built_in.SetUp(options, invocation.engine().layout().LoopDriverState());
    }
    DriverDirectory& drivers = invocation.engine().drivers();
    endpoints.node =
        CSI_TRY(drivers.FindPlugin({options.driver_name}, invocation.call())).endpoint();
  }
  options.endpoint = CSI_TRY(ParseEndpoint(endpoints.node));
  return {};
}

// Checks unstage and detach the volume, so nobody may be using it. One that `create` made on this
// root brings its context.
Result<void> ConsultRecords(Invocation& invocation, conformance::Options& options) {
  CSI_TRY(CheckHandle(*options.volume));
  CSI_TRY(invocation.CheckMayChange());
  const MounterParts& parts = invocation.engine().parts();
  const auto present = CSI_TRY(ListVolumes(parts));
  for (const VolumeStatus& status : present) {
    if (!status.volume || status.volume->handle != options.volume) continue;
    if (!options.driver_name.empty() && status.volume->driver != options.driver_name) continue;
    return Refused("{} is attached or in use, and checks would take it away",
                   DisplayName(*status.volume))
        .WithHint("release it first; csi-shim inspect shows who has it");
  }
  std::optional<std::string> driver = options.driver_name;
  if (driver->empty()) driver = CSI_TRY(DriverOfHandle(parts, *options.volume));
  if (!driver) return {};
  const VolumeKey key = CSI_TRY(VolumeKey::Of({*driver, *options.volume}));
  const VolumeState state = CSI_TRY(ReadVolume(parts.root, key));
  if (!state.creation.body) return {};
  VolumeOptions& settled = options.volume_options;
  settled =
      CSI_TRY(Inherit(state.creation.body->settings.options, Commitment::kCreated, settled, true));
  if (settled.context)
    settled.context = CSI_TRY(UnmaskSecrets(*settled.context, options.controller_secrets));
  return {};
}

Result<int> PrintChecks(Invocation& invocation) {
  const auto checks = CSI_TRY(conformance::ListChecks(invocation.arguments().All(kOnly)));
  std::vector<Row> rows = {{"CHECK", "LEVEL", "RULE"}};
  for (const conformance::CheckInfo& check : checks) {
    rows.push_back({check.id, std::string(NameOf(check.level)), check.rule});
  }
  return invocation.Print(ToJson(checks), FormatTable(std::move(rows)));
}

void ShowProgress(Invocation& invocation, conformance::Options& options) {
  options.on_start = [&](const conformance::CheckInfo& check) {
    ReportProgress(invocation.call(), check.id);
  };
  if (invocation.wants_json() || invocation.arguments().Has(kQuiet)) return;
  options.on_outcome = [&](const conformance::Outcome& outcome) {
    const bool failed = outcome.grade == conformance::Grade::kFail;
    const std::string line =
        fmt::format("{:<6}  {:<30}  {}", failed ? "FAIL" : NameOf(outcome.grade), outcome.check.id,
                    outcome.grade == conformance::Grade::kPass ? "" : MessageOf(outcome));
    invocation.Print("", Trim(line));
  };
}

// A report that goes to a file as well.
struct ReportFile {
  std::string path;
  std::string (*render)(const conformance::Report&);
  UniqueFd fd;
};

// Opened first, so that a bad path costs no run, and no old results pass for this run's.
Result<std::vector<ReportFile>> OpenReportFiles(const Arguments& arguments) {
  std::vector<ReportFile> files;
  for (const auto& [option, render] :
       {std::pair{kJunit, &conformance::ToJunit}, {kMarkdown, &conformance::ToMarkdown}}) {
    const auto path = arguments.Find(option);
    if (!path) continue;
    files.push_back(
        {*path, render,
         UniqueFd(open(path->c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644))});
    if (!files.back().fd) return OsError("creating", *path).As(ErrorCode::kUsage);
  }
  return files;
}

Result<int> RunConformance(Invocation& invocation) {
  if (invocation.arguments().Has(kListChecks)) return PrintChecks(invocation);
  const Arguments arguments = CSI_TRY(WithoutSanityOptions(invocation.arguments()));
  Endpoints endpoints = invocation.endpoints();
  if (arguments.Find(kEndpoint) != invocation.arguments().Find(kEndpoint))
    endpoints.node = arguments.Get(kEndpoint);
  endpoints.controller = arguments.Get(kControllerEndpoint);
  conformance::Options options = CSI_TRY(ReadCheckingOptions(arguments, endpoints));
  if (options.volume) CSI_TRY(ConsultRecords(invocation, options));
  BuiltInDriver built_in;
  CSI_TRY(LocateDriver(invocation, endpoints, options, built_in));
  ShowProgress(invocation, options);
  const std::vector<ReportFile> files = CSI_TRY(OpenReportFiles(arguments));

  const conformance::Report report = CSI_TRY(conformance::Run(options, invocation.call()));
  invocation.Print(ToJson(report), Summarize(report));
  Result<void> written;
  for (const ReportFile& file : files) {
    if (written) written = WriteAll(file.fd.get(), file.render(report), file.path);
  }
  if (!written) Log(LogLevel::kError, "{}", written.error().message);
  if (report.standing() == conformance::Standing::kFail)
    return static_cast<int>(ErrorCode::kFailed);
  return report.standing() == conformance::Standing::kPass && written
             ? 0
             : static_cast<int>(ErrorCode::kRetry);
}

}  // namespace

Command ConformanceCommand() {
  return {
      "conformance",
      kDriverGroup,
      "Check a driver against the specification and the kernel",
      ConformanceOptions(),
      {"conformance --endpoint /run/my-driver/csi.sock",
       "conformance --endpoint /tmp/csi.sock --driver-command './my-driver' --junit results.xml",
       "conformance --endpoint /run/nfs/csi.sock --volume share-1 --context server=nas",
       "conformance --driver loop"},
      RunConformance,
      /*takes_tcp=*/true};
}

}  // namespace csi_shim::cli
