#include "planner/planner.h"

#include <algorithm>
#include <array>
#include <random>

#include "support/expect.h"

namespace csi_shim::test {
namespace {

using GoalKind = Goal::Kind;

AbsolutePath OwnTarget() { return AbsolutePath() / "own"; }

Goal GoalOf(GoalKind kind) { return {.kind = kind, .target = OwnTarget()}; }

struct Row {
  Phase attach = Phase::kAbsent;
  Phase stage = Phase::kAbsent;
  MountState staging = MountState::kBare;
  Phase publish = Phase::kAbsent;
  MountState target = MountState::kBare;
};

Facts FactsFor(const Row& row) {
  Facts facts = {.attachment = {.phase = row.attach},
                 .staging = {.phase = row.stage, .mount = row.staging},
                 .target = {.path = OwnTarget(), .phase = row.publish, .mount = row.target}};
  if (row.publish != Phase::kAbsent) facts.target.owner = kManualOwner;
  return facts;
}

void AddOtherUser(Facts& facts, Phase phase, MountState mount) {
  facts.other_users = 1;
  facts.other_user = {
      .path = AbsolutePath() / "other", .phase = phase, .owner = "other", .mount = mount};
}

struct Abilities {
  bool attaches = true;
  bool stages = true;
};

// Whether the driver may hold something for a record in that phase.
bool MayHold(Phase phase) {
  return phase != Phase::kAbsent && phase != Phase::kUnsent && phase != Phase::kUndone;
}

// The test's own idea of what each step does, from the specification and the manual.
class World {
 public:
  World(Facts facts, Goal goal, Abilities driver)
      : facts_(std::move(facts)), goal_(std::move(goal)), driver_(driver) {}

  const Facts& facts() const { return facts_; }

  void Answer(Step question) {
    if (question == Step::kAskDriver) {
      facts_.attempt.request = {.stages = driver_.stages};
      if (facts_.target.phase != Phase::kAbsent)
        facts_.attempt.request->earlier_target_options.emplace();
    }
    if (question == Step::kAskAttacher) facts_.attempt.attaches = driver_.attaches;
    if (question == Step::kAskNode) facts_.node.emplace();
    if (question == Step::kProbe) facts_.attempt.is_probed = true;
    if (question == Step::kCompareViews) facts_.same_view = Result<void>();
    if (question == Step::kFindBinds) facts_.binds.emplace();
    if (question == Step::kFindHoldersBeforeCall) facts_.holders_before_call.emplace();
    if (question == Step::kFindHolders) facts_.holders.emplace();
    if (question == Step::kSearchNamespaces) facts_.unmounted_everywhere = Result<void>();
    if (question == Step::kAskOtherReaders) facts_.is_needed_by_others = true;
  }

  void Take(const Decision& decision, bool fails) {
    Remember(facts_.attempt, goal_, decision, fails ? Failed("scripted") : Result<void>(), {});
    facts_.holders = facts_.holders_before_call = std::nullopt;
    const Step step = decision.step;
    TargetFacts& target =
        decision.path == facts_.other_user.path ? facts_.other_user : facts_.target;
    if (step == Step::kAttach || step == Step::kDetach) {
      MountState none = MountState::kBare;
      Call(step, fails, facts_.attachment.phase, none);
    } else if (step == Step::kStage && !driver_.stages && !fails) {
      facts_.staging.phase = Phase::kSkipped;
    } else if (step == Step::kStage || step == Step::kUnstage) {
      Call(step, fails, facts_.staging.phase, facts_.staging.mount);
    } else if (step == Step::kPublish || step == Step::kUnpublish) {
      Call(step, fails, target.phase, target.mount);
    } else if (step == Step::kRecordRequest && goal_.HasTarget() &&
               facts_.target.phase == Phase::kAbsent) {
      facts_.target.phase = Phase::kUnsent;
      facts_.target.owner = goal_.owner;
    } else if (step == Step::kReleaseTarget) {
      facts_.target.phase = Phase::kAbsent;
      facts_.target.is_released = true;
    } else if (step == Step::kRemoveVolData) {
      facts_.staging = {};
    } else if (step == Step::kRemoveAttachment) {
      facts_.attachment = {};
    }
  }

 private:
  static void Call(Step step, bool fails, Phase& phase, MountState& mount) {
    phase = fails ? Phase::kUncertain : IsForwardCall(step) ? Phase::kDone : Phase::kUndone;
    if (!fails) mount = IsForwardCall(step) ? MountState::kMounted : MountState::kBare;
  }

