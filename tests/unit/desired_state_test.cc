#include "reconcile/desired_state.h"

#include <atomic>
#include <thread>

#include "os/system_clock.h"
#include "os/system_disk.h"
#include "store/record_file.h"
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

  DesiredMount Wanting(const std::string& target, const std::string& fs_type = "ext4") const {
    return {{{"d", "v"}, sandbox_ / target, {.fs_type = fs_type}}, {}, "me"};
  }

  // Such as "wanted xfs", for each entry of the one volume.
  std::vector<std::string> Entries() const {
    std::vector<std::string> shown;
    for (const DesiredEntry& entry : desired_->Of(key())) {
      shown.push_back((entry.kind == DesiredEntry::Kind::kDesired ? "wanted " : "withdrawn ") +
                      entry.mount.request.options.fs_type.value());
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
  EXPECT_THAT(Entries(), ElementsAre("wanted btrfs", "withdrawn ext4"));
  Must(desired().Apply("me", {Wanting("a", "ext4")}, true));
  EXPECT_THAT(Entries(), ElementsAre("wanted ext4"));
  Restart();
  EXPECT_THAT(Entries(), ElementsAre("wanted ext4"));
}

TEST_F(Desire, IgnoresAReportOnAnEntryThatHasChangedSince) {
  Must(desired().Add(Wanting("a")));
  Must(desired().Apply("me", {}, true));
  const DesiredEntry stale = desired().Of(key()).at(0);
  Must(desired().Add(Wanting("a")));
  Must(desired().Apply("me", {}, true));
  Must(desired().MarkReleased(key(), stale));
  EXPECT_THAT(Entries(), ElementsAre("withdrawn ext4"));
}

TEST_F(Desire, RejectsASetThatDisagreesWithItself) {
  EXPECT_THAT(desired().Apply("me", {Wanting("a"), Wanting("b", "xfs")}, true),
              FailsWith(ErrorCode::kRefused, "filesystem type"));
  EXPECT_THAT(desired().Apply("me", {Wanting("a"), Wanting("a/b")}, true),
              FailsWith(ErrorCode::kUsage, "inside"));
  EXPECT_THAT(desired().Apply("me", {Wanting("root/csi-shim/x")}, true),
              FailsWith(ErrorCode::kRefused, "own state"));
  EXPECT_THAT(Entries(), IsEmpty());
}

TEST_F(Desire, AWaitFailsOnceALaterRequestTakesItsChangeBack) {
  const auto await = [&](const DesiredChange& change) {
    return desired().AwaitConverged(change, {});
  };
  const DesiredChange mount = Must(desired().Add(Wanting("a")));
  const DesiredChange replacement = Must(desired().Apply("me", {Wanting("a", "xfs")}, true));
  EXPECT_THAT(await(mount), FailsWith(ErrorCode::kRefused, "withdrew or replaced"));
  const DesiredChange unmount = Must(desired().Withdraw("me", mount.target.value()));
  EXPECT_THAT(await(replacement), FailsWith(ErrorCode::kRefused, "withdrew or replaced"));
  Must(desired().Add(Wanting("a")));
  EXPECT_THAT(await(unmount), FailsWith(ErrorCode::kRefused, "again"));
  const DesiredChange prune = Must(desired().Apply("me", {}, true));
  Must(desired().Add(Wanting("a")));
  EXPECT_THAT(await(prune), FailsWith(ErrorCode::kRefused, "again"));
}

TEST_F(Desire, ConvergesWhileManyThreadsChangeIt) {
  const std::jthread reconciler([&](std::stop_token stop) {
    while (!stop.stop_requested()) {
      for (const DesiredEntry& entry : desired().Of(key())) {
        if (entry.kind == DesiredEntry::Kind::kDesired) desired().MarkMounted(key(), entry);
        if (entry.kind == DesiredEntry::Kind::kWithdrawn)
          Must(desired().MarkReleased(key(), entry));
      }
      std::this_thread::yield();
    }
  });
  {
    std::vector<std::jthread> users;
    for (const char* name : {"a", "b", "c", "d"}) {
      users.emplace_back([this, mount = Wanting(name)] {
        for (int round = 0; round < 10; ++round) {
          EXPECT_THAT(Must(desired().AwaitConverged(Must(desired().Add(mount)), {})), IsEmpty());
          Must(desired().Withdraw("me", mount.request.target));
        }
      });
    }
  }
  EXPECT_THAT(Must(desired().AwaitConverged({"me"}, {})), IsEmpty());
  EXPECT_THAT(Entries(), IsEmpty());
}

TEST_F(Desire, RequestsThatShareTheirSyncsAreStillJudgedOneByOne) {
  constexpr int kPlaces = 20;
  std::atomic<int> accepted = 0;
  std::vector<std::jthread> threads;
  for (int place = 0; place < kPlaces; ++place) {
    // Only one of a path, the same for another owner, and a path inside it can be had.
    DesiredMount anothers = Wanting(std::to_string(place));
    anothers.owner = "another";
    for (const DesiredMount& mount :
         {Wanting(std::to_string(place)), anothers, Wanting(fmt::format("{}/inner", place))}) {
      threads.emplace_back([&, mount] { accepted += desired().Add(mount) ? 1 : 0; });
    }
    if (place % 10 != 0) continue;
    threads.emplace_back([&, place] {
      DesiredMount unwritable = Wanting(fmt::format("large-{}", place));
      unwritable.endpoints.node.assign(kLargestRecord, 'x');
      EXPECT_THAT(desired().Add(unwritable), FailsWith(ErrorCode::kRefused, "would be over"));
    });
  }
  threads.clear();
  EXPECT_EQ(accepted, kPlaces);
  Restart();
  EXPECT_THAT(Entries(), SizeIs(kPlaces));
}

}  // namespace
}  // namespace csi_shim::test
