// What a run found, and the ways to print it. Text in here is already free of secrets.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/time.h"

namespace csi_shim::conformance {

// kMust is for the specification's MUST, for data that is lost or leaked, and for what Kubernetes
// cannot do without.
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
  std::string under;  // The access type or the filesystem, in a run that has several.
  std::string expected;
  std::string seen;
  std::vector<MadeCall> calls;
  std::vector<std::string> log;  // The last lines that the driver printed meanwhile.
  std::string rerun;
  std::vector<std::string> undo;  // The commands that undo what --keep has left.
};

struct ProcessUsage {
  std::int64_t descriptors = 0;
  std::int64_t threads = 0;
  std::int64_t children = 0;
  std::int64_t resident_bytes = 0;
};

// What --load has measured.
struct LoadReport {
  int volumes = 0;
  Duration took{};
  std::map<std::string, std::vector<std::chrono::microseconds>> latencies;  // By method.
  std::optional<ProcessUsage> before;  // Of the node's process, if we can see it.
  std::optional<ProcessUsage> after;
};

// Of one method's calls. Times are in milliseconds.
struct Latency {
  std::string method;
  std::size_t calls = 0;
  double median = 0;
  double p99 = 0;
  double most = 0;
};
std::vector<Latency> LatenciesOf(const LoadReport& load);
// Such as "descriptors 9 to 9, threads 5 to 12". Empty if the process could not be seen.
std::string DescribeGrowth(const LoadReport& load);

// What the exit code and every form of the report go by.
enum class Standing { kPass, kFail, kIncomplete };

struct Report {
  std::string driver;              // Its name and version, if it gave them.
  std::vector<std::string> kinds;  // The access types and filesystems that were checked.
  std::optional<LoadReport> load;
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
// Such as "120 passed, 1 failed (1 must), 0 waived, 30 skipped, in 41s".
std::string CountOutcomes(const Report& report);

// Every failure, what did not run and why, the counts and the verdict.
std::string Summarize(const Report& report);

std::string ToJson(const Report& report);
std::string ToJson(const std::vector<CheckInfo>& checks);
// The ids that failed in a report that ToJson made.
Result<std::set<std::string>> FailuresIn(std::string_view json);
std::string ToJunit(const Report& report);
std::string ToMarkdown(const Report& report);

}  // namespace csi_shim::conformance
