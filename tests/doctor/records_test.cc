// Findings about records and leftovers, and their repair. Each test starts from a healthy
// look-alike, and where it can, runs the suggested command.
#include <sys/mount.h>

#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "doctor/kubelet_node.h"

namespace csi_shim::test {
namespace {

using DoctorRecords = KubeletNode;

TEST_F(DoctorRecords, RebuildsAMissingStagingRecordFromAPod) {
  Run("pod-a", "vol");
  EXPECT_THAT(Examine(), IsEmpty());
  unlink(RecordOf("vol").c_str());
  const auto findings = Examine();
  ASSERT_THAT(findings, ElementsAre(Is("error", "record-missing", StagingOf("vol"), "/vol")));

  EXPECT_THAT(Shim({"doctor", "--repair", "--dry-run"}), ExitsSaying(1, "would rebuild"));
  EXPECT_FALSE(Exists(RecordOf("vol")) || Exists(root() / "csi-shim"));
  EXPECT_THAT(RunFix(findings[0]), ExitsSaying(0, "did rebuild"));
  EXPECT_EQ(ReadText(RecordOf("vol")), RecordText("vol"));
  EXPECT_EQ(ReadText(StagingOf("vol") / kCanary), "vol");
  EXPECT_THAT(driver().Changes(), IsEmpty());
}

TEST_F(DoctorRecords, RebuildsAnUnreadableStagingRecordAndKeepsACopy) {
  Run("pod-a", "vol");
  const Words damages = {"", R"({"driverName":"scri)", "{}", std::string(50, '\0')};
  for (const std::string& damage : damages) {
    WriteText(RecordOf("vol"), damage);
    EXPECT_THAT(Examine(), ElementsAre(Is("error", "record-unreadable", StagingOf("vol"))));
    EXPECT_THAT(Examine({"--repair"}), IsEmpty());
    EXPECT_EQ(ReadText(RecordOf("vol")), RecordText("vol"));
  }
  Words copies;
  for (const std::string& name : FilesUnder(root() / "csi-shim/damaged")) {
    copies.push_back(ReadText(root() / "csi-shim/damaged" / name));
  }
  EXPECT_THAT(copies, testing::UnorderedElementsAreArray(damages));
  EXPECT_EQ(ReadText(StagingOf("vol") / kCanary), "vol");
}

TEST_F(DoctorRecords, RebuildsOurOwnStagingRecordFromATarget) {
  ASSERT_THAT(ShimOnDriver({"mount", "vol", Target("a").str()}), Exits(0));
  EXPECT_THAT(Examine(), IsEmpty());
  WriteText(RecordOf("vol"), "");
  EXPECT_THAT(Examine({"--repair"}), IsEmpty());
  EXPECT_EQ(ReadText(Target("a") / kCanary), "vol");
  EXPECT_THAT(Shim({"umount", Target("a").str()}), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(DoctorRecords, GuessesNoHandleThatItCannotProve) {
  const AbsolutePath staging = Stage("vol");
  Publish("pod-a", "pv-other", "other", staging);
  unlink(Beside(staging).c_str());
  const auto findings = Examine({"--repair"});
  ASSERT_THAT(findings, ElementsAre(Is("error", "record-missing", staging, "unknown")));
  EXPECT_THAT(RunFix(findings[0]), Not(Exits(0)));
  EXPECT_FALSE(Exists(Beside(staging)));
  EXPECT_THAT(RunFix(findings[0], {"HANDLE=vol"}), Exits(0));
  EXPECT_EQ(ReadText(Beside(staging)), RecordText("vol"));
}

TEST_F(DoctorRecords, OnlySuggestsARecordForAPathWithNoHash) {
  const AbsolutePath staging = Stage("vol", CsiPlugin() / "pv/pv-vol/globalmount");
  Publish("pod-a", "pv-vol", "vol", staging);
  WriteText(Beside(staging), "");
  const auto findings = Examine({"--repair"});
  ASSERT_THAT(findings, ElementsAre(Is("error", "record-unreadable", staging, "/vol")));
  EXPECT_THAT(RunFix(findings[0]), Exits(0));
  EXPECT_THAT(Examine(), IsEmpty());
}

TEST_F(DoctorRecords, ExplainsALostPodRecordByItsFilesystem) {
  const AbsolutePath target = Run("pod-a", "vol");
  unlink(Beside(target).c_str());
  EXPECT_THAT(Examine(), ElementsAre(Is("error", "record-missing", target, "same filesystem as")));
  WriteText(Beside(target), "");
  const auto findings = Examine({"--repair"});
  ASSERT_THAT(findings, ElementsAre(Is("error", "record-unreadable", target, "/vol")));
  EXPECT_THAT(Shim({"unstage", "vol"}), ExitsSaying(3, target.str()));
  EXPECT_THAT(RunFix(findings[0]), Exits(0));
  EXPECT_THAT(Examine(), IsEmpty());
  EXPECT_TRUE(CanaryIsIntact("vol"));
}

TEST_F(DoctorRecords, DropsAnUnreadablePodRecordWithNoMountOnRequest) {
  const AbsolutePath target = PodTarget("pod-a", "pv-vol");
  WriteText(Beside(target), "{");
  const auto findings = Examine({"--repair"});
  ASSERT_THAT(findings,
              ElementsAre(Is("error", "record-unreadable", target, "nothing is mounted")));
  EXPECT_THAT(RunFix(findings[0]), Exits(0));
  EXPECT_THAT(Examine(), IsEmpty());
}

TEST_F(DoctorRecords, FindsARawDevicesLostRecord) {
  MapDevice("pod-a", "pv-raw", "raw", driver().DirectoryOf("raw") / kCanary);
  unlink((CsiPlugin() / "volumeDevices/pv-raw/data/vol_data.json").c_str());
  const auto findings = Examine({"--repair"});
  ASSERT_THAT(findings, ElementsAre(Is("error", "record-missing",
                                       CsiPlugin() / "volumeDevices/staging/pv-raw", "unknown")));
  EXPECT_THAT(Shim({"in-use"}), Exits(3));
  EXPECT_THAT(RunFix(findings[0], {"HANDLE=raw", "DRIVER=" + driver().name()}), Exits(0));
  EXPECT_THAT(Examine(), IsEmpty());
}

TEST_F(DoctorRecords, FindsARecordThatDoesNotFitItsPath) {
  Run("pod-a", "vol");
  const std::string of_other_driver = R"({"driverName":"other.example","volumeHandle":"vol"})";
  for (const auto& [text, part] :
       {std::pair(RecordText("other"), "hash"), std::pair(of_other_driver, "driver")}) {
    WriteText(RecordOf("vol"), text);
    const auto findings = Examine({"--repair"});
    ASSERT_THAT(findings, ElementsAre(Is("error", "record-mismatch", StagingOf("vol"),
                                         fmt::format("whose {} does not fit", part))));
    EXPECT_THAT(RunFix(findings[0]), Exits(0));
    EXPECT_EQ(ReadText(RecordOf("vol")), RecordText("vol"));
  }
}

TEST_F(DoctorRecords, FindsADamagedWantedMountAndAttachment) {
  ASSERT_THAT(ShimOnDriver({"attach", "vol"}), Exits(0));
  EXPECT_THAT(Examine(), IsEmpty());
  const AbsolutePath own = layout().VolumeDirectory(Must(VolumeKey::Of({driver().name(), "vol"})));
  WriteText(own / "attachment", "");
  WriteText(layout().Wanted() / (Sha256Hex("/srv")), "{");
  EXPECT_THAT(Examine(), ElementsAre(Is("error", "record-unreadable", own),
                                     Is("error", "record-unreadable", layout().Wanted())));
}

TEST_F(DoctorRecords, FindsAStageThatKubeletForgot) {
  const AbsolutePath staging = Stage("vol");
  const auto findings = Examine({"--repair"});
  ASSERT_THAT(findings, ElementsAre(Is("warning", "staged-unused", staging, "/vol")));
  EXPECT_EQ(LayersAt(staging), 1U);
  EXPECT_THAT(RunFix(findings[0]), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
  EXPECT_TRUE(CanaryIsIntact("vol"));
}

TEST_F(DoctorRecords, AStageThatWasAskedForIsNoFault) {
  ASSERT_THAT(ShimOnDriver({"stage", "vol"}), Exits(0));
  EXPECT_THAT(Examine(), ElementsAre(Is("info", "staged-unused", StagingOf("vol"))));
}

TEST_F(DoctorRecords, FinishesOurOwnInterruptedUnmount) {
  ASSERT_THAT(ShimOnDriver({"mount", "vol", Target("a").str()}), Exits(0));
  driver().Next(Rpc::kUnstage, Fail(Code::kInternal));
  driver().Next(Rpc::kDetach, Fail(Code::kInternal));
  ASSERT_THAT(Shim({"umount", Target("a").str()}), Exits(4));
  auto findings = Examine();
  ASSERT_THAT(findings, ElementsAre(Is("warning", "staged-unused", StagingOf("vol"))));
  EXPECT_THAT(RunFix(findings[0]), Exits(4));
  findings = Examine();
  ASSERT_THAT(findings, ElementsAre(testing::Field(&Found::message, HasSubstr("was attached"))));
  EXPECT_THAT(RunFix(findings[0]), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(DoctorRecords, AStageThatMountsNothingIsHealthyUntilItsPodIsGone) {
  const AbsolutePath staging = Stage("vol");
  Unmount(staging);
  const AbsolutePath target = Publish("pod-a", "pv-vol", "vol");
  MakeDirectory(StagingOf("direct"));
  Publish("pod-a", "pv-direct", "direct");
  EXPECT_THAT(Examine({"--repair"}), IsEmpty());
  EXPECT_TRUE(Exists(staging) && Exists(StagingOf("direct")));

  WriteText(staging / "session", "the driver's");
  EXPECT_THAT(Examine(), ElementsAre(Is("info", "stray-data", staging, "session")));
  ASSERT_THAT(Shim({"unpublish", target.str()}), Exits(0));
  EXPECT_THAT(Examine({"--repair"}),
              ElementsAre(Is("warning", "leftover-record", staging, "unknown"),
                          Is("warning", "stray-data", staging)));
  EXPECT_EQ(ReadText(staging / "session"), "the driver's");
}

TEST_F(DoctorRecords, TellsARecordAMountAndStrayDataApart) {
  Run("pod-live", "vol");
  const AbsolutePath bare = Publish("pod-bare", "pv-vol", "vol");
  const AbsolutePath stray = Publish("pod-stray", "pv-vol", "vol");
  EXPECT_THAT(Examine(), IsEmpty());
  Unmount(bare);
  Unmount(stray);
  WriteText(stray / "orders.db", "precious");

  const auto findings = Examine({"--repair"});
  ASSERT_THAT(findings, ElementsAre(Is("warning", "leftover-record", bare),
                                    Is("warning", "stray-data", stray, "orders.db")));
  EXPECT_THAT(Shim({"umount", stray.str()}), Exits(3));
  EXPECT_EQ(ReadText(stray / "orders.db"), "precious");
  for (const Found& found : findings) EXPECT_THAT(RunFix(found), Exits(0));
  EXPECT_THAT(Examine(), ElementsAre(Is("warning", "leftover-record", stray)));
  EXPECT_THAT(FilesUnder(root()), Contains(testing::MatchesRegex("stray-.*/orders.db")));
  EXPECT_TRUE(CanaryIsIntact("vol"));
}

TEST_F(DoctorRecords, FindsOurOwnLostTargetUnlessItNeverMounted) {
  ASSERT_THAT(ShimOnDriver({"mount", "vol", Target("a").str()}), Exits(0));
  driver().Next(Rpc::kPublish, SucceedWithoutActing());
  ASSERT_THAT(ShimOnDriver({"mount", "vol", Target("b").str(), "--no-verify"}), Exits(0));
  WriteText(Target("b") / "token", "the driver's");
  EXPECT_THAT(Examine(), IsEmpty());
  Unmount(Target("a"));
  EXPECT_THAT(Examine(), ElementsAre(Is("warning", "leftover-record", Target("a"))));
}

TEST_F(DoctorRecords, RemovesEmptyDirectoriesAndNothingElse) {
  Run("pod-live", "vol");
  const std::vector<AbsolutePath> empty = {StagingOf("gone"), CsiPlugin() / "pv/old/globalmount",
                                           CsiPlugin() / "volumeDevices/raw/dev",
                                           PodTarget("pod-a", "pv")};
  for (const AbsolutePath& path : empty) MakeDirectory(path);
  EXPECT_THAT(Examine(), AllOf(SizeIs(4), testing::Each(testing::Field(&Found::severity, "info"))));
  WriteText(PodTarget("pod-b", "pv") / "notes", "precious");
  WriteText(PodTarget("pod-c", "pv").Parent() / "notes", "precious");
  MountTmpfs(PodTarget("pod-d", "pv"));

  EXPECT_THAT(Shim({"doctor", "--dry-run", "--repair"}), ExitsSaying(1, "would remove"));
  for (const AbsolutePath& path : empty) EXPECT_TRUE(Exists(path));
  const Words files = FilesUnder(root() / "pods");
  EXPECT_THAT(Examine({"--repair"}),
              ElementsAre(Is("error", "record-missing", PodTarget("pod-d", "pv")),
                          Is("warning", "stray-data", PodTarget("pod-b", "pv")),
                          Is("warning", "stray-data", PodTarget("pod-c", "pv").Parent())));
  for (const AbsolutePath& path : empty) EXPECT_FALSE(Exists(path.Parent()));
  EXPECT_EQ(FilesUnder(root() / "pods"), files);
  EXPECT_TRUE(CanaryIsIntact("vol"));
}

TEST_F(DoctorRecords, WorksOnAReadOnlyRoot) {
  Run("pod-a", "vol");
  WriteText(RecordOf("vol"), "");
  ASSERT_EQ(mount(root().c_str(), root().c_str(), nullptr, MS_BIND | MS_REC, nullptr), 0);
  ASSERT_EQ(mount(nullptr, root().c_str(), nullptr, MS_BIND | MS_REMOUNT | MS_RDONLY, nullptr), 0);
  EXPECT_THAT(Examine(), ElementsAre(Is("error", "record-unreadable", StagingOf("vol"))));
  EXPECT_THAT(Shim({"doctor", "--repair"}), ExitsSaying(1, "Read-only file system"));
}

TEST_F(DoctorRecords, TextFromTheDiskStaysText) {
  const std::string handle = "a'b\"; touch x\n\x1b[2J$(id)%s\\";
  const AbsolutePath target = Publish("pod a\x1b'", "pv;$(id)", handle, Stage(handle));
  WriteText(Beside(target), "");
  for (const char* command : {"doctor", "list"}) {
    EXPECT_THAT(Shim({command}).out, AllOf(HasSubstr("\\x1b"), Not(HasSubstr("\x1b"))));
  }
  EXPECT_THAT(Shim({"inspect", "pv;$(id)"}).out, AllOf(HasSubstr("\\x1b"), Not(HasSubstr("\x1b"))));
  EXPECT_THAT(RunFix(Examine().at(0)), Exits(0));
  EXPECT_EQ(nlohmann::json::parse(ReadText(Beside(target)))["volumeHandle"], handle);
}

TEST_F(DoctorRecords, ShowsNoSecret) {
  WriteText(sandbox() / "secrets", "key=hunter2-secret\n");
  ASSERT_THAT(
      ShimOnDriver({"mount", "vol", Target("a").str(), "--secrets", (sandbox() / "secrets").str(),
                    "--mount-flag", "password=hunter2-flag", "--context", "token=hunter2-context"}),
      Exits(0));
  Unmount(StagingOf("vol"));
  ASSERT_EQ(mount("//me:hunter2-source@nas/x", StagingOf("vol").c_str(), "tmpfs", 0, nullptr), 0);
  unlink(RecordOf("vol").c_str());
  for (const Words& words : {Words{"doctor"}, Words{"doctor", "--json"}, Words{"inspect", "vol"},
                             Words{"inspect", "vol", "--json"}}) {
    const ProgramResult result = Shim(words);
    EXPECT_THAT(result.out + result.err, AllOf(HasSubstr("tmpfs"), Not(HasSubstr("hunter2"))));
  }
}

}  // namespace
}  // namespace csi_shim::test
