#include <sys/mount.h>

#include <climits>
#include <filesystem>
#include <thread>

#include "kernel_view/footprint_holders.h"
#include "kernel_view/foreign_index.h"
#include "kernel_view/mount_relations.h"
#include "os/kernel_mounts.h"
#include "os/mount_tracker.h"
#include "support/expect.h"
#include "support/sandbox.h"

namespace csi_shim::test {
namespace {

MountEntry TableLine(int id, int parent, dev_t device, std::string_view root,
                     std::string_view mount_point) {
  return {id, parent, device, Must(AbsolutePath::Parse(root)),
          Must(AbsolutePath::Parse(mount_point))};
}

std::vector<int> MountIds(const MountList& mounts) {
  std::vector<int> ids;
  for (const MountEntry& mount : mounts) ids.push_back(mount.id);
  return ids;
}

TEST(MountRelations, OnlyAStrangersLaterBindOfTheSamePartHoldsIt) {
  const MountList table = {TableLine(1, 0, 1, "/", "/"),
                           TableLine(2, 1, 1, "/data", "/root"),
                           TableLine(3, 1, 9, "/vol", "/older"),
                           TableLine(4, 2, 9, "/vol", "/root/staging"),
                           TableLine(5, 1, 9, "/vol", "/data/staging"),  // Its twin.
                           TableLine(6, 1, 9, "/vol", "/known"),
                           TableLine(7, 1, 9, "/volume", "/neighbour"),
                           TableLine(8, 1, 9, "/vol/part", "/stranger")};
  const auto is_known = [](const MountEntry& mount) { return mount.id == 6; };
  EXPECT_THAT(MountIds(OlderMountsOf(MountIndex(table), table[3], is_known)), ElementsAre(3));
  const MountIndex index(table);
  const HolderSearch search = {.footprint = {.filesystem = table[3].device, .part = table[3].root},
                               .mount_id = 4,
                               .role_of = [](const MountEntry& mount) {
                                 return mount.id == 4   ? MountRole::kLeaving
                                        : mount.id == 6 ? MountRole::kStaying
                                                        : MountRole::kStrangers;
                               }};
  EXPECT_THAT(NamesOf(FindBindsOf(index, search)), ElementsAre("it is mounted at /stranger"));
}

TEST(MountRelations, AnotherNamespacesMountIsFoundUnderWhateverName) {
  const MountList ours = {TableLine(1, 0, 1, "/", "/")};
  const MountList theirs = {TableLine(10, 0, 5, "/", "/"), TableLine(11, 10, 1, "/srv", "/host"),
                            TableLine(12, 11, 9, "/", "/host/a"),
                            TableLine(13, 10, 9, "/", "/srv/a")};
  const ForeignIndex foreign(MountNamespaces{{MountNamespace{.mounts = theirs}}});
  const auto found = foreign.On(MountIndex(ours), AbsolutePath() / "srv/a");
  ASSERT_THAT(found, SizeIs(1));
  EXPECT_EQ(found.front()->mount->id, 12);
}

// The parameter is how often the table is parsed before it is tracked: never tracked, or at once.
using KernelTable = testing::TestWithParam<int>;
INSTANTIATE_TEST_SUITE_P(ParsedOrTracked, KernelTable, testing::Values(INT_MAX, 0));

TEST_P(KernelTable, SeesLayersOddNamesAndMountsBelow) {
  const Sandbox sandbox;
  const KernelMounts mounts(GetParam());
  const AbsolutePath odd = sandbox / "top/a b\n\\040";
  EXPECT_FALSE(Must(mounts.Find(odd)));
  MountTmpfs(odd);
  BindMount(odd, odd, /*read_only=*/true);

  EXPECT_EQ(Must(mounts.Find(odd)).value().mount_point, odd);
  EXPECT_TRUE(Must(mounts.Find(odd)).value().read_only);
  EXPECT_FALSE(Must(mounts.Find(sandbox / "top")));
  EXPECT_THAT(Must(mounts.AtOrUnder(sandbox / "top")), SizeIs(2));
}

TEST_P(KernelTable, NeverMissesAMountWhileTheTableChanges) {
  const Sandbox sandbox;
  const KernelMounts mounts(GetParam());
  // Enough that the table takes several reads.
  for (int i = 0; i < 100; ++i) MountTmpfs(sandbox / fmt::format("churn/{}", i));
  MountTmpfs(sandbox / "steady");
  const std::jthread churn([&](std::stop_token stop) {
    for (int i = 0; !stop.stop_requested(); ++i) {
      const AbsolutePath path = sandbox / fmt::format("churn/{}", i % 100);
      Unmount(path);
      MountTmpfs(path);
    }
  });
  for (int look = 0; look < 100; ++look) {
    ASSERT_TRUE(Must(mounts.Find(sandbox / "steady")));
    ASSERT_THAT(Must(mounts.AtOrUnder(sandbox / "steady")), SizeIs(1));
  }
}

TEST_P(KernelTable, FollowsWhatIsRemountedMovedOrRenamed) {
  const Sandbox sandbox;
  const KernelMounts mounts(GetParam());
  MountTmpfs(sandbox / "a/outer");
  MountTmpfs(sandbox / "a/outer/inner");
  MountTmpfs(sandbox / "b");
  ASSERT_THAT(Must(mounts.AtOrUnder(sandbox / "b")), SizeIs(1));

  ASSERT_EQ(mount("", (sandbox / "b").c_str(), "", MS_REMOUNT | MS_BIND | MS_RDONLY, ""), 0);
  EXPECT_TRUE(Must(mounts.Find(sandbox / "b")).value().read_only);

  ASSERT_EQ(mount((sandbox / "a/outer").c_str(), (sandbox / "b").c_str(), "", MS_MOVE, ""), 0);
  EXPECT_THAT(Must(mounts.AtOrUnder(sandbox / "b")), SizeIs(3));
  EXPECT_THAT(Must(mounts.AtOrUnder(sandbox / "a")), IsEmpty());

  MountTmpfs(sandbox / "a/outer");
  ASSERT_THAT(Must(mounts.AtOrUnder(sandbox / "a")), SizeIs(1));
  std::filesystem::rename((sandbox / "a").str(), (sandbox / "c").str());
  MountTmpfs(sandbox / "c/outer/inner");
  EXPECT_THAT(Must(mounts.AtOrUnder(sandbox / "c/outer")), SizeIs(2));
}

TEST_P(KernelTable, ShowsAStrangersBindButNoTwin) {
  const Sandbox sandbox;
  const KernelMounts mounts(GetParam());
  MakeDirectory(sandbox / "storage/vol/part");
  MakeDirectory(sandbox / "storage/vol-2");
  MountTmpfs(sandbox / "root");
  ASSERT_EQ(mount("", (sandbox / "root").c_str(), "", MS_SHARED, ""), 0);
  BindMount(sandbox / "root", sandbox / "twin");
  BindMount(sandbox / "storage/vol", sandbox / "root/staging");
  BindMount(sandbox / "storage/vol-2", sandbox / "neighbour");
  const auto strangers = [&] {
    const MountEntry staged = Must(mounts.Find(sandbox / "root/staging")).value();
    const auto around = Must(mounts.Around(staged));
    return NamesOf(FindBindsOf(
        *around, {.footprint = {.filesystem = staged.device, .part = staged.root},
                  .mount_id = staged.id,
                  .role_of = [&](const MountEntry& mount) {
                    return mount.id == staged.id ? MountRole::kLeaving : MountRole::kStrangers;
                  }}));
  };
  ASSERT_EQ(LayersAt(sandbox / "twin/staging"), 1);
  EXPECT_THAT(strangers(), IsEmpty());

  BindMount(sandbox / "root/staging/part", sandbox / "stranger");
  EXPECT_THAT(strangers(), ElementsAre(testing::EndsWith((sandbox / "stranger").str())));
  Unmount(sandbox / "stranger");
  EXPECT_THAT(strangers(), IsEmpty());
}

TEST(MountTableText, ASearchAndOneMountsStatusSayWhatTheWholeTableSays) {
  const Sandbox sandbox;
  for (const char* name : {"a", "a b", "a\\b\n", "ab"}) {
    MountTmpfs(sandbox / name);
    MakeDirectory(sandbox / name / name);
    BindMount(sandbox / name / name, sandbox / "binds" / name, /*read_only=*/true);
    BindMount(sandbox / name / name, sandbox / "binds" / name);
  }
  const MountIndex whole(Must(ReadMountInfo("/proc/self/mountinfo")));
  const MountList ours = whole.AtOrUnder(sandbox.path());
  ASSERT_THAT(ours, SizeIs(13));
  for (const MountEntry& mount : ours) {
    const KernelMounts fresh;
    EXPECT_EQ(Must(fresh.Find(mount.mount_point)),
              whole.AtOrUnder(mount.mount_point).at(LayersAt(mount.mount_point) - 1));
    EXPECT_THAT(Must(fresh.AtOrUnder(mount.mount_point)),
                testing::UnorderedElementsAreArray(whole.AtOrUnder(mount.mount_point)));
    const auto around = Must(fresh.Around(mount));
    for (const MountEntry* other : whole.Showing({mount.device, mount.root})) {
      ASSERT_THAT(around->all(), Contains(*other));
      EXPECT_EQ(PlaceOf(*other, around->by_id()), PlaceOf(*other, whole.by_id()));
    }
  }
}

class Tracker : public testing::Test {
 protected:
  void SetUp() override {
    auto events = MountEvents::Open();
    // No machine can be made to have them, so this is no skip that CI forbids.
    if (!events) GTEST_SKIP() << "mount events need Linux 6.15: " << events.error().message;
    tracker_.emplace(*std::move(events));
  }

