#include "cli/conformance_options.h"

#include <cstdlib>

#include "base/document.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/options.h"
#include "model/options.h"
#include "model/redaction.h"
#include "os/descriptor_io.h"
#include "os/resolve_path.h"
#include "store/secrets_file.h"

namespace csi_shim::cli {
namespace {

constexpr Option kDriverCommand = {"--driver-command", "SHELL",
                                   "Start the driver with this, so that checks can kill it"};
constexpr Option kExistingVolume = {"--volume", "HANDLE",
                                    "Use this volume instead of creating any"};
constexpr Option kDestructive = {"--destructive", "", "Allow checks that put its data at risk"};
constexpr Option kWorkDirectory = {"--work-dir", "DIR",
                                   "Where to mount; the driver must see it too [$TMPDIR, or /tmp]"};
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
constexpr Option kTestSize = {"--size", "SIZE", "Of the volumes that checks create [1Gi]"};
constexpr Option kControllerCommand = {"--controller-command", "SHELL",
                                       "The same for a controller that is a process of its own"};
constexpr Option kQuick = {"--quick", "",
                           "Check one access type and filesystem, not each that works"};
constexpr Option kLoad = {"--load", "N",
                          "Have that many volumes at once, and report each call's latency"};

// One of csi-sanity's options, and ours that it stands for.
struct SanityOption {
  Option theirs;
  std::string_view ours;
};
constexpr auto kSanityOptions = std::to_array<SanityOption>({
    {{"--csi.endpoint", "SOCKET", "As --endpoint"}, kEndpoint.name},
    {{"--csi.controllerendpoint", "SOCKET", "As --controller-endpoint"}, kControllerEndpoint.name},
    {{"--csi.secrets", "FILE", "As --secrets"}, "--secrets"},
    {{"--csi.testvolumesize", "SIZE", "As --size"}, kTestSize.name},
    {{"--csi.junitfile", "FILE", "As --junit"}, kJunit.name},
    {{"--csi.testvolumeparameters", "FILE", "A YAML map of --parameter values"}, kParameter.name},
    {{"--csi.testvolumemutableparameters", "FILE", "The same for --mutable-parameter"},
     kMutableParameter.name},
    {{"--csi.testsnapshotparameters", "FILE", "The same for --snapshot-parameter"},
     kSnapshotParameter.name},
    {{"--csi.testvolumeaccesstype", "TYPE", "block is as --block, and mount as --quick"},
     "--block"},
    {{"--csi.stagingdir", "DIR", "Its parent is the --work-dir"}, kWorkDirectory.name},
    {{"--csi.mountdir", "DIR", "The same, and this one wins"}, kWorkDirectory.name},
});

// As K=V.
Result<std::vector<std::string>> ReadParameterFile(const std::string& path) {
  constexpr std::size_t kLargest = std::size_t{1} << 20U;
  const auto bytes = ReadFile(path, kLargest);
  if (!bytes) return bytes.error().As(ErrorCode::kUsage);
  const DocumentNode map = CSI_TRY(ParseYamlOrJson(*bytes));
  if (map.kind != DocumentNode::Kind::kMap && map.kind != DocumentNode::Kind::kNull)
    return Usage("line {}: it must be a map, such as type: ssd", map.line);
  std::vector<std::string> pairs;
  for (const DocumentNode& entry : map.children) {
    if (entry.kind > DocumentNode::Kind::kText)
      return Usage("line {}: {} needs one value", entry.line, Quoted(entry.key));
    pairs.push_back(entry.key + "=" + entry.text);
  }
  return pairs;
}

Result<int> ParseLoad(const std::string& text) {
  constexpr int kMost = 2000;  // Each has a thread.
  const int count = ParseInteger<int>(text).value_or(0);
  if (count > 0 && count <= kMost) return count;
  return Usage("{} is not a number from 1 to {}", Quoted(text), kMost);
}

Result<void> ReadAllSecrets(conformance::Options& options) {
  if (const auto& path = options.volume_options.secrets_path) {
    options.secrets_by_method = CSI_TRY(ReadSecretsByMethod(*path));
    if (options.secrets_by_method.empty())
      options.secrets = options.controller_secrets = CSI_TRY(ReadSecrets(*path));
  }
  if (const auto& path = options.volume_options.controller_secrets_path)
    options.controller_secrets = CSI_TRY(ReadSecrets(*path));
  return {};
}

// Those that decide how a check goes, and so belong in the command that reruns it.
Options CheckingOptions() {
  Options options = Options{kStrict,
                            kQuick,
                            kLoad,
                            kSeed,
                            kDriverCommand,
                            kControllerCommand,
                            kDriverLog,
                            kExistingVolume,
                            kDestructive,
                            kWorkDirectory,
                            kTestSize,
                            kParameter,
                            kMutableParameter,
                            kSnapshotParameter} +
                    VolumeUseOptions();
  std::erase_if(options, [](const Option& option) { return option.name == kDryRun.name; });
  return options;
}

// A value that reports hide becomes a shell variable, without which the command does nothing.
std::string CommandLineOf(const Arguments& arguments, const Endpoints& endpoints,
                          const conformance::Options& options) {
  Redactor of_secrets;
  for (const Secrets* secrets : {&options.secrets, &options.controller_secrets})
    of_secrets.AddSecrets(*secrets);
  for (const auto& [method, secrets] : options.secrets_by_method) of_secrets.AddSecrets(secrets);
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
  if (!endpoints.node.empty()) line += " --endpoint " + ShellQuoted(endpoints.node);
  for (const Option& option :
       Options{kEnter, kRoot, kDriver, kTimeout, kIgnoreKubelet, kReveal} + CheckingOptions()) {
    for (const std::string& value : arguments.All(option)) {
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

}  // namespace

Options ConformanceOptions() {
  Options options =
      Options{kOnly, kSkip, kWaive, kBaseline, kKeep, kJunit, kMarkdown, kListChecks, kManifest} +
      CheckingOptions();
  for (const SanityOption& option : kSanityOptions) options.push_back(option.theirs);
  return options;
}

Result<Arguments> WithoutSanityOptions(Arguments arguments) {
  for (const auto& [theirs, ours] : kSanityOptions) {
    const auto value = arguments.Find(theirs);
    if (!value) continue;
    if (ours.ends_with("parameter")) {
      std::vector<std::string> pairs = CSI_TRY(ReadOption(arguments, theirs, ReadParameterFile));
      std::ranges::copy(arguments.All({ours}), std::back_inserter(pairs));
      arguments.Set(ours, pairs);
    } else if (ours == "--block") {
      const std::string type = ToLower(Trim(*value));
      if (type != "block" && type != "mount") return Usage("{} is block or mount", theirs.name);
      arguments.Set(type == "block" ? ours : kQuick.name, {"true"});
    } else {
      arguments.SetFrom(
          std::string(theirs.name), {ours},
          ours == kWorkDirectory.name ? CSI_TRY(MakeAbsolute(*value)).Parent().str() : *value);
    }
  }
  return arguments;
}

Result<conformance::Options> ReadCheckingOptions(const Arguments& arguments,
                                                 const Endpoints& endpoints) {
  for (const Option& option :
       {kDriverCommand, kControllerCommand, kWorkDirectory, kJunit, kMarkdown, kDriverLog}) {
    if (arguments.Find(option) == "") return Usage("{} is empty", option.name);
  }
  conformance::Options options{.driver_name = FullDriverName(arguments.Get(kDriver)),
                               .driver_command = arguments.Get(kDriverCommand),
                               .controller_command = arguments.Get(kControllerCommand),
                               .volume = arguments.Find(kExistingVolume),
                               .destructive = arguments.Has(kDestructive),
                               .only = arguments.All(kOnly),
                               .skipped = arguments.All(kSkip),
                               .waived = arguments.All(kWaive),
                               .is_strict = arguments.Has(kStrict),
                               .is_quick = arguments.Has(kQuick),
                               .keeps = arguments.Has(kKeep),
                               .reveals = arguments.Has(kReveal)};
  if (IsFlexDriver(options.driver_name)) {
    return Usage("{} is a FlexVolume driver, and conformance covers CSI drivers only",
                 Quoted(options.driver_name));
  }
  if (arguments.Has(kBaseline))
    options.known_failures = CSI_TRY(ReadOption(arguments, kBaseline, ReadBaseline));
  if (arguments.Has(kLoad)) options.load = CSI_TRY(ReadOption(arguments, kLoad, ParseLoad));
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
  CSI_TRY(ReadAllSecrets(options));
  options.command_line = CommandLineOf(arguments, endpoints, options);
  for (const auto* names : {&options.only, &options.skipped, &options.waived})
    CSI_TRY(conformance::ListChecks(*names));
  return options;
}

}  // namespace csi_shim::cli
