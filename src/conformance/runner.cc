#include <algorithm>
#include <cstdlib>

#include "base/text.h"
#include "conformance/check.h"
#include "conformance/clean_up.h"
#include "conformance/conformance.h"
#include "conformance/discovery.h"
#include "conformance/judge.h"
#include "conformance/steps.h"
#include "conformance/volume_io.h"
#include "csi.pb.h"
#include "model/identity.h"
#include "model/options.h"
#include "os/resolve_path.h"
#include "os/unix_socket.h"

namespace csi_shim::conformance {
namespace {

Duration Since(TimePoint start) {
  return std::chrono::ceil<Duration>(std::chrono::steady_clock::now() - start);
}

class Runner {
 public:
  Runner(const Options& options, const Call& call) : options_(options), session_(options, call) {}

  Result<Report> Run() {
    const TimePoint start = std::chrono::steady_clock::now();
    CSI_TRY(ReachDriver());
    CSI_TRY(CheckDriverIsTheOneNamed());
    CSI_TRY(MakeWorkDirectory());
    for (const Check& check : AllChecks()) {
      if (options_.only.empty() || IsNamed(check, options_.only)) RunCheck(check);
    }
    RemoveScratchFromVolume();
    if (rmdir(session_.work_directory.c_str()) != 0 && !has_kept_) {
      session_.leftovers.push_back(
          fmt::format("{} stays, with what the driver left in it", session_.work_directory));
    }
    Conclude();
    report_.took = Since(start);
    return report_;
  }

 private:
  Call WaitingCall() const { return {.timeout = session_.patience.limit(), .stop = session_.stop}; }

  void Conclude() {
    report_.driver = session_.driver;
    std::vector<std::string> mended;
    for (const Outcome& outcome : report_.outcomes) {
      if (outcome.omission == Omission::kUnfinished && report_.cut_short.empty())
        report_.cut_short = outcome.reason;
      if (outcome.grade == Grade::kPass && options_.known_failures.contains(outcome.check.id)) {
        mended.push_back(outcome.check.id);
      }
    }
    const auto skipped = std::ranges::count(report_.outcomes, Grade::kSkip, &Outcome::grade);
    if (report_.cut_short.empty() && skipped == std::ssize(report_.outcomes))
      report_.cut_short = "nothing was checked";
    if (!mended.empty()) {
      session_.warnings.insert(
          "make a new baseline, or it will hide a relapse of what passes now: " +
          Join(mended, ", "));
    }
    for (const std::string& text : session_.leftovers)
      report_.leftovers.push_back(session_.Clean(text));
    for (const std::string& text : session_.warnings)
      report_.warnings.push_back(session_.Clean(text));
  }

  Result<void> ReachDriver() {
    std::vector<AbsolutePath> sockets = {options_.endpoint};
    if (options_.controller_endpoint) sockets.push_back(*options_.controller_endpoint);
    if (options_.driver_command.empty()) {
      for (const AbsolutePath& socket : sockets) {
        const auto file = SocketFile::Open(socket);
        const auto listening = file ? file->CheckListening() : file.error();
        if (listening) continue;
        if (!listening.error().hint.empty()) return listening.error();
        return listening.error().WithHint("start the driver, or have --driver-command do that");
      }
      return {};
    }
    session_.process = std::make_unique<DriverProcess>(options_.driver_command, sockets);
    auto started = session_.process->Start(WaitingCall());
    if (started) return {};
    Error error = started.error();
    error.message += session_.LastWords();
    return error;
  }

  Result<void> CheckDriverIsTheOneNamed() {
    if (options_.driver_name.empty()) return {};
    Trial trial(session_, "start");
    const Reply reply = trial.Send(Rpc::kPluginInfo);
    if (!reply.ok()) return Retry("asking the driver's name: {}", DescribeReply(reply));
    const std::string& name = reply.As<csi::v1::GetPluginInfoResponse>().name();
    if (name == options_.driver_name) return {};
    return Refused("the driver at {} is {}, not {}", options_.endpoint, Quoted(name),
                   options_.driver_name);
  }

  Result<void> MakeWorkDirectory() {
    std::string name = (options_.work_parent / "conformance-XXXXXX").str();
    if (mkdtemp(name.data()) == nullptr) {
      return OsError("creating a directory in", options_.work_parent.str())
          .As(ErrorCode::kUsage)
          .WithHint("name another with --work-dir");
    }
    session_.work_directory = CSI_TRY(ResolvePath(name));
    return {};
  }

