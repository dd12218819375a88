#include "model/planner.h"

#include <algorithm>
#include <array>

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

void Answer(Facts& facts, Step question, Facts::Capabilities driver) {
  if (question == Step::kAskDriver) facts.driver = driver;
  if (question == Step::kProbe) facts.is_probed = true;
  if (question == Step::kCompareViews) facts.same_view = Result<void>();
  if (question == Step::kFindBinds) facts.binds.emplace();
  if (question == Step::kFindHoldersBeforeCall) facts.holders_before_call.emplace();
  if (question == Step::kFindHolders) facts.holders.emplace();
  if (question == Step::kSearchNamespaces) facts.unmounted_everywhere = Result<void>();
  if (question == Step::kAskKubelet) facts.kubelet_needs_record = true;
}

// The calls when each succeeds, or "refused" after those before it.
std::string PlanOf(Facts facts, const Goal& goal, Facts::Capabilities driver = {true, true}) {
  std::string words;
  const auto add = [&](std::string_view word) {
    words.append(words.empty() ? "" : " ").append(word);
  };
  while (true) {
    const auto next = NextStep(facts, goal);
    if (!next) add("refused");
    if (!next || next->step >= Step::kDone) return words;
    if (IsVolumeCall(next->step)) add(NameOf(next->step));
    IsQuestion(next->step) ? Answer(facts, next->step, driver) : Predict(facts, *next);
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
  EXPECT_EQ(PlanOf(FactsFor({}), GoalOf(GoalKind::kMount), {.stages = true}), "stage publish");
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
  if ((next.step == Step::kReleaseTarget && facts.target.is_kubelets) ||
      (next.step == Step::kRemoveStaging && facts.staging.is_kubelets_device &&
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
    case Step::kRemoveStaging:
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

// Follows the plan, with the call `failing` failing each time. Gives what is wrong with it, if any.
const char* Walk(Facts facts, const Goal& goal, Facts::Capabilities driver, Step failing) {
  constexpr int kLongestPlan = 24;
  for (int steps = 0; steps < kLongestPlan; ++steps) {
    const auto next = NextStep(facts, goal);
    if (!next || next->step >= Step::kDone) return nullptr;
    if (const char* reason = Forbids(facts, goal, *next)) return reason;
    if (IsQuestion(next->step)) {
      Answer(facts, next->step, driver);
    } else if (next->step == failing) {
      facts.taken.insert(failing);
      facts.failure = {failing, {}};
    } else {
      Predict(facts, *next);
      if (IsVolumeCall(next->step) && !goal.IsForward()) facts.failure.reset();
    }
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

Facts ChooseFacts(Combination& choose, const Goal& goal) {
  using enum Phase;
  using enum MountState;
  Row row;
  row.attach = choose.Of({kAbsent, kUncertain, kDone});
  row.stage = choose.Of({kAbsent, kSkipped, kUncertain, kDone});
  row.staging = choose.Of({kBare, kLost, kMounted, kBroken, kHung, kForeign});
  if (goal.HasTarget()) {
    row.publish = choose.Of({kAbsent, kUnsent, kUncertain, kDone});
    row.target = choose.Of({kBare, kLost, kMounted, kStacked, kForeign});
  }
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
  facts.target.is_kubelets = oddity == 6 && !goal.IsForward() && row.publish != kAbsent;
  facts.staging.is_kubelets_device = oddity == 6 && !goal.IsForward();
  facts.is_confirmed_elsewhere = oddity == 2;
  facts.target.is_exposed = oddity == 1;
  return facts;
}

class EveryCombination : public testing::TestWithParam<GoalKind> {};

TEST_P(EveryCombination, EndsAndTakesNoReverseStepThatAUsersRecordForbids) {
  std::size_t number = 0;
  for (;; ++number) {
    Combination choose(number);
    Goal goal = GoalOf(GetParam());
    const Facts facts = ChooseFacts(choose, goal);
    const bool is_varied = choose.Of({false, true});
    goal.force = is_varied && !goal.IsForward();
    goal.is_declared = goal.may_interrupt_others = is_varied && goal.kind == GoalKind::kMount;
    const bool stages = !goal.IsForward() || choose.Of({true, false});
    const Step failing =
        goal.IsForward()
            ? choose.Of({Step::kDone, Step::kStage})
            : choose.Of({Step::kDone, Step::kUnpublish, Step::kUnstage, Step::kDetach});
    if (choose.IsPastTheLast()) break;
    const char* fault = Walk(facts, goal, {goal.kind == GoalKind::kMount, stages}, failing);
    ASSERT_EQ(fault, nullptr) << fault << ", in combination " << number;
  }
  EXPECT_GT(number, 1000);
}

INSTANTIATE_TEST_SUITE_P(Planner, EveryCombination,
                         testing::Values(GoalKind::kAttach, GoalKind::kStage, GoalKind::kPublish,
                                         GoalKind::kMount, GoalKind::kUnpublish, GoalKind::kUnmount,
                                         GoalKind::kUnstage, GoalKind::kDetach, GoalKind::kDelete));

}  // namespace
}  // namespace csi_shim::test
