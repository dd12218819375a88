#include "reconcile/desired_state.h"

#include <atomic>
#include <thread>

#include "os/system_clock.h"
#include "os/system_disk.h"
#include "support/expect.h"
#include "support/sandbox.h"

namespace csi_shim::test {
namespace {

class Desire : public testing::Test {
 protected:
  Desire() { Restart(); }

  void Restart() {
    desired_.emplace(root_, [this](const VolumeKey&, OnBackoff on_backoff) {
      if (on_backoff == OnBackoff::kReset) ++resets_;
    });
    Must(desired_->Load());
  }

  WantedMount Wanting(const std::string& target, const std::string& fs_type = "ext4") const {
    return {{{"d", "v"}, sandbox_ / target, {.fs_type = fs_type}}, {}, "me"};
  }

  // Such as "wanted xfs", for each wish of the one volume.
  std::vector<std::string> Wishes() const {
    std::vector<std::string> shown;
    for (const Wish& wish : desired_->Of(key())) {
      shown.push_back((wish.kind == Wish::Kind::kWanted ? "wanted " : "withdrawn ") +
                      wish.mount.request.options.fs_type.value());
    }
    return shown;
  }

  static VolumeKey key() { return Must(VolumeKey::Of({"d", "v"})); }
  DesiredState& desired() { return desired_.value(); }
  int resets() const { return resets_; }

 private:
  Sandbox sandbox_;
  StateRoot root_{Layout(sandbox_ / "root"), SystemDisk(), SystemClock(), "boot"};
  std::atomic<int> resets_ = 0;
  std::optional<DesiredState> desired_;
};

TEST_F(Desire, OnlyAChangedRequestResetsTheBackoff) {
  Must(desired().Add(Wanting("a")));
  Must(desired().Add(Wanting("a")));
  EXPECT_EQ(resets(), 1);
  Must(desired().Add(Wanting("a", "xfs")));
  EXPECT_EQ(resets(), 2);
}

TEST_F(Desire, RemembersWhatIsReallyMountedThroughAChainOfChanges) {
  for (const char* fs_type : {"ext4", "xfs", "btrfs"})
    Must(desired().Apply("me", {Wanting("a", fs_type)}, true));
  Restart();
  EXPECT_THAT(Wishes(), ElementsAre("wanted btrfs", "withdrawn ext4"));
  Must(desired().Apply("me", {Wanting("a", "ext4")}, true));
  EXPECT_THAT(Wishes(), ElementsAre("wanted ext4"));
  Restart();
  EXPECT_THAT(Wishes(), ElementsAre("wanted ext4"));
}

TEST_F(Desire, IgnoresAReportOnAWishThatHasChangedSince) {
  Must(desired().Add(Wanting("a")));
  Must(desired().Apply("me", {}, true));
  const Wish stale = desired().Of(key()).at(0);
  Must(desired().Add(Wanting("a")));
  Must(desired().Apply("me", {}, true));
  Must(desired().MarkReleased(key(), stale));
  EXPECT_THAT(Wishes(), ElementsAre("withdrawn ext4"));
}

TEST_F(Desire, RejectsASetThatDisagreesWithItself) {
  EXPECT_THAT(desired().Apply("me", {Wanting("a"), Wanting("b", "xfs")}, true),
              FailsWith(ErrorCode::kRefused, "fs-type"));
  EXPECT_THAT(desired().Apply("me", {Wanting("a"), Wanting("a/b")}, true),
              FailsWith(ErrorCode::kUsage, "inside"));
  EXPECT_THAT(desired().Apply("me", {Wanting("root/csi-shim/x")}, true),
              FailsWith(ErrorCode::kRefused, "own state"));
  EXPECT_THAT(Wishes(), IsEmpty());
}

TEST_F(Desire, SettlesWhileManyThreadsChangeIt) {
  const std::jthread reconciler([&](std::stop_token stop) {
    while (!stop.stop_requested()) {
      for (const Wish& wish : desired().Of(key())) {
        if (wish.kind == Wish::Kind::kWanted) desired().MarkMounted(key(), wish);
        if (wish.kind == Wish::Kind::kWithdrawn) Must(desired().MarkReleased(key(), wish));
      }
      std::this_thread::yield();
    }
  });
  {
    std::vector<std::jthread> users;
    for (const char* name : {"a", "b", "c", "d"}) {
      users.emplace_back([this, mount = Wanting(name)] {
        for (int round = 0; round < 10; ++round) {
          Must(desired().Add(mount));
          EXPECT_THAT(desired().AwaitSettled("me", mount.request.target, {}), IsEmpty());
          Must(desired().Withdraw("me", mount.request.target));
        }
      });
    }
  }
  EXPECT_THAT(desired().AwaitSettled("me", std::nullopt, {}), IsEmpty());
  EXPECT_THAT(Wishes(), IsEmpty());
}

}  // namespace
}  // namespace csi_shim::test
