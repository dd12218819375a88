// Each fault fails its own check, to which any other failure points, and what is legal fails none.
#include <cstdlib>
#include <set>

#include "conformance/bench.h"

namespace csi_shim::test {
namespace {

using conformance::Grade;

std::vector<std::string> NamesOf(const std::vector<Quirk>& quirks) {
  std::vector<std::string> names;
  names.reserve(quirks.size());
  for (const Quirk& quirk : quirks) names.push_back(quirk.name);
  return names;
}

std::vector<std::string> AllIds() {
  std::vector<std::string> ids;
  for (const auto& check : Must(conformance::ListChecks())) ids.push_back(check.id);
  return ids;
}

// Every quirk against every check, restarts included, takes minutes.
bool IsThorough() { return std::getenv("CSI_SHIM_TEST_THOROUGH") != nullptr; }

// Those that get in the way of many checks always meet them all.
bool ReachesFar(const Quirk& fault) {
  const std::set<std::string> names = {
      "NodeCapabilitiesBreak", "StageBreaks",   "PublishMountsNothing", "UnpublishLeavesMount",
      "UnpublishLosesData",    "PublishStacks", "NeverReadOnly"};
  return names.contains(fault.name);
}

class WithQuirk : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (quirk.needs == Quirk::Needs::kRoot || quirk.needs == Quirk::Needs::kLoopDevices) {
      SKIP_WITHOUT_ROOT();
    }
    bench = std::make_unique<Bench>(quirk.name,
                                    IsThorough() || quirk.needs == Quirk::Needs::kOwnProcess);
    bench->options.only = AllIds();
  }

  Quirk quirk = QuirkNamed(GetParam());
  std::unique_ptr<Bench> bench;
};

class Fault : public WithQuirk {};
class Variety : public WithQuirk {};

INSTANTIATE_TEST_SUITE_P(Conformance, Fault, testing::ValuesIn(NamesOf(Faults())),
                         [](const auto& one) { return one.param; });
INSTANTIATE_TEST_SUITE_P(Conformance, Variety, testing::ValuesIn(NamesOf(Varieties())),
                         [](const auto& one) { return one.param; });

TEST_P(Fault, FailsItsCheckAndNoOther) {
  if (!IsThorough() && !ReachesFar(quirk)) {
    bench->options.only = {quirk.check, quirk.check.substr(0, quirk.check.find('.'))};
    if (quirk.check.starts_with("crash.")) bench->options.only = {"crash.reverse", quirk.check};
  }
  // The watch ends when the mount appears, so a long one only covers a slow machine.
  bench->options.on_start = [&](const conformance::CheckInfo& check) {
    bench->options.late_mount_watch = std::chrono::seconds(check.id == quirk.check ? 30 : 0);
  };
  const conformance::Report report = bench->Run();
  EXPECT_THAT(FirstFailuresOf(report), ElementsAre(quirk.check)) << Summarize(report);
  EXPECT_EQ(report.cut_short, "");
  EXPECT_THAT(MountsUnder(bench->options.work_parent), IsEmpty());
}

TEST_P(Variety, PassesAndLeavesNothing) {
  const bool creates = quirk.name != "HasNoController";
  if (!creates) bench->UseExistingVolume();
  const conformance::Report report = bench->Run();
  EXPECT_THAT(IdsWith(Grade::kFail, report), IsEmpty()) << Summarize(report);
  EXPECT_THAT(IdsWith(Grade::kPass, report),
              testing::IsSupersetOf({"publish.mounts", "data.survives-unpublish"}));
  EXPECT_THAT(report.leftovers, IsEmpty());
  EXPECT_THAT(bench->Remains(), SizeIs(creates ? 0 : 1));
}

class PublicBug : public testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(Conformance, PublicBug, testing::ValuesIn(NamesOf(PublicBugs())),
                         [](const auto& one) { return one.param; });

TEST_P(PublicBug, FailsTheRun) {
  SKIP_WITHOUT_ROOT();
  const std::string check = QuirkNamed(GetParam()).check;
  Bench bench(GetParam(), /*own_process=*/true);
  bench.options.is_quick = false;
  if (!IsThorough()) bench.options.only = {check};
  const conformance::Report report = bench.Run();
  EXPECT_EQ(OutcomeOf(check, report).grade, Grade::kFail) << Summarize(report);
  EXPECT_TRUE(OutcomeOf(check, report).fails_run);
}

TEST(Conformance, EveryCheckHasAFault) {
  std::set<std::string> covered;
  for (const auto list : {Faults, PublicBugs}) {
    for (const Quirk& fault : list()) covered.insert(fault.check);
  }
  EXPECT_THAT(covered, testing::UnorderedElementsAreArray(AllIds()));
}

TEST(Conformance, ChecksThatTheBuiltInDriverSkipsCanPass) {
  Bench bench("AttachesReadOnlyWithinLimit");
  bench.options.only = {"conflict.attach", "attach.limit"};
  EXPECT_THAT(IdsWith(Grade::kPass, bench.Run()), SizeIs(2));
  Bench able("HasEveryCapability");
  able.options.only = {
      "snapshot",        "clone",           "group",         "list",           "modify",
      "capacity",        "health",          "arguments",     "unknown-volume", "unknown-snapshot",
      "nothing-to-undo", "create.topology", "kubelet.inline"};
  EXPECT_THAT(IdsWith(Grade::kPass, able.Run()),
              SizeIs(Must(conformance::ListChecks(able.options.only)).size()));
}

TEST(Conformance, AHistoryIsShrunkToItsShortestSequence) {
  for (const std::uint64_t seed : {1, 2}) {
    Bench bench("KeepsATargetReadOnly");
    bench.options.only = {"history.calls"};
    bench.options.seed = seed;
    EXPECT_THAT(OutcomeOf("history.calls", bench.Run()).seen,
                testing::MatchesRegex(
                    "after 6 actions .create v.; attach v.; stage v.; publish read-only v./t.; "
                    "unpublish v./t.; publish v./t.., .* is read-only"));
    EXPECT_THAT(bench.Remains(), IsEmpty());
  }
}

}  // namespace
}  // namespace csi_shim::test