  Facts facts_;
  Goal goal_;
  Abilities driver_;
};

// The calls when each succeeds, or "refused" after those before it.
std::string PlanOf(const Facts& facts, const Goal& goal, Abilities driver = {}) {
  std::string words;
  const auto add = [&](std::string_view word) {
    words.append(words.empty() ? "" : " ").append(word);
  };
  for (World world(facts, goal, driver);;) {
    const auto next = NextStep(world.facts(), goal);
    if (!next) add("refused");
    if (!next || next->step >= Step::kDone) return words;
    if (IsVolumeCall(next->step)) add(NameOf(next->step));
    IsQuestion(next->step) ? world.Answer(next->step) : world.Take(*next, /*fails=*/false);
  }
}

TEST(Planner, MountTakesWhatIsNotConfirmedAndSound) {
  constexpr Phase kDone = Phase::kDone;
  constexpr Phase kLapsed = Phase::kLapsed;
  using enum MountState;
  const std::vector<std::pair<Row, std::string>> cases = {
      {{}, "attach stage publish"},
      {{kDone, kDone, kMounted, kDone, kMounted}, ""},
      {{kDone, kDone, kMounted, Phase::kUnsent}, "publish"},
      {{kDone, Phase::kUncertain}, "stage publish"},
      {{kDone, Phase::kSkipped}, "stage publish"},
      {{kLapsed, kLapsed, kLost, kLapsed, kLost}, "attach stage publish"},
      {{kDone, kDone, kMounted, kDone, kLost}, "publish"},
      {{kDone, kDone, kLost, kDone, kMounted}, "stage"},
      {{kDone, kDone, kMounted, kDone, kBroken}, "unpublish publish"},
      {{kDone, kDone, kMounted, Phase::kUncertain, kStacked}, "unpublish publish"},
      {{kDone, kDone, kBroken, kDone, kMounted}, "unpublish unstage stage publish"},
      {{kDone, kDone, kBroken, Phase::kUnsent}, "unstage stage publish"}};
  for (const auto& [row, plan] : cases) {
    EXPECT_EQ(PlanOf(FactsFor(row), GoalOf(GoalKind::kMount)), plan);
  }
  EXPECT_EQ(PlanOf(FactsFor({}), GoalOf(GoalKind::kMount), {.attaches = false}), "stage publish");
}

TEST(Planner, NoRestageTakesAVolumeFromOthers) {
  Facts facts = FactsFor({Phase::kDone, Phase::kDone, MountState::kBroken});
  AddOtherUser(facts, Phase::kDone, MountState::kMounted);
  Goal goal = GoalOf(GoalKind::kMount);
  EXPECT_EQ(PlanOf(facts, goal), "refused");
  goal.may_interrupt_others = true;
  EXPECT_EQ(PlanOf(facts, goal), "unpublish unstage stage publish");
}

TEST(Planner, UnmountStopsAtAnotherUserOrAPinnedStep) {
  const auto plan_with = [](const std::function<void(Facts&)>& change) {
    Facts facts = FactsFor(
        {Phase::kDone, Phase::kDone, MountState::kMounted, Phase::kDone, MountState::kMounted});
    change(facts);
    return PlanOf(facts, GoalOf(GoalKind::kUnmount));
  };
  EXPECT_EQ(plan_with([](Facts&) {}), "unpublish unstage detach");
  EXPECT_EQ(plan_with([](Facts& facts) { facts.target = {.is_released = true}; }),
            "unstage detach");
  EXPECT_EQ(plan_with([](Facts& facts) { AddOtherUser(facts, Phase::kUnsent, MountState::kBare); }),
            "unpublish");
  EXPECT_EQ(plan_with([](Facts& facts) { facts.staging.ownership.pinned = true; }), "unpublish");
  EXPECT_EQ(plan_with([](Facts& facts) { facts.attachment.ownership.pinned = true; }),
            "unpublish unstage");
  EXPECT_EQ(plan_with([](Facts& facts) { facts.staging = {}; }), "unpublish detach");
}

TEST(Planner, OnlyAFirstCallThatIsTurnedDownLeavesNothing) {
  for (int status = 0; status <= 17; ++status) {
    SCOPED_TRACE(status);
    const bool is_passing = std::ranges::count(std::array{1, 4, 8, 10, 14}, status) > 0;
    const bool may_have_acted = std::ranges::count(std::array{0, 2, 13, 15, 17}, status) > 0;
    const Error error = {.code = is_passing ? ErrorCode::kRetry : ErrorCode::kFailed,
                         .grpc_status = status};
    const Aftermath first = AfterFailedCall(error, true, false);
    EXPECT_EQ(first.phase, is_passing || may_have_acted ? Phase::kUncertain : Phase::kUnsent);
    EXPECT_EQ(first.is_final, !is_passing);
    for (const Aftermath& other :
         {AfterFailedCall(error, false, false), AfterFailedCall(error, true, true)}) {
      EXPECT_EQ(other.phase, Phase::kUncertain);
      EXPECT_FALSE(other.is_final);
    }
  }
}

// Why a user's record forbids a reverse step here. Null if none does.
const char* Forbids(const Facts& facts, const Goal& goal, const Decision& next) {
  const bool has_users = facts.other_users > 0 || facts.target.phase != Phase::kAbsent;
  const bool is_staged = facts.staging.phase != Phase::kAbsent || IsMounted(facts.staging.mount);
  const bool is_forward = goal.IsForward();
  if (facts.is_confirmed_elsewhere && !facts.same_view && !IsQuestion(next.step))
    return "a blind step";
  if ((next.step == Step::kUnpublish && next.path == facts.target.path &&
       facts.target.mount == MountState::kForeign) ||
      (next.step == Step::kUnstage && facts.staging.mount == MountState::kForeign)) {
    return "a stranger's mount";
  }
  if ((next.step == Step::kReleaseTarget && facts.target.has_other_readers) ||
      (next.step == Step::kRemoveVolData && facts.staging.has_other_readers &&
       facts.staging.phase != Phase::kAbsent)) {
    return "a record that kubelet needs";
  }
  switch (next.step) {
    case Step::kUnpublish:
      if (next.path == facts.other_user.path) {
        return goal.may_interrupt_others ? nullptr : "another's target";
      }
      return facts.target.has_content ? "the user's files" : nullptr;
    case Step::kUnstage:
      if (facts.staging.phase == Phase::kAbsent && !is_forward) return "no record";
      if (IsMounted(facts.target.mount) && MayHaveActed(facts.target.phase)) return "published";
      if (IsMounted(facts.other_user.mount)) return "published for another";
      [[fallthrough]];
    case Step::kRemoveVolData:
      if (is_forward) return nullptr;
      if (goal.kind == GoalKind::kUnmount && facts.staging.ownership.pinned) return "pinned";
      return has_users ? "a user" : nullptr;
    case Step::kDetach:
    case Step::kRemoveAttachment:
      if (is_forward) return MayHaveActed(facts.attachment.phase) ? "a mount detaches" : nullptr;
      if (goal.kind == GoalKind::kUnmount && facts.attachment.ownership.pinned) return "pinned";
      return has_users || is_staged ? "in use" : nullptr;
    default:
      return nullptr;
  }
}

// Why the records must not lose this one, or the driver must not get this call yet. Null if all is
// well.
const char* ComesTooSoon(const Facts& facts, const Goal& goal, Step step) {
  const bool is_attached =
      facts.attachment.phase == Phase::kAbsent || facts.attachment.phase == Phase::kDone;
  const bool is_staged =
      facts.staging.phase == Phase::kDone || facts.staging.phase == Phase::kSkipped;
  if ((step == Step::kStage || step == Step::kPublish) && !is_attached)
    return "no attachment of this boot";
  if (step == Step::kPublish && !is_staged) return "no stage of this boot";
  if (step == Step::kPublish && facts.target.phase == Phase::kAbsent)
    return "no record of the target";
  if (step == Step::kPublish && facts.attempt.request->stages &&
      facts.staging.mount != MountState::kMounted && facts.staging.mount != MountState::kBare) {
    return "a publish from a staging path that is not sound";
  }
  const bool drops = (step == Step::kReleaseTarget && MayHold(facts.target.phase)) ||
                     (step == Step::kRemoveVolData && MayHold(facts.staging.phase)) ||
                     (step == Step::kRemoveAttachment && MayHold(facts.attachment.phase));
  return drops && !goal.force ? "a record that no reverse call has confirmed" : nullptr;
}

const char* FallsShort(const Facts& facts, const Goal& goal) {
  const bool is_published =
      facts.target.phase == Phase::kDone &&
      (facts.target.mount == MountState::kMounted || facts.target.mount == MountState::kBare);
  if (goal.IsForward())
    return goal.HasTarget() && !is_published ? "done, and not published" : nullptr;
  if (goal.HasTarget()) return MayHold(facts.target.phase) ? "done, and still published" : nullptr;
  if (MayHold(facts.staging.phase)) return "done, and still staged";
  return goal.kind != GoalKind::kUnstage && MayHold(facts.attachment.phase)
             ? "done, and still attached"
             : nullptr;
}

// Follows the plan, with the call `failing` failing each time. Gives what is wrong with it, if any.
const char* Walk(const Facts& start, const Goal& goal, Abilities driver, Step failing) {
  constexpr int kLongestPlan = 32;
  World world(start, goal, driver);
  for (int steps = 0; steps < kLongestPlan; ++steps) {
    const Facts& facts = world.facts();
    const auto next = NextStep(facts, goal);
    if (!next || next->step == Step::kWait) return nullptr;
    if (next->step == Step::kDone) return FallsShort(facts, goal);
    if (const char* reason = Forbids(facts, goal, *next)) return reason;
    if (const char* reason = ComesTooSoon(facts, goal, next->step)) return reason;
    IsQuestion(next->step) ? world.Answer(next->step) : world.Take(*next, next->step == failing);
  }
  return "it does not end";
}

// Takes one digit after another off a number, to choose each fact by.
class Combination {
 public:
  explicit Combination(std::size_t number) : rest_(number) {}

