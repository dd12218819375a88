// A command that a hint suggests works as printed.
#include "commands/command_test.h"

namespace csi_shim::test {
namespace {

using Advice = CommandTest;

TEST_F(Advice, LeadsFromAMountedVolumeToItsDeletion) {
  ASSERT_THAT(ShimOnDriver({"attach", "--", "-it's"}), Exits(0));
  ASSERT_THAT(ShimOnDriver({"stage", "--", "-it's"}), Exits(0));
  ASSERT_THAT(ShimOnDriver({"mount", "--", "-it's", Target("$a b").str()}), Exits(0));
  for (const char* obstacle : {"in use at", "staged at", "it is attached"}) {
    const ProgramResult refused = Shim({"delete", "--", "-it's"});
    ASSERT_THAT(refused, ExitsSaying(3, obstacle));
    ASSERT_THAT(RunAdvice(refused), Exits(0));
  }
  EXPECT_THAT(Shim({"delete", "--driver", driver().name(), "--", "-it's"}), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Advice, CarriesTheSocketsAndSecretsThatNoRecordHasYet) {
  const ProgramResult unstaged = ShimOnDriver({"publish", "vol", Target("a").str()});
  ASSERT_THAT(RunAdvice(unstaged), Exits(0));
  EXPECT_EQ(VolumeAt(StagingOf("vol")), "vol");

  WriteText(sandbox() / "secrets", "key=value\n");
  driver().Next(kStage, Fail(Code::kFailedPrecondition));
  ASSERT_THAT(RunAdvice(Stage("other", {"--secrets", (sandbox() / "secrets").str()})), Exits(0));
  EXPECT_EQ(driver().Calls(kAttach).at(0).secrets, (StringMap{{"key", "value"}}));
}

TEST_F(Advice, ForAnotherDriversTargetLeavesOurSocketOut) {
  const ScriptedDriver other(sandbox() / "other.sock", sandbox() / "other",
                             {.name = "other.example"});
  ASSERT_THAT(Shim({"mount", "theirs", Target("a").str(), "--endpoint", other.endpoint()}),
              Exits(0));
  EXPECT_THAT(RunAdvice(Mount("vol", "a")), Exits(0));
  EXPECT_THAT(Mount("vol", "a"), Exits(0));
}

TEST_F(Advice, MendsEachDamagedRecord) {
  for (const AbsolutePath& file : {RecordOf("vol"), OwnFile("vol", "attachment")}) {
    ASSERT_THAT(Mount("vol", "a"), Exits(0));
    WriteText(file, "{");
    ASSERT_THAT(RunAdvice(Umount("a")), Exits(0));
    EXPECT_THAT(Unstage("vol"), Exits(0));
    EXPECT_THAT(Shim({"detach", "vol"}), Exits(0));
    EXPECT_THAT(Leftovers(), IsEmpty());
  }
}

}  // namespace
}  // namespace csi_shim::test
