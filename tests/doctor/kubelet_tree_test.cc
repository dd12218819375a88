// list, in-use, inspect and the teardown commands, on a tree that a kubelet wrote.
#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "doctor/kubelet_node.h"

namespace csi_shim::test {
namespace {

using KubeletTree = KubeletNode;

TEST_F(KubeletTree, ListsEveryLayoutWithItsPods) {
  const AbsolutePath target = Run("pod-a", "new");
  const AbsolutePath old_staging = Stage("old", CsiPlugin() / "pv/pv-old/globalmount");
  Publish("pod-a", "pv-old", "old", old_staging);
  Publish("pod-b", "pv-direct", "direct");
  MapDevice("pod-b", "pv-raw", "raw", driver().DirectoryOf("raw") / kCanary);
  const std::string inline_handle = PublishInline("pod-b", "scratch");

  EXPECT_THAT(VolumesInUse(), ElementsAre(inline_handle, "direct", "new", "old", "raw"));
  const nlohmann::json list = JsonOf(Shim({"list", "--json"}));
  EXPECT_EQ(list["volumes"].size(), 5U);
  for (const nlohmann::json& volume : list["volumes"]) {
    EXPECT_EQ(volume["state"], "staged") << volume;
    EXPECT_EQ(volume["targets"].size(), 1U) << volume;
    EXPECT_EQ(volume["targets"][0]["state"], "published") << volume;
  }
  EXPECT_EQ(Listed("new")["targets"][0]["path"], target.str());
  EXPECT_EQ(Listed("old")["stagingPath"], old_staging.str());
  EXPECT_EQ(Listed("raw")["stagingPath"], (CsiPlugin() / "volumeDevices/staging/pv-raw").str());
  EXPECT_EQ(Listed(inline_handle)["stagingPath"], nullptr);
  EXPECT_THAT(Examine(), IsEmpty());
  EXPECT_FALSE(Exists(root() / "csi-shim"));
}

TEST_F(KubeletTree, APodVolumeThatNoRecordNamesIsUnidentified) {
  const AbsolutePath damaged = Publish("pod-a", "pv-1", "one");
  const AbsolutePath missing = Publish("pod-a", "pv-2", "two");
  WriteText(Beside(damaged), "");
  unlink(Beside(missing).c_str());
  MakeDirectory(PodTarget("pod-a", "pv-empty"));

  const ProgramResult result = Shim({"in-use", "--json"});
  EXPECT_THAT(result, Exits(3));
  EXPECT_EQ(JsonOf(result)["unidentified"], nlohmann::json({damaged.str(), missing.str()}));
  EXPECT_THAT(Shim({"list"}), ExitsSaying(0, "unreadable"));
  EXPECT_THAT(Shim({"umount", damaged.str(), "--force"}), ExitsSaying(3, "still mounted"));
  EXPECT_THAT(Shim({"umount", missing.str()}), Exits(3));
  EXPECT_THAT(driver().Changes(), IsEmpty());
}

TEST_F(KubeletTree, APodRecordHoldsTheUnstageEvenWithNoMount) {
  const AbsolutePath target = Run("pod-a", "vol");
  Unmount(target);
  EXPECT_THAT(Shim({"unstage", "vol"}), ExitsSaying(3, target.str()));
  EXPECT_THAT(Shim({"unstage", "--path", StagingOf("vol").str()}), ExitsSaying(3, target.str()));
  EXPECT_THAT(driver().Changes(), IsEmpty());
}

TEST_F(KubeletTree, TheLastPodTakesTheStageWithItAndSubPathsGoFirst) {
  const AbsolutePath first = Run("pod-a", "vol");
  const AbsolutePath second = Publish("pod-b", "pv-vol", "vol");
  WriteText(first / "logs/today", "kept");
  const AbsolutePath of_directory = AddSubPath("pod-a", "pv-vol", "logs");
  AddSubPath("pod-a", "pv-vol", std::string(kCanary));
  EXPECT_THAT(Examine(), IsEmpty());
  EXPECT_THAT(Shim({"umount", first.str(), "--dry-run"}), ExitsSaying(0, "would unpublish"));
  EXPECT_EQ(LayersAt(of_directory), 1U);

  driver().Next(Rpc::kUnpublish, Before([&](auto&) { EXPECT_EQ(LayersAt(of_directory), 0U); }));
  EXPECT_THAT(Shim({"umount", first.str()}), Exits(0));
  EXPECT_THAT(driver().Changes(), ElementsAre(Rpc::kUnpublish));
  EXPECT_THAT(FilesUnder(root() / "pods/pod-a"), IsEmpty());
  EXPECT_FALSE(Exists(first.Parent()));

  EXPECT_THAT(Shim({"umount", second.str()}), Exits(0));
  EXPECT_THAT(driver().Changes(), ElementsAre(Rpc::kUnpublish, Rpc::kUnpublish, Rpc::kUnstage));
  EXPECT_THAT(Leftovers(), IsEmpty());
  EXPECT_EQ(ReadText(driver().DirectoryOf("vol") / "logs/today"), "kept");
  EXPECT_TRUE(CanaryIsIntact("vol"));
}

TEST_F(KubeletTree, ForceKeepsTheRecordWhileASubPathIsMounted) {
  const AbsolutePath target = Run("pod-a", "vol");
  const AbsolutePath bind = AddSubPath("pod-a", "pv-vol", std::string(kCanary));
  Unmount(target);
  driver().Stop();
  EXPECT_THAT(Shim({"unpublish", "--force", target.str()}), ExitsSaying(3, bind.str()));
  EXPECT_TRUE(Exists(Beside(target)));
}

TEST_F(KubeletTree, ARepeatedUmountFinishesAFailedUnstage) {
  const AbsolutePath staging = Stage("vol", CsiPlugin() / "pv/pv-vol/globalmount");
  const AbsolutePath target = Publish("pod-a", "pv-vol", "vol", staging);
  driver().Next(Rpc::kUnstage, Fail(Code::kInternal));
  EXPECT_THAT(Shim({"umount", target.str()}), Exits(4));
  EXPECT_THAT(VolumesInUse(), ElementsAre("vol"));
  EXPECT_THAT(Shim({"umount", target.str()}), Exits(0));
  EXPECT_EQ(driver().Calls(Rpc::kUnstage).back().staging_path, staging.str());
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(KubeletTree, AFailedUnpublishKeepsThePodsRecord) {
  const AbsolutePath target = Run("pod-a", "vol");
  driver().Next(Rpc::kUnpublish, SucceedWithoutActing());
  EXPECT_THAT(Shim({"unpublish", target.str()}), ExitsSaying(4, "still mounted"));
  EXPECT_TRUE(Exists(Beside(target)));
  EXPECT_THAT(Shim({"unpublish", target.str()}), Exits(0));
  EXPECT_EQ(LayersAt(StagingOf("vol")), 1U);
  EXPECT_THAT(Shim({"unstage", "vol"}), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(KubeletTree, AnInlineVolumeIsOnlyUnpublished) {
  const std::string handle = PublishInline("pod-a", "scratch");
  EXPECT_THAT(Shim({"umount", PodTarget("pod-a", "scratch").str()}), Exits(0));
  EXPECT_THAT(driver().Changes(handle), ElementsAre(Rpc::kUnpublish));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(KubeletTree, ARawDeviceLosesItsLoopDeviceBindAndLink) {
  SKIP_WITHOUT_ROOT();
  const AbsolutePath disk = NewDisk("disk", /*with_filesystem=*/false);
  const AbsolutePath first = MapDevice("pod-a", "pv-raw", "raw", disk);
  const AbsolutePath second = MapDevice("pod-b", "pv-raw", "raw", disk);
  const AbsolutePath blocks = CsiPlugin() / "volumeDevices";
  ASSERT_THAT(RunToEnd({"losetup", "--find", (blocks / "pv-raw/dev/pod-a").str()}), Exits(0));
  EXPECT_THAT(Examine(), IsEmpty());
  EXPECT_THAT(Shim({"unstage", "raw"}), Exits(3));

  const AbsolutePath link = root() / "pods/pod-a/volumeDevices/kubernetes.io~csi/pv-raw";
  EXPECT_THAT(Shim({"umount", link.str()}), Exits(0));
  EXPECT_THAT(driver().Changes(), ElementsAre(Rpc::kUnpublish));
  EXPECT_EQ(driver().Calls(Rpc::kUnpublish).back().target_path, first.str());
  EXPECT_THAT(sandbox().LoopDevices(), ElementsAre(disk.str()));

  EXPECT_THAT(Shim({"umount", second.str()}), Exits(0));
  ASSERT_EQ(driver().Count(Rpc::kUnstage), 1U);
  EXPECT_EQ(driver().Calls(Rpc::kUnstage).back().staging_path, (blocks / "staging/pv-raw").str());
  EXPECT_THAT(FilesUnder(root() / "pods") + FilesUnder(blocks), IsEmpty());
  EXPECT_FALSE(Exists(blocks / "pv-raw"));
  EXPECT_THAT(VolumesInUse(), IsEmpty());
}

TEST_F(KubeletTree, OtherVolumesPodsOnTheSameShareDoNotHoldTheUnstage) {
  const AbsolutePath staging = Stage("one");
  Publish("pod-b", "pv-two", "two", driver().DirectoryOf("one"));
  AddSubPath("pod-b", "pv-two", std::string(kCanary));
  BindMount(staging, root() / "pods/pod-c/volumes/kubernetes.io~nfs/share");
  const AbsolutePath unrecorded = PodTarget("pod-d", "pv-one");
  BindMount(staging, unrecorded);
  EXPECT_THAT(Shim({"unstage", "one"}), ExitsSaying(3, unrecorded.str()));
  Unmount(unrecorded);
  EXPECT_THAT(Shim({"unstage", "one"}), Exits(0));
  EXPECT_EQ(LayersAt(staging), 0U);
}

TEST_F(KubeletTree, TeardownWorksOnAFullDiskThatWeNeverUsed) {
  driver().Stop();
  MountTmpfs(root(), "size=64k");
  MakeDirectory(root() / "plugins_registry");
  driver().Start();
  const AbsolutePath target = Run("pod-a", "vol");
  EXPECT_THROW(WriteText(root() / "filler", std::string(1 << 20, 'x')), std::runtime_error);
  EXPECT_THAT(Shim({"umount", target.str()}), Exits(0));
  EXPECT_THAT(driver().Changes(), ElementsAre(Rpc::kUnpublish, Rpc::kUnstage));
  EXPECT_THAT(VolumesInUse(), IsEmpty());
}

TEST_F(KubeletTree, OurOwnTargetAtAPodsPathIsOursAndHealthy) {
  const AbsolutePath target = PodTarget("pod-a", "pv-vol");
  ASSERT_THAT(ShimOnDriver({"mount", "vol", target.str()}), Exits(0));
  EXPECT_THAT(Examine({"--repair"}), IsEmpty());
  EXPECT_THAT(Shim({"in-use"}), Exits(0));
  EXPECT_EQ(Listed("vol")["targets"].size(), 1U);
}

TEST_F(KubeletTree, InspectTakesWhateverALogLineHas) {
  const AbsolutePath target = Run("pod-a", "vol");
  const AbsolutePath bind = AddSubPath("pod-a", "pv-vol", std::string(kCanary));
  Run("pod-b", "other");
  const std::string hash = Sha256Hex("vol");
  for (const std::string& clue :
       Words{"vol", "pv-vol", "pod-a", hash, hash.substr(0, 8), target.str(), bind.str(),
             Beside(target).str(), RecordOf("vol").str(), (root() / "pods/pod-a").str(),
             "kubernetes.io/csi/" + driver().name() + "^vol"}) {
    EXPECT_EQ(JsonOf(Shim({"inspect", "--json", clue}))["volume"], "vol") << clue;
  }
  EXPECT_THAT(Shim({"inspect", "pod-c"}), Exits(1));
  EXPECT_THAT(Shim({"inspect", "pv-vol"}).out,
              testing::EndsWith(fmt::format("driver {}\n"
                                            "└─ volume vol\n"
                                            "   └─ stage {}: tmpfs (tmpfs)\n"
                                            "      └─ pod pod-a, PV pv-vol: published\n"
                                            "         ├─ {}: tmpfs (tmpfs)\n"
                                            "         └─ {}: subPath\n",
                                            driver().name(), StagingOf("vol"), target, bind)));
  Publish("pod-a", "pv-other", "other");
  EXPECT_EQ(JsonOf(Shim({"inspect", "--json", "pod-a"}))["volumes"].size(), 2U);
}

TEST_F(KubeletTree, ChangesAreRefusedBesideARunningKubelet) {
  const AbsolutePath target = Run("pod-a", "vol");
  unlink(RecordOf("vol").c_str());
  const UniqueFd kubelet = Listen(root() / "pod-resources/kubelet.sock");
  for (const Words& words : {Words{"umount", target.str()}, Words{"unpublish", target.str()},
                             Words{"unstage", "vol"}, Words{"doctor", "--repair"}}) {
    EXPECT_THAT(Shim(words), ExitsSaying(3, "a kubelet is running"));
  }
  EXPECT_THAT(Shim({"doctor", "--repair", "--dry-run"}), ExitsSaying(1, "--ignore-kubelet"));
  EXPECT_FALSE(Exists(RecordOf("vol")));
  EXPECT_THAT(Examine({"--repair", "--ignore-kubelet"}), IsEmpty());
}

}  // namespace
}  // namespace csi_shim::test
