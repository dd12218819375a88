// Records that are unreadable, repaired by hand or gone, and a disk with no room for them.
#include <sys/stat.h>

#include <filesystem>

#include "base/encoding.h"
#include "commands/command_test.h"
#include "os/system_disk.h"

namespace csi_shim::test {
namespace {

struct Damage {
  const char* name;
  std::function<void(const AbsolutePath&)> make;
};

Damage Holding(const char* name, const std::string& content) {
  return {name, [=](const AbsolutePath& file) { WriteText(file, content); }};
}

std::vector<Damage> AllDamage() {
  const std::string whole = R"({"driverName":"scripted.example","volumeHandle":"vol"})";
  return {Holding("Empty", ""),
          Holding("CutShort", whole.substr(0, whole.size() - 3)),
          Holding("Nuls", std::string(whole.size(), '\0')),
          Holding("NulsAtTheEnd", whole.substr(0, 30) + std::string(30, '\0')),
          Holding("Huge", whole + std::string(65536, ' ')),
          Holding("DeeplyNested", std::string(60000, '[')),
          Holding("NoHandle", R"({"driverName":"scripted.example"})"),
          Holding("BadDriver", R"({"driverName":"../x","volumeHandle":"vol"})"),
          {"Fifo", [](const AbsolutePath& file) { mkfifo(file.c_str(), 0600); }},
          {"Symlink", [=](const AbsolutePath& file) {
             const AbsolutePath elsewhere = file.Parent().Parent().Parent().Parent() / "copy";
             WriteText(elsewhere, whole);
             std::filesystem::create_symlink(elsewhere.str(), file.str());
           }}};
}

class UnreadableRecord : public CommandTest, public testing::WithParamInterface<Damage> {};

TEST_P(UnreadableRecord, KeepsOneVolumeInUseUntilStageWritesItAnew) {
  ASSERT_THAT(Stage("vol"), Exits(0));
  ASSERT_EQ(unlink(RecordOf("vol").c_str()), 0);
  GetParam().make(RecordOf("vol"));
  NewChanges();

  EXPECT_THAT(Unstage("vol"), ExitsSaying(3, RecordOf("vol").str()));
  EXPECT_THAT(Shim({"unstage", "--path", StagingOf("vol").str(), "--force"}), Exits(3));
  EXPECT_THAT(NewChanges(), IsEmpty());
  EXPECT_EQ(VolumeAt(StagingOf("vol")), "vol");
  const Json listed = Listed("vol");
  EXPECT_EQ(listed["state"], "unreadable");
  EXPECT_EQ(listed["inUse"], true);
  EXPECT_THAT(Stage("other"), Exits(0));
  EXPECT_THAT(Unstage("other"), Exits(0));

  EXPECT_THAT(Shim({"stage", "vol"}), Exits(0));
  EXPECT_THAT(Unstage("vol"), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(Each, UnreadableRecord, testing::ValuesIn(AllDamage()),
                         [](const auto& damage) { return damage.param.name; });

using Record = CommandTest;

TEST_F(Record, OneRepairedInAnEditorReadsLikeACleanOne) {
  ASSERT_THAT(Stage("vol"), Exits(0));
  WriteText(RecordOf("vol"),
            "\xEF\xBB\xBF{\r\n  \"volumeHandle\" : \"vol\",\r\n  \"note\": [1, {}],\r\n"
            "\t\"driverName\": \"scripted.example\"\r\n}\r\n\r\n");
  EXPECT_EQ(Listed("vol")["state"], "staged");
  EXPECT_THAT(Unstage("vol"), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Record, AMountWithoutOneIsUnidentifiedAndGetsNoCall) {
  ASSERT_THAT(ShimOnDriver({"attach", "vol"}), Exits(0));
  ASSERT_THAT(Stage("vol"), Exits(0));
  ASSERT_EQ(unlink(RecordOf("vol").c_str()), 0);
  NewChanges();

  EXPECT_THAT(Unstage("vol"), ExitsSaying(3, "csi-shim stage"));
  EXPECT_THAT(Shim({"unstage", "--path", StagingOf("vol").str()}), Exits(3));
  EXPECT_THAT(Shim({"detach", "vol"}), Exits(3));
  const ProgramResult report = Shim({"in-use", "--json"});
  EXPECT_THAT(report, Exits(3));
  EXPECT_THAT(JsonOf(report)["unidentified"], ElementsAre(StagingOf("vol").str()));
  EXPECT_THAT(Shim({"list"}), ExitsSaying(0, "its record is gone"));
  EXPECT_THAT(NewChanges(), IsEmpty());

  EXPECT_THAT(Shim({"stage", "vol"}), Exits(0));
  EXPECT_THAT(Unstage("vol"), Exits(0));
  EXPECT_THAT(Shim({"in-use"}), Exits(0));
}

TEST_F(Record, OneThatNamesAnotherVolumeReleasesNeither) {
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  WriteText(RecordOf("vol"), R"({"driverName":"scripted.example","volumeHandle":"typo"})");
  NewChanges();
  EXPECT_THAT(Shim({"unstage", "--path", StagingOf("vol").str()}), Exits(3));
  EXPECT_THAT(VolumesInUse(), ElementsAre("typo", "vol"));
  EXPECT_THAT(NewChanges(), IsEmpty());
}

TEST_F(Record, ADamagedOneOfATargetCountsAsAUser) {
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  WriteText(layout().VolumeDirectory(Must(VolumeKey::Of({driver().name(), "vol"}))) /
                (Sha256Hex(Target("a").str())),
            "{");
  EXPECT_EQ(Listed("vol")["state"], "unreadable");
  EXPECT_THAT(Unstage("vol"), Exits(3));
  EXPECT_THAT(Umount("a"), ExitsSaying(3, "--force"));
  EXPECT_THAT(Umount("a", {"--force"}), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Record, AnUnmountThatFindsItGoneIsRefusedUntilItIsBackAndThenFinishes) {
  ASSERT_THAT(Mount("vol", "a", {"--no-attach"}), Exits(0));
  const std::string record = ReadText(RecordOf("vol"));
  Must(SystemDisk().Unlink(RecordOf("vol")));
  EXPECT_THAT(Umount("a"), ExitsSaying(3, "its record is gone"));
  EXPECT_THAT(Umount("a"), ExitsSaying(3, "its record is gone"));
  WriteText(RecordOf("vol"), record);
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Record, ADamagedVolumeJsonKeepsAnExplicitStage) {
  ASSERT_THAT(Stage("vol"), Exits(0));
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  WriteText(OwnFile("vol", "stage"), "{");
  EXPECT_EQ(Listed("vol")["state"], "unreadable");
  EXPECT_THAT(Umount("a"), Exits(0));
  // This mount writes the record anew.
  EXPECT_THAT(Mount("vol", "b"), Exits(0));
  EXPECT_THAT(Umount("b"), Exits(0));
  EXPECT_EQ(driver().Count(kUnstage), 0);
  EXPECT_THAT(Unstage("vol"), Exits(0));
  EXPECT_THAT(Shim({"detach", "vol"}), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Record, ADamagedVolumeJsonLetsNoLostStagingMountBePublished) {
  ASSERT_THAT(Stage("vol"), Exits(0));
  WriteText(OwnFile("vol", "stage"), "{");
  Unmount(StagingOf("vol"));
  driver().Always(kStage, SucceedWithoutActing());
  EXPECT_THAT(Mount("vol", "a"), ExitsSaying(3, "host's own disk"));
  EXPECT_EQ(driver().Count(kPublish), 0);
}

TEST_F(Record, ADamagedAttachmentThatAMountWritesAnewKeepsAnExplicitAttach) {
  ASSERT_THAT(ShimOnDriver({"attach", "vol"}), Exits(0));
  WriteText(OwnFile("vol", "attachment"), "{");
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_TRUE(driver().IsAttached("vol"));
}

TEST_F(Record, ADamagedCreationDoesNotTurnARawVolumeIntoAFilesystem) {
  ASSERT_THAT(ShimOnDriver({"create", "vol", "--block"}), Exits(0));
  WriteText(OwnFile("vol", "created.json"), "{");
  EXPECT_THAT(Mount("vol", "a"), ExitsSaying(3, "create it again"));
  ASSERT_THAT(ShimOnDriver({"create", "vol", "--block"}), Exits(0));
  EXPECT_THAT(Mount("vol", "a"), Exits(0));
  EXPECT_TRUE(driver().Calls(kStage).at(0).block);
}

TEST_F(Record, AContextThatNoUserCouldGiveIsPassedOnAndHoldsNoTeardown) {
  for (const std::string& value : {std::string(70'000, 'x'), std::string("a\0b", 3)}) {
    StartDriver({.volume_context = {{"key", value}}, .publish_context = {{"", value}}});
    ASSERT_THAT(ShimOnDriver({"create", "vol"}), Exits(0));
    ASSERT_THAT(Mount("vol", "a"), Exits(0));
    EXPECT_TRUE(driver().Calls(kStage).at(0).context == driver().setup().volume_context);
    EXPECT_THAT(Umount("a"), Exits(0));
    EXPECT_THAT(Shim({"delete", "vol"}), Exits(0));
    EXPECT_THAT(Leftovers(), IsEmpty());
  }
}

TEST_F(Record, AVolumeTooLargeToRememberCanBeDeletedAsAdvised) {
  StartDriver({.volume_context = {{"key", std::string(9 << 20, 'x')}}});
  const ProgramResult created = ShimOnDriver({"create", "vol"});
  EXPECT_THAT(created, ExitsSaying(4, "it exists"));
  EXPECT_THAT(RunAdvice(created), Exits(0));
  EXPECT_EQ(driver().Count(kDelete), 1);
}

TEST_F(Record, AHugeAttachmentThatVersion010WroteIsDetached) {
  ASSERT_THAT(ShimOnDriver({"attach", "vol"}), Exits(0));
  Json record = BodyOf(OwnFile("vol", "attachment"));
  record["publishContext"]["key"] = std::string(9 << 20, 'x');
  WriteText(OwnFile("vol", "attachment.json"), record.dump());
  Must(SystemDisk().Unlink(OwnFile("vol", "attachment")));
  EXPECT_THAT(Shim({"detach", "vol"}), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Record, ThoseOfALaterReleaseAreLeftAlone) {
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  WriteText(layout().FormatFile(), "99\n");
  EXPECT_THAT(Umount("a"), ExitsSaying(3, "format 99"));
  EXPECT_EQ(VolumeAt(Target("a")), "vol");
}

// The parameter says whether inodes run out as well as blocks.
class FullDisk : public CommandTest, public testing::WithParamInterface<bool> {
 protected:
  void SetUp() override { MountTmpfs(root(), "size=256k,nr_inodes=128"); }

  void Fill() {
    std::ignore = SystemDisk().Write(root() / fmt::format("filler-{}", fillers_++),
                                     std::string(1 << 20, 'x'), {});
    while (GetParam() &&
           SystemDisk().Write(root() / fmt::format("filler-{}", fillers_++), "", {0600})) {
    }
  }

 private:
  int fillers_ = 0;
};

TEST_P(FullDisk, RefusesNewMountsCleanlyAndStillTearsDown) {
  ASSERT_THAT(Mount("old", "a"), Exits(0));
  NewChanges();
  Fill();

  EXPECT_THAT(Stage("new"), ExitsSaying(3, "No space left"));
  EXPECT_THAT(Mount("new", "b"), ExitsSaying(3, "No space left"));
  EXPECT_THAT(Mount("old", "b"), ExitsSaying(3, "No space left"));
  EXPECT_THAT(NewChanges(), IsEmpty());
  EXPECT_THAT(VolumesInUse(), ElementsAre("old"));

  // Whatever room a step frees is taken again at once.
  for (const Rpc rpc : {kUnpublish, kUnstage, kDetach}) {
    driver().Next(rpc, After([&](const DriverCall&) { Fill(); }));
  }
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_P(FullDisk, UndoesAKubeletsStageOnARootThatWeNeverUsed) {
  WriteText(RecordOf("vol"), R"({"driverName":"scripted.example","volumeHandle":"vol"})");
  BindMount(driver().DirectoryOf("vol"), StagingOf("vol"));
  Fill();
  EXPECT_THAT(ShimOnDriver({"unstage", "vol"}), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_P(FullDisk, OneThatFillsDuringTheStageStillTakesItsConfirmation) {
  driver().Next(kStage, After([&](const DriverCall&) { Fill(); }));
  EXPECT_THAT(Stage("vol"), Exits(0));
  EXPECT_EQ(Listed("vol")["state"], "staged");
  EXPECT_THAT(Unstage("vol"), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(Of, FullDisk, testing::Bool(),
                         [](const auto& inodes) { return inodes.param ? "Inodes" : "Blocks"; });

using LastInodes = CommandTest;

TEST_F(LastInodes, AMountLeavesNothingWhereverTheyRunOut) {
  MountTmpfs(root(), "nr_inodes=64");
  ASSERT_THAT(Mount("earlier", "a"), Exits(0));
  ASSERT_THAT(Umount("a"), Exits(0));
  int fillers = 0;
  const auto filler = [&] { return root() / fmt::format("filler-{}", fillers); };
  while (SystemDisk().Write(filler(), "", {0600})) ++fillers;
  for (int exit_code = -1; exit_code != 0;) {
    ASSERT_GT(fillers--, 0);
    Must(SystemDisk().Unlink(filler()));
    exit_code = Mount("vol", "a").exit_code;
    if (exit_code == 0 || exit_code == 4) {
      ASSERT_THAT(Umount("a"), Exits(0));
    }
    ASSERT_THAT(Leftovers(), IsEmpty()) << "after exit " << exit_code;
  }
}

}  // namespace
}  // namespace csi_shim::test