  template <typename T>
  T Of(std::initializer_list<T> choices) {
    const T chosen = choices.begin()[rest_ % choices.size()];
    rest_ /= choices.size();
    return chosen;
  }
  bool IsPastTheLast() const { return rest_ > 0; }

 private:
  std::size_t rest_;
};

Row ChooseRow(Combination& choose, const Goal& goal) {
  using enum Phase;
  using enum MountState;
  const auto phases = {kAbsent, kUnsent, kUndone, kSkipped, kUncertain, kLapsed, kDone};
  const auto mounts = {kBare, kLost, kMounted, kStacked, kBroken, kHung, kForeign};
  Row row;
  row.attach = choose.Of(phases);
  row.stage = choose.Of(phases);
  row.staging = choose.Of(mounts);
  if (goal.HasTarget()) {
    row.publish = choose.Of(phases);
    row.target = choose.Of(mounts);
  }
  return row;
}

Facts ChooseFacts(const Row& row, Combination& choose, const Goal& goal) {
  using enum Phase;
  using enum MountState;
  Facts facts = FactsFor(row);
  facts.target.is_linked = true;
  facts.target.is_released = row.publish == kAbsent;
  const int other = choose.Of({0, 1, 2});
  if (other > 0) AddOtherUser(facts, other == 1 ? kUnsent : kDone, other == 1 ? kBare : kMounted);
  const int oddity = choose.Of({0, 1, 2, 3, 4, 5, 6});
  facts.staging.ownership.pinned = oddity == 1 && row.stage != kAbsent;
  facts.attachment.ownership.pinned = oddity == 2 && row.attach != kAbsent;
  facts.target.has_content = oddity == 3 && goal.HasTarget() && !IsMounted(row.target);
  if (oddity == 4 && row.stage != kAbsent) facts.staging.damage = "cut short";
  if (oddity == 5) facts.target.is_released = false;
  facts.target.has_other_readers = oddity == 6 && !goal.IsForward() && row.publish != kAbsent;
  facts.staging.has_other_readers = oddity == 6 && !goal.IsForward();
  facts.is_confirmed_elsewhere = oddity == 2;
  facts.target.is_exposed = oddity == 1;
  return facts;
}

class EveryCombination : public testing::TestWithParam<GoalKind> {};

// Every phase and mount state of each record, each with several draws of the other facts.
TEST_P(EveryCombination, ReachesItsGoalOrRefusesAndBreaksNoRule) {
  std::minstd_rand random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const std::size_t draws = GoalOf(GetParam()).HasTarget() ? 6 : 300;
  std::size_t number = 0;
  for (;; ++number) {
    Goal goal = GoalOf(GetParam());
    Combination rows(number / draws);
    const Row row = ChooseRow(rows, goal);
    if (rows.IsPastTheLast()) break;
    Combination choose(random());
    const Facts facts = ChooseFacts(row, choose, goal);
    const bool is_varied = choose.Of({false, true});
    goal.force = is_varied && !goal.IsForward();
    goal.is_declared = goal.may_interrupt_others = is_varied && goal.kind == GoalKind::kMount;
    const Abilities driver = {choose.Of({true, false}),
                              !goal.IsForward() || choose.Of({true, false})};
    const Step failing =
        goal.IsForward()
            ? choose.Of({Step::kDone, Step::kDone, Step::kAttach, Step::kStage, Step::kPublish,
                         Step::kUnpublish})
            : choose.Of({Step::kDone, Step::kUnpublish, Step::kUnstage, Step::kDetach});
    const char* fault = Walk(facts, goal, driver, failing);
    ASSERT_EQ(fault, nullptr) << fault << ", in combination " << number;
  }
  EXPECT_GT(number, 100'000);
}

INSTANTIATE_TEST_SUITE_P(Planner, EveryCombination,
                         testing::Values(GoalKind::kAttach, GoalKind::kStage, GoalKind::kPublish,
                                         GoalKind::kMount, GoalKind::kUnpublish, GoalKind::kUnmount,
                                         GoalKind::kUnstage, GoalKind::kDetach, GoalKind::kDelete));

}  // namespace
}  // namespace csi_shim::test
