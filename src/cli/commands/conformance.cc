#include "conformance/conformance.h"

#include <fcntl.h>

#include <cstdlib>

#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/invocation.h"
#include "cli/options.h"
#include "cli/table.h"
#include "library/user_input.h"
#include "model/options.h"
#include "model/redaction.h"
#include "mounter/inventory.h"
#include "os/descriptor_io.h"
#include "os/resolve_path.h"
#include "os/system_disk.h"
#include "store/secrets_file.h"
#include "store/volume_reader.h"

namespace csi_shim::cli {
namespace {

constexpr Option kDriverCommand = {"--driver-command", "SHELL",
                                   "Start the driver with this, so that checks can kill it"};
constexpr Option kExistingVolume = {"--volume", "HANDLE",
                                    "Use this volume instead of creating any"};
constexpr Option kDestructive = {"--destructive", "", "Allow checks that put its data at risk"};
constexpr Option kWorkDirectory = {"--work-dir", "DIR",
                                   "Where to mount; the driver must see it too [$TMPDIR, or /tmp]"};
constexpr Option kOnly = {"--only", "ID", "Run just this check or group (repeats)", kRepeated};
constexpr Option kWaive = {"--waive", "ID", "Do not count this one's failure (repeats)", kRepeated};
constexpr Option kSkip = {"--skip", "ID", "Leave this check or group out (repeats)", kRepeated};
constexpr Option kBaseline = {"--baseline", "FILE",
                              "Waive what failed in this earlier --json report"};
constexpr Option kStrict = {"--strict", "", "Let a failed should fail the run too"};
constexpr Option kKeep = {"--keep", "", "Leave a failure's volumes and mounts in place"};
constexpr Option kSeed = {"--seed", "N", "Of the random histories [1]"};
constexpr Option kDriverLog = {"--driver-log", "FILE",
                               "Where a driver that already runs writes its log"};
constexpr Option kMutableParameter = {"--mutable-parameter", "K=V",
                                      "One that the driver can modify (repeats)", kRepeated};
constexpr Option kSnapshotParameter = {
    "--snapshot-parameter", "K=V", "For the driver, when it takes a snapshot (repeats)", kRepeated};
constexpr Option kJunit = {"--junit", "FILE", "Also write the results as JUnit XML"};
constexpr Option kListChecks = {"--list", "", "List the checks and run none"};
constexpr Option kTestSize = {"--size", "SIZE", "Of the volumes that checks create [1Gi]"};

// Those that decide how a check goes, and so belong in the command that reruns it.
Options CheckingOptions() {
  Options options =
      Options{kStrict,           kSeed,          kDriverCommand, kDriverLog, kExistingVolume,
              kDestructive,      kWorkDirectory, kTestSize,      kParameter, kMutableParameter,
              kSnapshotParameter} +
      VolumeUseOptions();
  std::erase_if(options, [](const Option& option) { return option.name == kDryRun.name; });
  return options;
}

// A value that reports hide becomes a shell variable, without which the command does nothing.
std::string CommandLineOf(const Invocation& invocation, const conformance::Options& options) {
  Redactor of_secrets;
  for (const Secrets* secrets : {&options.secrets, &options.controller_secrets})
    of_secrets.AddSecrets(*secrets);
  int hidden = 0;
  const auto word = [&](const Option& option, const std::string& value) {
    Redactor redactor = of_secrets;
    const std::size_t equals = value.find('=');
    const bool is_flag = option.name == "--mount-flag";
    if (!options.reveals && equals != std::string::npos) {
      if (is_flag) redactor.AddMountFlags({value});
      if (option.name.ends_with("context")) redactor.AddContext({{"", value.substr(equals + 1)}});
    }
    if (option.TakesPath() || redactor.Redact(value) == value) return ShellQuoted(value);
    const std::string key = is_flag || option.value == "K=V" ? value.substr(0, equals + 1) : "";
    return fmt::format(R"({}"${{HIDDEN_{}:?}}")",
                       key.empty() ? "" : ShellQuoted(of_secrets.Redact(key)), ++hidden);
  };
  std::string line = "csi-shim conformance";
  if (const std::string& endpoint = invocation.endpoints().node; !endpoint.empty()) {
    line += " --endpoint " + ShellQuoted(endpoint);
  }
  for (const Option& option :
       Options{kEnter, kRoot, kDriver, kTimeout, kIgnoreKubelet, kReveal} + CheckingOptions()) {
    for (const std::string& value : invocation.arguments().All(option)) {
      line +=
          fmt::format(" {}{}", option.name, option.value.empty() ? "" : " " + word(option, value));
    }
  }
  return line;
}

Result<std::set<std::string>> ReadBaseline(const std::string& path) {
  constexpr std::size_t kLargest = std::size_t{16} << 20U;
  const auto text = ReadFile(path, kLargest);
  auto ids = text ? conformance::FailuresIn(*text) : text.error();
  if (ids) return ids;
  return ids.error().As(ErrorCode::kUsage).WithHint("it must be what conformance --json printed");
}

Result<std::uint64_t> ParseSeed(const std::string& text) {
  if (const auto seed = ParseInteger<std::uint64_t>(text)) return *seed;
  return Usage("{} is not a whole number", Quoted(text));
}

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
    for (const char* name : {"volumes", "unfinished", ""}) rmdir((*directory_ / name).c_str());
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

Result<void> LocateDriver(Invocation& invocation, conformance::Options& options,
                          BuiltInDriver& built_in) {
  Endpoints endpoints = invocation.endpoints();
  if (!endpoints.controller.empty()) {
    options.controller_endpoint = CSI_TRY(SocketOfEndpoint(endpoints.controller));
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
  options.endpoint = CSI_TRY(SocketOfEndpoint(endpoints.node));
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

Result<conformance::Options> ReadCheckingOptions(const Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  for (const Option& option : {kDriverCommand, kWorkDirectory, kJunit, kDriverLog}) {
    if (arguments.Find(option) == "") return Usage("{} is empty", option.name);
  }
  conformance::Options options{.driver_name = FullDriverName(arguments.Get(kDriver)),
                               .driver_command = arguments.Get(kDriverCommand),
                               .volume = arguments.Find(kExistingVolume),
                               .destructive = arguments.Has(kDestructive),
                               .only = arguments.All(kOnly),
                               .skipped = arguments.All(kSkip),
                               .waived = arguments.All(kWaive),
                               .is_strict = arguments.Has(kStrict),
                               .keeps = arguments.Has(kKeep),
                               .reveals = arguments.Has(kReveal)};
  if (IsFlexDriver(options.driver_name)) {
    return Usage("{} is a FlexVolume driver, and conformance covers CSI drivers only",
                 Quoted(options.driver_name));
  }
  if (arguments.Has(kBaseline))
    options.known_failures = CSI_TRY(ReadOption(arguments, kBaseline, ReadBaseline));
  if (arguments.Has(kSeed)) options.seed = CSI_TRY(ReadOption(arguments, kSeed, ParseSeed));
  if (const auto log = arguments.Find(kDriverLog)) {
    if (access(log->c_str(), R_OK) != 0)
      return OsError("--driver-log: opening", *log).As(ErrorCode::kUsage);
    options.driver_log = CSI_TRY(ResolvePath(*log));
  }
  const char* temporary = std::getenv("TMPDIR");
  options.work_parent =
      CSI_TRY(ResolvePath(arguments.Find(kWorkDirectory)
                              .value_or(temporary && *temporary != '\0' ? temporary : "/tmp")));
  if (const auto size = arguments.Find(kTestSize)) options.bytes = CSI_TRY(ParseSize(*size));
  options.parameters = CSI_TRY(ReadPairs(arguments, kParameter)).value_or(StringMap());
  options.mutable_parameters =
      CSI_TRY(ReadPairs(arguments, kMutableParameter)).value_or(StringMap());
  options.snapshot_parameters =
      CSI_TRY(ReadPairs(arguments, kSnapshotParameter)).value_or(StringMap());
  options.target_options = CSI_TRY(ReadTargetOptions(arguments));
  options.volume_options = CSI_TRY(ReadVolumeOptions(arguments));
  if (const auto& path = options.volume_options.secrets_path) {
    options.secrets = options.controller_secrets = CSI_TRY(ReadSecrets(*path));
  }
  if (const auto& path = options.volume_options.controller_secrets_path) {
    options.controller_secrets = CSI_TRY(ReadSecrets(*path));
  }
  options.command_line = CommandLineOf(invocation, options);
  return options;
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

Result<int> RunConformance(Invocation& invocation) {
  if (invocation.arguments().Has(kListChecks)) return PrintChecks(invocation);
  conformance::Options options = CSI_TRY(ReadCheckingOptions(invocation));
  CSI_TRY(conformance::ListChecks(options.only));
  CSI_TRY(conformance::ListChecks(options.skipped));
  CSI_TRY(conformance::ListChecks(options.waived));
  if (options.volume) CSI_TRY(ConsultRecords(invocation, options));
  BuiltInDriver built_in;
  CSI_TRY(LocateDriver(invocation, options, built_in));
  ShowProgress(invocation, options);

  // Opened first, so that a bad path costs no run, and no old results pass for this run's.
  const auto junit_path = invocation.arguments().Find(kJunit);
  UniqueFd junit;
  if (junit_path) {
    junit.Reset(open(junit_path->c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644));
    if (!junit) return OsError("creating", *junit_path).As(ErrorCode::kUsage);
  }
  const conformance::Report report = CSI_TRY(conformance::Run(options, invocation.call()));
  invocation.Print(ToJson(report), Summarize(report));
  const auto written = junit ? WriteAll(junit.get(), ToJunit(report), *junit_path) : Result<void>();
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
      Options{kOnly, kSkip, kWaive, kBaseline, kKeep, kJunit, kListChecks} + CheckingOptions(),
      {"conformance --endpoint /run/my-driver/csi.sock",
       "conformance --endpoint /tmp/csi.sock --driver-command './my-driver' --junit results.xml",
       "conformance --endpoint /run/nfs/csi.sock --volume share-1 --context server=nas",
       "conformance --driver loop"},
      RunConformance};
}

}  // namespace csi_shim::cli