  Verdict Attempt(Trial& trial, const Check& check) {
    if (!trial.CallFor(check.id)) return trial.mishap();
    if (!check.needs.empty()) CSI_TRY(Discover(trial));
    for (const Need& need : check.needs) {
      if (auto lack = need.Lack(trial)) return Verdict::Skip(*std::move(lack));
      if (need.name == needs::kVolume.name && !session_.spare_volume.empty()) {
        return Retry("the volume is left alone, since {}", session_.spare_volume);
      }
    }
    return check.run(trial);
  }

  // A driver that we started gets a new life after a hang or a crash.
  void ReviveDriver() {
    if (!session_.process) return;
    session_.process->Kill();
    session_.process->RemoveDeadSockets();
    if (session_.RestartDriver({.timeout = session_.patience.limit()}))
      session_.driver_lost.clear();
  }

  void Finish(Trial& trial) {
    if (trial.mishap().kind() == Verdict::Kind::kFail || !session_.driver_lost.empty()) {
      if (!std::exchange(revival_failed_, true)) {
        ReviveDriver();
        revival_failed_ = !session_.driver_lost.empty();
      }
    }
    CleanUp(trial);
  }

  // In place of Finish. A driver that we started ends with the run.
  std::vector<std::string> Keep(Trial& trial) {
    has_kept_ = true;
    if (options_.volume) session_.spare_volume = "it is kept after " + trial.check();
    std::vector<std::string> commands;
    for (const auto& [step, key, subject] : trial.footprint().Outstanding()) {
      commands.push_back(session_.CallCommand(UndoOf(step).value(), subject));
    }
    if (session_.process && !commands.empty()) {
      session_.warnings.insert(fmt::format(
          "before you undo what is kept, start the driver again: CSI_ENDPOINT={} sh -c {}",
          ShellQuoted("unix://" + options_.endpoint.str()), ShellQuoted(options_.driver_command)));
    }
    return commands;
  }

  Outcome Try(const Check& check) {
    if (IsNamed(check, options_.skipped)) {
      return {.check = InfoOf(check),
              .grade = Grade::kSkip,
              .omission = Omission::kLeftOut,
              .reason = "left out by --skip"};
    }
    Trial trial(session_, check.id);
    const Verdict verdict = Attempt(trial, check);
    Outcome outcome = Judge(check, trial, trial.mishap() ? verdict : trial.mishap());
    if (options_.keeps && outcome.grade == Grade::kFail && trial.mishap() &&
        session_.driver_lost.empty()) {
      outcome.undo = Keep(trial);
    } else {
      Finish(trial);
    }
    if (options_.volume && !options_.destructive && check.id.starts_with("data.survives") &&
        !outcome.seen.empty()) {
      session_.spare_volume = "the driver lost data in " + check.id;
    }
    return outcome;
  }

  void RunCheck(const Check& check) {
    if (options_.on_start) options_.on_start(InfoOf(check));
    const TimePoint start = std::chrono::steady_clock::now();
    Outcome& outcome = report_.outcomes.emplace_back(Try(check));
    outcome.took = Since(start);
    if (options_.on_outcome) options_.on_outcome(outcome);
  }

  void RemoveScratchFromVolume() {
    if (session_.scratch_files.empty()) return;
    Trial trial(session_, "clean-up");
    trial.BeginCleanUp();
    const auto remove = [&]() -> Verdict {
      if (!session_.spare_volume.empty()) return Verdict::Skip(session_.spare_volume);
      Subject subject = NewSubject(trial);
      CSI_TRY(BringUp(trial, subject));
      CSI_TRY(RemoveScratchDirectory(trial, subject));
      return {};
    };
    if (const Verdict removed = remove(); !removed) {
      session_.leftovers.push_back(fmt::format("the directory {} may remain on the volume: {}",
                                               session_.scratch_name(), removed.seen()));
    }
    Finish(trial);
  }

  const Options& options_;
  Session session_;
  Report report_;
  bool revival_failed_ = false;
  bool has_kept_ = false;
};

}  // namespace

Result<Report> Run(const Options& options, const Call& call) {
  CSI_TRY(CheckNames(options.only));
  CSI_TRY(CheckNames(options.skipped));
  CSI_TRY(CheckNames(options.waived));
  CSI_TRY(CheckOptions(options.volume_options));
  if (options.volume) CSI_TRY(CheckHandle(*options.volume));
  return Runner(options, call).Run();
}

}  // namespace csi_shim::conformance
