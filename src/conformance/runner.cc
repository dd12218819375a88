#include <algorithm>
#include <cstdlib>

#include "base/text.h"
#include "conformance/check.h"
#include "conformance/clean_up.h"
#include "conformance/conformance.h"
#include "conformance/discovery.h"
#include "conformance/judge.h"
#include "conformance/kinds.h"
#include "conformance/residue.h"
#include "conformance/steps.h"
#include "conformance/volume_io.h"
#include "csi.pb.h"
#include "model/identity.h"
#include "model/options.h"
#include "os/resolve_path.h"

namespace csi_shim::conformance {
namespace {

Duration Since(TimePoint start) {
  return std::chrono::ceil<Duration>(std::chrono::steady_clock::now() - start);
}

class Runner {
 public:
  Runner(const Options& options, const Call& call)
      : options_(options),
        session_(options, call),
        kinds_(session_, [this](Trial& trial) { Finish(trial); }) {}

  Result<Report> Run() {
    const TimePoint start = std::chrono::steady_clock::now();
    CSI_TRY(ReachDriver());
    CSI_TRY(CheckDriverIsTheOneNamed());
    CSI_TRY(MakeWorkDirectory());
    Checks chosen = AllChecks();
    std::erase_if(chosen, [&](const Check& check) {
      return !options_.only.empty() && !IsNamed(check, options_.only);
    });
    for (const Check& check : chosen) {
      if (!IsNamed(check, options_.skipped)) session_.to_come.insert(check.id);
    }
    for (const Check& check : chosen) RunCheck(check);
    RemoveScratchFromVolume();
    // The driver ends with the run, and so must the helpers that it has lost track of.
    if (session_.process && !has_kept_)
      std::ignore = session_.process->KillHelpersNaming({session_.work_directory.str() + "/"});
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
    report_.cut_short = session_.cut_short;
    report_.load = session_.load;
    for (const VolumeKind& kind : kinds_.all()) report_.kinds.push_back(kinds_.NameOf(kind));
    std::vector<std::string> mended;
    for (const Outcome& outcome : report_.outcomes) {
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
    std::vector<DriverCommand> commands;
    std::vector<Endpoint> running;
    if (options_.driver_command.empty()) {
      running.push_back(options_.endpoint);
    } else {
      commands.push_back({options_.driver_command, {options_.endpoint}});
    }
    if (const auto& controller = options_.controller_endpoint) {
      if (!options_.controller_command.empty()) {
        commands.push_back({options_.controller_command, {*controller}});
      } else if (commands.empty() || controller->IsListening()) {
        running.push_back(*controller);
      } else {
        commands.front().endpoints.push_back(*controller);
      }
    }
    for (const Endpoint& endpoint : running) {
      const Result<void> listening = endpoint.CheckListening();
      if (listening) continue;
      if (!listening.error().hint.empty()) return listening.error();
      return listening.error().WithHint("start the driver, or have --driver-command do that");
    }
    if (commands.empty()) return {};
    session_.process = std::make_unique<DriverProcess>(commands);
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
    return Refused("the driver at {} is {}, not {}", options_.endpoint.str(), Quoted(name),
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
    if (const auto fault = session_.failed.find(session_.broke_driver);
        fault != session_.failed.end() && !session_.driver_lost.empty())
      return Verdict::Fail("a driver", session_.driver_lost, fault->second)
          .PreventedBy(fault->first);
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
    session_.not_undone.insert(trial.check());
    if (options_.volume) session_.spare_volume = "it is kept after " + trial.check();
    std::vector<std::string> commands;
    for (const auto& [step, key, subject] : trial.footprint().Outstanding()) {
      commands.push_back(session_.CallCommand(UndoOf(step).value(), subject));
    }
    if (session_.process && !commands.empty()) {
      session_.warnings.insert(fmt::format(
          "before you undo what is kept, start the driver again: CSI_ENDPOINT={} sh -c {}",
          ShellQuoted(options_.endpoint.Url()), ShellQuoted(options_.driver_command)));
    }
    return commands;
  }

  Outcome JudgeUnderKind(const Check& check, Trial& trial, const Verdict& verdict) {
    Outcome outcome = Judge(check, trial, verdict);
    if (outcome.seen.empty() || kinds_.all().size() == 1 ||
        (!check.is_for_each_kind && trial.model().places().empty()))
      return outcome;
    const VolumeKind& kind = trial.kind();
    outcome.under = kinds_.NameOf(kind);
    if (!session_.is_first_kind)
      outcome.rerun += kind.block ? " --block" : " --fs-type " + kind.fs_type;
    return outcome;
  }

  // A walk with mishaps has failed without needing any. That is a finding of the plain walk's, and
  // keeps this one from saying anything.
  Verdict HandToOwner(Trial& trial, const Verdict& verdict) {
    const Checks all = AllChecks();
    const auto owner = std::ranges::find(all, verdict.owner(), &Check::id);
    if (owner == all.end() || owner->id == trial.check()) return verdict;
    if (!session_.failed.contains(owner->id)) {
      std::erase_if(report_.outcomes,
                    [&](const Outcome& earlier) { return earlier.check.id == owner->id; });
      Add(JudgeUnderKind(*owner, trial, verdict));
    }
    session_.failed[owner->id] = verdict.code();
    return verdict.PreventedBy(owner->id);
  }

  Outcome TryUnder(const Check& check, std::size_t kind) {
    session_.kind = kinds_.all().at(kind);
    session_.is_first_kind = kind == 0;
    Trial trial(session_, check.id);
    const Verdict verdict = Attempt(trial, check);
    if (IsRefusal(verdict) && session_.abilities && !session_.passed.contains("publish.mounts") &&
        kinds_.AskForSomethingElse()) {
      Finish(trial);
      return TryUnder(check, kind);
    }
    Outcome outcome =
        JudgeUnderKind(check, trial, trial.mishap() ? HandToOwner(trial, verdict) : trial.mishap());
    if (options_.keeps && outcome.grade == Grade::kFail && trial.mishap() &&
        session_.driver_lost.empty()) {
      outcome.undo = Keep(trial);
    } else {
      Finish(trial);
    }
    if (options_.volume && !options_.destructive && verdict.is_grave())
      session_.spare_volume = "the driver lost data in " + check.id;
    return outcome;
  }

  // It ends with the first kind that fails.
  Outcome Try(const Check& check) {
    if (IsNamed(check, options_.skipped)) {
      return {.check = InfoOf(check),
              .grade = Grade::kSkip,
              .omission = Omission::kLeftOut,
              .reason = "left out by --skip"};
    }
    const auto is_inapplicable = [](const Outcome& one) {
      return one.grade == Grade::kSkip && one.omission == Omission::kInapplicable;
    };
    Outcome outcome = TryUnder(check, 0);
    if (check.is_for_each_kind && outcome.grade == Grade::kPass) kinds_.AddTheOthers();
    for (std::size_t kind = 1; check.is_for_each_kind && kind < kinds_.all().size() &&
                               (outcome.grade == Grade::kPass || is_inapplicable(outcome));
         ++kind) {
      if (Outcome next = TryUnder(check, kind); !is_inapplicable(next)) outcome = std::move(next);
    }
    return outcome;
  }

  void Add(const Outcome& outcome) {
    report_.outcomes.push_back(outcome);
    if (outcome.grade == Grade::kPass) session_.passed.insert(outcome.check.id);
    if (options_.on_outcome) options_.on_outcome(outcome);
  }

  void RunCheck(const Check& check) {
    if (options_.on_start) options_.on_start(InfoOf(check));
    session_.to_come.erase(check.id);
    const TimePoint start = std::chrono::steady_clock::now();
    Outcome outcome = Try(check);
    outcome.took = Since(start);
    Add(outcome);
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
  Kinds kinds_;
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
  if (!options.controller_command.empty() && !options.controller_endpoint)
    return Usage("--controller-command needs --controller-endpoint");
  if (options.volume) CSI_TRY(CheckHandle(*options.volume));
  return Runner(options, call).Run();
}

}  // namespace csi_shim::conformance
