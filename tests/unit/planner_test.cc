#include "volume/planner.h"

#include "support/expect.h"

namespace csi_shim::test {
namespace {

std::string Spelled(const std::vector<Step>& steps) {
  std::string words;
  for (const Step step : steps)
    words += fmt::format("{}{}", words.empty() ? "" : " ", NameOf(step));
  return words;
}

TEST(Planner, MountTakesWhatIsNotConfirmedAndSound) {
  using enum Phase;
  using enum Sight;
  const std::vector<std::pair<MountView, std::string>> cases = {
      {{true}, "attach stage publish"},
      {{false}, "stage publish"},
      {{true, kDone, kDone, kSound, kDone, kSound}, ""},
      {{true, kDone, kDone, kSound, kUnsent}, "publish"},
      {{true, kDone, kUncertain}, "stage publish"},
      {{true, kLapsed, kLapsed, kLost, kLapsed, kLost}, "attach stage publish"},
      {{true, kDone, kDone, kSound, kDone, kLost}, "publish"},
      {{true, kDone, kDone, kLost, kDone, kSound}, "stage"},
      {{true, kDone, kDone, kSound, kDone, kBroken}, "unpublish publish"},
      {{true, kDone, kDone, kSound, kUncertain, kStacked}, "unpublish publish"},
      {{true, kDone, kDone, kBroken, kDone, kSound}, "unpublish unstage stage publish"},
      {{true, kDone, kDone, kBroken, kUnsent}, "unstage stage publish"}};
  for (const auto& [view, plan] : cases) EXPECT_EQ(Spelled(Must(PlanMount(view))), plan);
}

TEST(Planner, NoRestageTakesAVolumeFromOthers) {
  EXPECT_THAT(
      PlanMount({.stage = Phase::kDone, .staging = Sight::kBroken, .others_depend_on_stage = true}),
      FailsWith(ErrorCode::kRefused, "restage"));
}

TEST(Planner, UnmountStopsAtAnotherUserOrAPinnedStep) {
  const UnmountView last = {.target_is_published = true, .staged = true, .attached = true};
  const auto plan_with = [&](bool UnmountView::* flag) {
    UnmountView view = last;
    view.*flag = !(view.*flag);
    return Spelled(PlanUnmount(view));
  };
  EXPECT_EQ(Spelled(PlanUnmount(last)), "unpublish unstage detach");
  EXPECT_EQ(plan_with(&UnmountView::target_is_published), "unstage detach");
  EXPECT_EQ(plan_with(&UnmountView::has_other_users), "unpublish");
  EXPECT_EQ(plan_with(&UnmountView::stage_is_pinned), "unpublish");
  EXPECT_EQ(plan_with(&UnmountView::attachment_is_pinned), "unpublish unstage");
  EXPECT_EQ(plan_with(&UnmountView::staged), "unpublish detach");
}

}  // namespace
}  // namespace csi_shim::test
