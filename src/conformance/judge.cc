#include "conformance/judge.h"

#include "base/text.h"

namespace csi_shim::conformance {
namespace {

bool IsWaived(const Options& options, const std::string& id) {
  return IsNamed({.id = id}, options.waived) || options.known_failures.contains(id);
}

std::string SuspectAmong(const Session& session, const Check& check, const Verdict& verdict) {
  for (const auto* suspects : {&verdict.suspects(), &check.same_fault_as}) {
    for (const std::string& id : *suspects) {
      if (session.failed.contains(id)) return id;
    }
  }
  // A status can be wrong for any reason, and a rule of the model is more telling.
  const auto first = session.first_to_expect.find(verdict.expected());
  return verdict.code() == grpc::OK && first != session.first_to_expect.end() ? first->second : "";
}

std::vector<std::string> EndOfLog(Trial& trial) {
  constexpr std::size_t kMostLines = 50;
  // A secret can span lines, so the text is cut only once it is hidden.
  const std::string text = trial.session().redactor.Redact(Trim(trial.Output()));
  if (text.empty()) return {};
  const auto all = Split(text, '\n');
  std::vector<std::string> lines;
  for (std::size_t i = all.size() - std::min(all.size(), kMostLines); i < all.size(); ++i) {
    lines.push_back(trial.session().Show(all[i]));
  }
  return lines;
}

void AddEvidence(Outcome& outcome, Trial& trial, const Verdict& verdict) {
  const Session& session = trial.session();
  outcome.expected = session.Clean(verdict.expected());
  outcome.seen = session.Clean(verdict.seen());
  for (const auto& [text, rpc, subject] : trial.deeds()) {
    outcome.calls.push_back({session.Clean(text), rpc ? session.CallCommand(*rpc, subject) : ""});
  }
  outcome.log = EndOfLog(trial);
  outcome.rerun = trial.options().command_line;
  trial.companions().erase(trial.check());
  for (const std::string& id : trial.companions()) outcome.rerun += " --only " + id;
  outcome.rerun += " --only " + trial.check();
}

}  // namespace

Outcome Judge(const Check& check, Trial& trial, const Verdict& verdict) {
  Outcome outcome{.check = InfoOf(check)};
  if (verdict) return outcome;
  Session& session = trial.session();
  if (verdict.is_grave()) outcome.check.level = Level::kMust;
  const bool counts = (outcome.check.level == Level::kMust || trial.options().is_strict) &&
                      !IsWaived(trial.options(), check.id);
  if (verdict.kind() == Verdict::Kind::kFail && !session.IsKnown(verdict)) {
    outcome.grade = IsWaived(trial.options(), check.id) ? Grade::kWaived : Grade::kFail;
    outcome.fails_run = counts;
    outcome.earlier = SuspectAmong(session, check, verdict);
    AddEvidence(outcome, trial, verdict);
    session.failed.emplace(check.id, verdict.code());
    if (verdict.code() == grpc::OK) session.first_to_expect.emplace(verdict.expected(), check.id);
    return outcome;
  }
  outcome.grade = Grade::kSkip;
  outcome.reason = session.Clean(verdict.seen());
  if (verdict.kind() >= Verdict::Kind::kUnfinished) outcome.omission = Omission::kUnfinished;
  if (verdict.kind() == Verdict::Kind::kUnfinished && session.cut_short.empty())
    session.cut_short = outcome.reason;
  if (verdict.kind() == Verdict::Kind::kTroubled)
    session.warnings.insert(fmt::format("{} could not be made, by no fault of the driver's: {}",
                                        check.id, outcome.reason));
  if (verdict.kind() == Verdict::Kind::kFail) {
    outcome.omission = Omission::kBlocked;
    outcome.earlier = verdict.obstacle();
    outcome.reason = fmt::format("blocked by {}: {}", outcome.earlier, outcome.reason);
    outcome.fails_run = counts && !IsWaived(trial.options(), outcome.earlier);
  }
  return outcome;
}

}  // namespace csi_shim::conformance
