// What a run found, and the ways to print it. Text in here is already free of secrets.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/time.h"

namespace csi_shim::conformance {

// kMust is for the specification's MUST and for loss of data.
enum class Level { kMust, kShould };

struct CheckInfo {
  std::string id;  // "<group>.<name>"
  Level level = Level::kMust;
  std::string section;  // Of the specification.
  std::string rule;
  std::vector<std::string> needs;  // Without which it is skipped.
};

enum class Grade { kPass, kFail, kSkip, kWaived };

// Why a check did not run to its end.
enum class Omission {
  kInapplicable,  // The driver, or the run, lacks what it needs.
  kLeftOut,       // By --skip.
  kBlocked,       // By another check's fault.
  kUnfinished,    // By a hang, a dead driver or an interruption.
};

struct MadeCall {
  std::string summary;
  std::string command;  // Sends the whole request. Empty for what a check did by itself.
};

struct Outcome {
  CheckInfo check;
  Grade grade = Grade::kPass;
  Duration took{};
  bool fails_run = false;
  std::string earlier;  // The check that blocks it, or whose fault its failure may share.

  // For a skip.
  Omission omission = Omission::kInapplicable;
  std::string reason;

  // For a failure, waived or not.
  std::string expected;
  std::string seen;
  std::vector<MadeCall> calls;
  std::vector<std::string> log;  // The last lines that the driver printed meanwhile.
  std::string rerun;
  std::vector<std::string> undo;  // The commands that undo what --keep has left.
};

// What the exit code and every form of the report go by.
enum class Standing { kPass, kFail, kIncomplete };

struct Report {
  std::string driver;  // Its name and version, if it gave them.
  std::vector<Outcome> outcomes;
  std::vector<std::string> leftovers;  // What clean-up could not undo.
  std::vector<std::string> warnings;
  std::string cut_short;  // Why checks that should have run did not. Or empty.
  Duration took{};

  Standing standing() const;
};

std::string_view NameOf(Level level);
std::string_view NameOf(Grade grade);
std::string_view NameOf(Omission omission);
std::string_view NameOf(Standing standing);

// One line for an outcome: the rule, why it was skipped, or what was expected and seen.
std::string MessageOf(const Outcome& outcome);

// All that a driver's author needs to know of one failure, as indented lines.
std::string ExplainFailure(const Outcome& outcome);
// Every failure, what did not run and why, the counts and the verdict.
std::string Summarize(const Report& report);

std::string ToJson(const Report& report);
std::string ToJson(const std::vector<CheckInfo>& checks);
// The ids that failed in a report that ToJson made.
Result<std::set<std::string>> FailuresIn(std::string_view json);
std::string ToJunit(const Report& report);
// The table in the manual.
std::string ToMarkdown(const std::vector<CheckInfo>& checks);

}  // namespace csi_shim::conformance
