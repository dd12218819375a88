// The faults after which kubelet lets a mounted volume be detached, and their neighbours. The
// cluster's storage system notes any such detach.
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "kube/cluster_test.h"

namespace csi_shim::test {
namespace {

class Faults : public ClusterTest {
 protected:
  void SetUp() override {
    ClusterTest::SetUp();
    if (IsSkipped() || HasFailure()) return;
    cluster().StartAttaching();
    host_ = &cluster().Join("a");
  }

  ClusterHost& host() { return *host_; }
  ScriptedDriver& driver() { return host_->driver(); }

  void Ask(const std::string& volume) {
    cluster().AddVolume(volume);
    pods[volume] = cluster().AddPod(volume, host(), volume);
  }

  void AwaitCalls(const std::string& volume, Rpc rpc, int count = 1) {
    ASSERT_TRUE(cluster().EventuallyFor(pods.at(volume), [&] {
      return std::ranges::count(driver().Changes(volume), rpc) >= count;
    })) << volume;
  }

  // Nothing removes the file for good: Heal puts it back.
  void Damage(const AbsolutePath& file, const std::optional<std::string>& content) {
    originals_[file] = ReadText(file);
    std::filesystem::remove(file.str());
    if (content) WriteText(file, *content);
  }

  AbsolutePath OwnFile(const std::string& volume, std::string_view name) {
    return host().layout().VolumeDirectory(Must(VolumeKey::Of({kClusterDriver, volume}))) / name;
  }

  AbsolutePath TargetBody(const std::string& volume) {
    const std::string hash = Sha256Hex(host().MountsOf(volume).back());
    return OwnFile(volume, hash);
  }

  // Once a healthy volume has come and gone, daemon and controller have both had their say.
  void ExpectAllAreHeld() {
    const std::string witness = fmt::format("witness-{}", ++witnesses_);
    cluster().AddVolume(witness);
    cluster().AwaitPublished(host(), cluster().AddPod(witness, host(), witness), witness);
    cluster().Delete(PodPath(witness));
    cluster().AwaitDetached(witness);
    const Words in_use = cluster().InUse(host());
    for (const auto& [volume, pod] : pods) {
      EXPECT_THAT(host().MountsOf(volume), Not(IsEmpty())) << volume;
      EXPECT_THAT(in_use, Contains(volume));
      EXPECT_TRUE(cluster().IsAttached(volume)) << volume;
    }
  }

  void HealAndExpectAllAreDetached() {
    host().Kill();
    for (const auto& [file, content] : originals_) WriteText(file, content);
    driver().ClearScripts();
    host().Restart();
    for (const auto& [volume, pod] : pods) cluster().AwaitDetached(volume);
    EXPECT_THAT(MountsUnder(host().layout().root()), IsEmpty());
  }

  std::map<std::string, Json> pods;  // By volume.

 private:
  ClusterHost* host_ = nullptr;
  std::map<AbsolutePath, std::string> originals_;
  int witnesses_ = 0;
};

TEST_F(Faults, OnTheWayDownKeepAVolumeAttachedForAsLongAsItIsMounted) {
  for (const char* volume :
       {"record-missing", "record-empty", "record-cut", "record-blank", "target-missing",
        "target-empty", "all-missing", "unstage-lies", "unpublish-lies", "unstage-fails",
        "unstage-not-found", "unstage-killed", "bound-elsewhere"}) {
    Ask(volume);
  }
  for (const auto& [volume, pod] : pods) cluster().AwaitPublished(host(), pod, volume);
  // No staging mount can vouch for a raw block volume.
  cluster().AddVolume("raw", "volumeMode: Block,");
  pods["raw"] = cluster().AddPod("raw", host(), "raw");
  AwaitCalls("raw", Rpc::kPublish);
  driver().AwaitIdle();
  const auto record = [&](const std::string& volume) {
    return RecordBeside(host().StagingOf(volume));
  };
  // The daemon would mend the records of a volume that is still wanted, so withdraw them first.
  driver().Always(Rpc::kUnpublish, Fail(Code::kUnavailable));
  for (const auto& entry : pods) {
    const std::string& volume = entry.first;
    cluster().Delete(PodPath(volume));
    ASSERT_TRUE(Eventually([&] { return driver().Changes(volume).back() == Rpc::kUnpublish; }));
  }
  host().Kill();
  driver().Always(Rpc::kUnpublish, Act());
  Damage(record("record-missing"), std::nullopt);
  Damage(record("record-empty"), "");
  Damage(record("record-cut"), R"({"driverName":"scr)");
  Damage(record("record-blank"), "{}");
  Damage(TargetBody("target-missing"), std::nullopt);
  Damage(TargetBody("target-empty"), "");
  Damage(TargetBody("raw"), std::nullopt);
  for (const AbsolutePath& file : {record("all-missing"), OwnFile("all-missing", kStageName),
                                   OwnFile("all-missing", kAttachmentName)}) {
    Damage(file, std::nullopt);
  }
  const Barrier never;
  driver().Always(Rpc::kUnstage, SucceedWithoutActing(), "unstage-lies");
  driver().Always(Rpc::kUnpublish, SucceedWithoutActing(), "unpublish-lies");
  driver().Always(Rpc::kUnstage, Fail(Code::kInternal), "unstage-fails");
  driver().Always(Rpc::kUnstage, Fail(Code::kNotFound), "unstage-not-found");
  driver().Always(Rpc::kUnstage, WaitAt(never), "unstage-killed");
  BindMount(host().StagingOf("bound-elsewhere"), sandbox() / "elsewhere");

  host().Restart();
  never.AwaitArrivals();
  ExpectAllAreHeld();
  host().Restart();
  ExpectAllAreHeld();

  Unmount(sandbox() / "elsewhere");
  HealAndExpectAllAreDetached();
}

TEST_F(Faults, OnTheWayUpKeepAVolumeAttachedForAsLongAsItIsMounted) {
  const Barrier never;
  driver().Always(Rpc::kStage, ActThenFail(Code::kInternal), "mounts-then-fails");
  driver().Always(Rpc::kStage, Fail(Code::kInvalidArgument), "uncertain-then-final");
  driver().Next(Rpc::kStage, ActThenFail(Code::kDeadlineExceeded), "uncertain-then-final");
  driver().Always(Rpc::kStage, ActThenWaitAt(never), "stage-killed");
  driver().Always(Rpc::kPublish, ActThenFail(Code::kInternal), "publish-fails");
  driver().Always(Rpc::kPublish, ActThenFail(Code::kDeadlineExceeded), "publish-times-out");
  for (const char* volume : {"mounts-then-fails", "uncertain-then-final", "stage-killed",
                             "publish-fails", "publish-times-out"}) {
    // So that whatever the driver left stays, for the daemon to remember.
    driver().Always(Rpc::kUnstage, Fail(Code::kUnavailable), volume);
    Ask(volume);
  }
  AwaitCalls("mounts-then-fails", Rpc::kStage);
  AwaitCalls("uncertain-then-final", Rpc::kStage, 2);
  AwaitCalls("stage-killed", Rpc::kStage);
  never.AwaitArrivals();
  AwaitCalls("publish-fails", Rpc::kPublish);
  AwaitCalls("publish-times-out", Rpc::kPublish);

  host().Kill();
  for (const auto& [volume, pod] : pods) cluster().Delete(PodPath(volume));
  host().Restart();
  ExpectAllAreHeld();
  HealAndExpectAllAreDetached();
}

}  // namespace
}  // namespace csi_shim::test
