#include "cli/invocation.h"

#include <cstdio>
#include <cstdlib>

#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/documents.h"
#include "cli/options.h"
#include "csi_shim/node.h"
#include "library/user_input.h"
#include "loop_driver/volume_store.h"
#include "mounter/inventory.h"
#include "os/kernel_mounts.h"
#include "os/resolve_path.h"

namespace csi_shim::cli {
namespace {

// An option that is given empty, as by an unset shell variable, must not mean the default.
Result<std::string> OptionOrEnvironment(const Arguments& arguments, const Option& option,
                                        const char* variable, const std::string& fallback) {
  if (const auto value = arguments.Find(option)) {
    if (value->empty()) return Usage("{} is empty", arguments.OriginOf(option));
    return *value;
  }
  const char* value = std::getenv(variable);
  return value == nullptr || *value == '\0' ? fallback : value;
}

// One whose directory was copied here has no record yet.
bool IsBuiltInVolume(const Layout& layout, std::string_view name) {
  const auto volume = loop::VolumeStore(layout.LoopDriverState()).Find(name);
  return volume && *volume;
}

}  // namespace

Invocation::Invocation(Arguments arguments, std::stop_token stop)
    : arguments_(std::move(arguments)),
      call_{.stop = std::move(stop),
            .on_progress = [this](std::string_view what) { progress_.WaitingFor(what); }} {}

Result<void> Invocation::Start(bool takes_tcp) {
  ConfigureLogging(log_level(), LogFormat::kBrief);
  if (arguments_.Has(kTimeout))
    call_.timeout = CSI_TRY(ReadOption(arguments_, kTimeout, ParseDuration));
  if (arguments_.Has(kDriver)) CSI_TRY(ReadOption(arguments_, kDriver, CheckDriverName));
  endpoints_.node = CSI_TRY(OptionOrEnvironment(arguments_, kEndpoint, "CSI_ENDPOINT", ""));
  const auto is_tcp = [&](const std::string& endpoint) {
    return takes_tcp && endpoint.starts_with(kTcpScheme);
  };
  if (arguments_.Has(kEndpoint) && !is_tcp(endpoints_.node))
    CSI_TRY(ReadOption(arguments_, kEndpoint, SocketOfEndpoint));
  // CSI_ENDPOINT stands for a CSI driver, so it is no mistake beside a FlexVolume driver's name.
  if (IsFlexDriver(arguments_.Get(kDriver)) && !arguments_.Has(kEndpoint)) endpoints_.node.clear();
  endpoints_.controller = arguments_.Get(kControllerEndpoint);
  for (std::string* endpoint : {&endpoints_.node, &endpoints_.controller}) {
    if (!is_tcp(*endpoint)) *endpoint = CSI_TRY(Normalize(Endpoints{*endpoint})).node;
  }
  if (arguments_.Has(kFlexDir)) {
    flex_directory_ = CSI_TRY(ReadOption(arguments_, kFlexDir, FlexDirectoryOf));
  }
  if (arguments_.Has(kPodLogs)) pod_logs_ = CSI_TRY(ReadOption(arguments_, kPodLogs, MakeAbsolute));
  const std::string root = CSI_TRY(OptionOrEnvironment(arguments_, kRoot, "CSI_SHIM_ROOT", ""));
  is_root_given_ = !root.empty();
  return OpenRoot(is_root_given_ ? root : NodeOptions().root);
}

Result<void> Invocation::OpenRoot(const std::string& root) {
  CSI_TRY(CheckKernel());  // No option is to blame for that.
  auto engine = Engine::Open(root, DefaultEngineOptions());
  if (!engine && arguments_.Has(kRoot)) return engine.error().While(arguments_.OriginOf(kRoot));
  engine_ = CSI_TRY(std::move(engine));
  root_as_given_ = CSI_TRY(MakeAbsolute(root));
  return {};
}

Result<void> Invocation::FallBackOnKubeletsRoot() {
  const bool is_asked = arguments_.Has(kOfKubelet);
  if (is_root_given_ || (!is_asked && CSI_TRY(engine_->root().disk().KindOf(
                                          engine_->layout().root())) != FileKind::kMissing))
    return {};
  const auto roots = RootsOfRunningKubelets();
  if (roots.size() == 1) return OpenRoot(roots.front().str());
  if (!is_asked) return {};
  return Refused("{} kubelets are running here", roots.size())
      .WithHint("name the root", {.option = "root"});
}

EngineOptions Invocation::DefaultEngineOptions() {
  EngineOptions options;
  if (pod_logs_) options.pod_logs = *pod_logs_;
  options.flex_drivers = std::make_shared<flex::OnDemandCatalog>(flex_directory_);
  options.drivers.host_loop_driver = [this] {
    return loop_driver_.Connect(engine_->layout().LoopDriverState());
  };
  return options;
}

std::string Invocation::Program(const std::string& via) const {
  std::string words = via.empty() ? "csi-shim" : via;
  const auto add = [&](const Option& option, const std::string& value) {
    if (!value.empty()) words += fmt::format(" {} {}", option.name, ShellQuoted(value));
  };
  if (via.empty()) add(kEnter, arguments_.Get(kEnter));
  add(kRoot, root_as_given_.str());
  add(kPodLogs, pod_logs_ ? pod_logs_->str() : "");
  add(kFlexDir, flex_directory_ ? flex_directory_->str() : "");
  return words;
}

bool Invocation::wants_json() const { return arguments_.Has(kJson); }

LogLevel Invocation::log_level() const {
  if (arguments_.Has(kVerbose)) return LogLevel::kDebug;
  return arguments_.Has(kQuiet) ? LogLevel::kError : LogLevel::kInfo;
}

Result<void> Invocation::CheckMayChange() const {
  if (arguments_.Has(kIgnoreKubelet) || arguments_.Has(kDryRun)) return {};
  return engine_->CheckNoKubeletRuns();
}

Result<Operation> Invocation::BeginChange() const {
  CSI_TRY(CheckMayChange());
  return Operation{.call = call_,
                   .endpoints = endpoints_,
                   .dry_run = arguments_.Has(kDryRun),
                   .force = arguments_.Has(kForce),
                   .reveals = arguments_.Has(kReveal)};
}

Result<Operation> Invocation::BeginTeardown() const {
  const VolumeOptions options = CSI_TRY(ReadVolumeOptions(arguments_));
  Operation operation = CSI_TRY(BeginChange());
  operation.owner = arguments_.Find(kAgent).value_or(operation.owner);
  CSI_TRY(CheckManualOwner(operation.owner));
  operation.detach_secrets_path =
      options.controller_secrets_path ? options.controller_secrets_path : options.secrets_path;
  return operation;
}

Result<std::optional<std::string>> Invocation::NamedDriver() {
  if (const auto driver = arguments_.Find(kDriver)) return FullDriverName(*driver);
  const std::string& socket = endpoints_.node.empty() ? endpoints_.controller : endpoints_.node;
  if (socket.empty()) return std::nullopt;
  return CSI_TRY(engine_->drivers().Connect(socket, call_)).name();
}

Result<VolumeId> Invocation::FindVolume(const std::string& text) {
  if (const auto volume = ParseUniqueName(text)) return *volume;
  CSI_TRY(CheckHandle(text));
  // A controller's socket may be down, so it is asked only if no record knows.
  auto driver =
      arguments_.Has(kDriver) || !endpoints_.node.empty() ? CSI_TRY(NamedDriver()) : std::nullopt;
  if (auto named = CSI_TRY(VolumeOfName(engine_->parts(), text, driver))) return *named;
  if (!driver) driver = CSI_TRY(DriverOfHandle(engine_->parts(), text));
  if (!driver) driver = CSI_TRY(NamedDriver());
  if (!driver && IsBuiltInVolume(engine_->layout(), text)) driver = kLoopDriverName;
  if (driver) return VolumeId{*driver, text};
  return Usage("the driver of the volume {} is not known here", Quoted(text))
      .WithHint("name it with --driver or --endpoint; --driver loop is the built-in one");
}

Result<std::optional<VolumeId>> Invocation::FindVolumeToUndo(const std::string& text) {
  CSI_TRY(CheckHandle(text));
  if (!arguments_.Has(kDriver) && !ParseUniqueName(text)) {
    // The record decides, so that a socket of another driver is refused, not taken for "no record".
    const auto named = VolumeOfName(engine_->parts(), text, std::nullopt);
    if (named && *named) return *named;
    const auto recorded = named ? DriverOfHandle(engine_->parts(), text) : named.error();
    if (recorded && !*recorded) return std::nullopt;
    if (recorded) return VolumeId{**recorded, text};
    if (endpoints_.node.empty()) return recorded.error();
  }
  return CSI_TRY(FindVolume(text));
}

int Invocation::Print(std::string_view json, std::string_view text) {
  progress_.Clear();
  const std::string_view chosen = wants_json() ? json : text;
  if (chosen.empty()) return 0;
  std::fwrite(chosen.data(), 1, chosen.size(), stdout);
  if (!chosen.ends_with('\n')) std::fputc('\n', stdout);
  std::fflush(stdout);
  return 0;
}

int Invocation::PrintOutcome(const Outcome& outcome, const std::optional<AbsolutePath>& target,
                             std::string_view text) {
  progress_.Clear();
  for (const std::string& note : outcome.notes) Log(LogLevel::kWarning, "{}", note);
  const bool dry_run = arguments_.Has(kDryRun);
  const std::string json = OutcomeDocument(outcome, target, dry_run);
  if (!dry_run) return Print(json, Printable(text));
  std::string plan;
  for (const Step step : outcome.steps) {
    std::string where;
    if (step == Step::kStage || step == Step::kUnstage)
      where = " at " + outcome.staging_path.value().str();
    if (step == Step::kPublish || step == Step::kUnpublish)
      where = " at " + target.value_or(AbsolutePath()).str();
    plan +=
        fmt::format("would {} {}{}\n", NameOf(step),
                    outcome.volume ? DisplayName(*outcome.volume) : "the volume", Printable(where));
  }
  return Print(json, plan.empty() ? "nothing to do" : plan);
}

}  // namespace csi_shim::cli
