#include <thread>

#include "os/kernel_mounts.h"
#include "support/expect.h"
#include "support/sandbox.h"
#include "volume/mount_relations.h"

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

TEST(MountRelations, OnlyAStrangersBindOfTheSamePartIsAnotherMount) {
  const MountList table = {TableLine(1, 0, 1, "/", "/"),
                           TableLine(2, 1, 1, "/data", "/root"),
                           TableLine(3, 1, 9, "/vol", "/older"),
                           TableLine(4, 2, 9, "/vol", "/root/staging"),
                           TableLine(5, 1, 9, "/vol", "/data/staging"),  // Its twin.
                           TableLine(6, 1, 9, "/vol", "/known"),
                           TableLine(7, 1, 9, "/volume", "/neighbour"),
                           TableLine(8, 1, 9, "/vol/part", "/stranger")};
  const auto is_known = [](const MountEntry& mount) { return mount.id == 6; };
  EXPECT_THAT(MountIds(OtherMountsOf(table, table[3], true, is_known)), ElementsAre(8));
  EXPECT_THAT(MountIds(OtherMountsOf(table, table[3], false, is_known)), ElementsAre(3, 8));
}

TEST(MountRelations, AnotherNamespacesMountIsFoundUnderWhateverName) {
  const MountList ours = {TableLine(1, 0, 1, "/", "/")};
  const MountList theirs = {TableLine(10, 0, 5, "/", "/"), TableLine(11, 10, 1, "/srv", "/host"),
                            TableLine(12, 11, 9, "/", "/host/a"),
                            TableLine(13, 10, 9, "/", "/srv/a")};
  EXPECT_THAT(MountIds(MountsOnDirectory(ours, AbsolutePath() / "srv/a", theirs)), ElementsAre(12));
}

TEST(KernelMounts, SeesLayersOddNamesAndMountsBelow) {
  const Sandbox sandbox;
  const KernelMounts mounts;
  const AbsolutePath odd = sandbox / "top/a b\n\\040";
  EXPECT_FALSE(Must(mounts.Find(odd)));
  MountTmpfs(odd);
  BindMount(odd, odd, /*read_only=*/true);

  EXPECT_EQ(Must(mounts.Find(odd)).value().mount_point, odd);
  EXPECT_TRUE(Must(mounts.Find(odd)).value().read_only);
  EXPECT_FALSE(Must(mounts.Find(sandbox / "top")));
  EXPECT_THAT(Must(mounts.AtOrUnder(sandbox / "top")), SizeIs(2));
}

TEST(KernelMounts, NeverMissesAMountWhileTheTableChanges) {
  const Sandbox sandbox;
  const KernelMounts mounts;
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

}  // namespace
}  // namespace csi_shim::test
