// How full the mounted volumes are.
#include "commands/command_test.h"
#include "fakes/faulty_filesystem.h"
#include "fakes/findings.h"

namespace csi_shim::test {
namespace {

class Df : public CommandTest {
 protected:
  void MountTmpfsVolume(const std::string& volume, const std::string& options) {
    MountTmpfs(driver().DirectoryOf(volume), options);
    MustRun(MountWords(volume, volume));
  }
  Json RowOf(const std::string& volume) {
    const Json printed = JsonOf(Shim({"df", "--json"}));
    for (const Json& row : printed["volumes"]) {
      if (row["volume"] == volume) return row;
    }
    return {};
  }
};

TEST_F(Df, TakesTheDriversWordAndTheKernelsWhereThereIsNone) {
  EXPECT_THAT(Shim({"df"}), ExitsSaying(0, "no volume"));
  MountTmpfsVolume("a", "size=8m");
  EXPECT_EQ(RowOf("a")["bytes"], JsonOf(Shim({"stats", "a", "--json"}))["bytes"]);
  driver().Stop();
  WriteText(Target("a/file"), std::string(2 << 20, 'x'));
  EXPECT_EQ(RowOf("a")["bytes"],
            (Json{{"total", 8 << 20}, {"used", 2 << 20}, {"available", 6 << 20}}));
  EXPECT_THAT(Shim({"df"}).out, testing::ContainsRegex("a +8 MiB +2 MiB +6 MiB +25%"));
}

TEST_F(Df, AHungVolumeOrDriverCostsNoOtherRow) {
  SKIP_WITHOUT_ROOT();
  const FaultyFilesystem hanging(driver().DirectoryOf("a"));
  ASSERT_THAT(Mount("a", "a"), Exits(0));
  MountTmpfsVolume("b", "size=8m");
  hanging.Hang();
  driver().Always(kStats, WaitAt(Barrier()));
  const Json rows = JsonOf(Shim({"df", "--json"}))["volumes"];
  hanging.Recover();
  ASSERT_THAT(rows, SizeIs(2));
  for (const Json& row : rows) {
    EXPECT_EQ(row["volume"] == "a" ? row["condition"]["abnormal"] : row["bytes"]["total"],
              row["volume"] == "a" ? Json(true) : Json(8 << 20));
  }
}

TEST_F(Df, DoctorWarnsAtNineTenthsOfBytesOrOfInodes) {
  MountTmpfsVolume("a", "size=40m");
  MountTmpfsVolume("b", "nr_inodes=100");
  WriteText(Target("a/file"), std::string(35 << 20, 'x'));
  EXPECT_THAT(FindingsOf(Shim({"doctor", "--json"})), IsEmpty());
  WriteText(Target("a/more"), std::string(2 << 20, 'x'));
  for (int i = 0; i < 95; ++i) WriteText(Target("b") / std::to_string(i), "");
  EXPECT_THAT(
      FindingsOf(Shim({"doctor", "--json"})),
      testing::UnorderedElementsAre(Is("warning", "volume-nearly-full", Target("a"), "3 MiB"),
                                    Is("warning", "volume-nearly-full", Target("b"), "inodes")));
}

}  // namespace
}  // namespace csi_shim::test
