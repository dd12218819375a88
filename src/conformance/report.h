// What a run found, and the ways to print it. Text in here is already free of secrets.
#pragma once

#include <string>
#include <string_view>
#include <vector>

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

struct Outcome {
  CheckInfo check;
  Grade grade = Grade::kPass;
  Duration took{};
  std::string reason;  // For a skip.

  // For a failure, waived or not.
  std::string expected;
  std::string seen;
  std::vector<std::string> calls;
  std::string rerun;
};

struct Report {
  std::string driver;  // Its name and version, if it gave them.
  std::vector<Outcome> outcomes;
  std::vector<std::string> leftovers;  // What clean-up could not undo.
  std::string cut_short;               // Why checks that should have run did not. Or empty.
  Duration took{};

  bool BreaksAMust() const;
};

std::string_view NameOf(Level level);
std::string_view NameOf(Grade grade);

// One line for an outcome: the rule, why it was skipped, or what was expected and seen.
std::string MessageOf(const Outcome& outcome);

// All that a driver's author needs to know of one failure, as indented lines.
std::string ExplainFailure(const Outcome& outcome);
// Every failure, the leftovers and the counts.
std::string Summarize(const Report& report);

std::string ToJson(const Report& report);
std::string ToJson(const std::vector<CheckInfo>& checks);
std::string ToJunit(const Report& report);
// The table in the manual.
std::string ToMarkdown(const std::vector<CheckInfo>& checks);

}  // namespace csi_shim::conformance