  MountTracker& tracker() { return tracker_.value(); }

 private:
  std::optional<MountTracker> tracker_;
};

TEST_F(Tracker, SaysWhatTheTableSays) {
  const Sandbox sandbox;
  MountTmpfs(sandbox / "top/a b", "size=1m,mode=0700");
  BindMount(sandbox / "top/a b", sandbox / "top/read-only", /*read_only=*/true);
  MakeDirectory(sandbox / "top/flags");
  ASSERT_EQ(mount("a source", (sandbox / "top/flags").c_str(), "tmpfs",
                  MS_NOSUID | MS_NODEV | MS_NOEXEC | MS_NOATIME | MS_SYNCHRONOUS | MS_RDONLY, ""),
            0);
  ASSERT_EQ(mount("", (sandbox / "top/flags").c_str(), "", MS_SHARED, ""), 0);
  const MountList table = Must(KernelMounts().AtOrUnder(sandbox.path()));
  ASSERT_THAT(table, SizeIs(4));
  EXPECT_EQ(Must(tracker().AtOrUnder(sandbox.path())), table);
  EXPECT_EQ(Must(tracker().WithId(table[3].id)), table[3]);
  EXPECT_THAT(MountIds(Must(tracker().Around(table[1]))),
              ElementsAre(table[0].id, table[1].id, table[2].id));
}

TEST_F(Tracker, MissesNothingWhenTheKernelDropsEvents) {
  const Sandbox sandbox;
  ASSERT_THAT(Must(tracker().AtOrUnder(sandbox.path())), SizeIs(1));
  for (int i = 0; i < 100; ++i) MountTmpfs(sandbox / fmt::format("tree/{}", i));
  MakeDirectory(sandbox / "copy");
  const int room = std::stoi(ReadText(AbsolutePath() / "proc/sys/fs/fanotify/max_queued_events"));
  for (int events = 0; events <= room; events += 200) {
    ASSERT_EQ(
        mount((sandbox / "tree").c_str(), (sandbox / "copy").c_str(), "", MS_BIND | MS_REC, ""), 0);
    Unmount(sandbox / "copy");
  }
  MountTmpfs(sandbox / "late");
  EXPECT_THAT(Must(tracker().AtOrUnder(sandbox.path())), SizeIs(102));
}

}  // namespace
}  // namespace csi_shim::test
