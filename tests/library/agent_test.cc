// What a node agent needs beyond mounting: storage, an inventory, and targets of its own.
#include "library/library_test.h"

namespace csi_shim::test {
namespace {

TEST_F(Library, AVolumeIsCreatedMeasuredGrownAndDeleted) {
  StartDriver({.ailment = "slow disk", .volume_context = {{"pool", "fast"}}});
  const Node node = Open();
  const CreatedVolume made =
      Must(node.Create(driver().name(), "vol", 4096, {{"tier", "a"}}, {.fs_type = "xfs"}));
  EXPECT_EQ(made.volume, Id("vol"));
  EXPECT_EQ(made.bytes, 4096);
  EXPECT_EQ(driver().Calls(Rpc::kCreate).at(0).parameters, (StringMap{{"tier", "a"}}));
  EXPECT_THAT(node.Expand(made.volume, 0), FailsWith(ErrorCode::kUsage, "above 0"));
  EXPECT_TRUE(Must(node.Expand(made.volume, 8192)).waits_for_stage);
  EXPECT_EQ(Must(node.Inspect(made.volume)).pending_bytes, 8192);

  ASSERT_THAT(node.Mount(made.volume, Target("a").str()), Succeeds());
  EXPECT_EQ(driver().Calls(Rpc::kStage).at(0).fs_type, "xfs");
  EXPECT_EQ(driver().Calls(Rpc::kStage).at(0).context, (StringMap{{"pool", "fast"}}));
  EXPECT_EQ(driver().Calls(Rpc::kNodeExpand).at(0).bytes, 8192);
  const VolumeStats stats = Must(node.Stats(made.volume));
  EXPECT_EQ(stats.bytes.value().used, 300);
  EXPECT_FALSE(stats.inodes);
  EXPECT_EQ(stats.condition.value().message, "slow disk");

  EXPECT_THAT(node.Delete(made.volume), FailsWith(ErrorCode::kRefused, "in use"));
  ASSERT_THAT(node.Unmount(Target("a").str()), Succeeds());
  EXPECT_THAT(node.Delete(made.volume), Succeeds());
  EXPECT_EQ(driver().Count(Rpc::kDelete), 1);
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Library, PublishAndUnpublishAreOneStepEach) {
  const Node node = Open();
  EXPECT_THAT(node.Publish(Id("vol"), Target("a").str()), FailsWith(ErrorCode::kRefused, "staged"));
  ASSERT_THAT(node.MountDevice(Id("vol")), Succeeds());
  ASSERT_THAT(node.Publish(Id("vol"), Target("a").str()), Succeeds());
  EXPECT_EQ(ReadText(Target("a") / kCanary), "vol");
  ASSERT_THAT(node.Unpublish(Target("a").str()), Succeeds());
  EXPECT_THAT(driver().Changes(), ElementsAre(Rpc::kStage, Rpc::kPublish, Rpc::kUnpublish));
}

TEST_F(Library, TheListShowsEveryStepThatIsUncertain) {
  for (const auto& [rpc, volume] :
       {std::pair(Rpc::kAttach, "attach"), {Rpc::kStage, "stage"}, {Rpc::kPublish, "publish"}}) {
    driver().Next(rpc, ActThenFail(Code::kUnavailable), volume);
    driver().Always(rpc, Fail(Code::kUnavailable), volume);
    EXPECT_FALSE(Open().Mount(Id(volume), Target(volume).str()));
  }
  const Node node = Open();
  EXPECT_EQ(Must(node.Inspect(Id("attach"))).attachment, StepState::kUncertain);
  EXPECT_EQ(Must(node.Inspect(Id("stage"))).stage, StepState::kUncertain);
  const VolumeInfo published = Must(node.Inspect(Id("publish")));
  EXPECT_EQ(published.stage, StepState::kDone);
  EXPECT_EQ(published.targets.at(0).state, TargetState::kUncertain);
  EXPECT_FALSE(Must(node.Inspect(Id("unknown"))).in_use);

  const std::vector<VolumeInfo> volumes = Must(node.List());
  ASSERT_THAT(volumes, SizeIs(3));
  for (const VolumeInfo& volume : volumes)
    EXPECT_THAT(node.Unmount(volume.targets.at(0).path), Succeeds());
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Library, ASealedTargetThatIsLostTakesNoWrite) {
  SKIP_WITHOUT_ROOT();
  const Node node = Open();
  ASSERT_THAT(node.Mount(Id("vol"), Target("a").str(), {}, {.seal = true}), Succeeds());
  Unmount(Target("a"));
  EXPECT_EQ(Must(node.Inspect(Id("vol"))).targets.at(0).state, TargetState::kLost);
  EXPECT_ANY_THROW(WriteText(Target("a") / "stray", "x"));
  EXPECT_THAT(node.Unmount(Target("a").str()), Succeeds());
}

TEST_F(Library, AnOwnersTargetsAreItsOwn) {
  EXPECT_THAT(Node::Open({.owner = "default"}), FailsWith(ErrorCode::kUsage, "manual/"));
  const Node mine = Open({.owner = "manual/mine"});
  ASSERT_THAT(mine.Mount(Id("vol"), Target("a").str()), Succeeds());
  EXPECT_EQ(Must(mine.List()).at(0).targets.at(0).owner, "manual/mine");
  EXPECT_THAT(Open({.owner = "manual/other"}).Unmount(Target("a").str()),
              FailsWith(ErrorCode::kRefused, "manual/mine"));
  EXPECT_THAT(Shim({"umount", Target("a").str()}), ExitsSaying(3, "--owner"));
  EXPECT_THAT(Shim({"umount", Target("a").str(), "--owner", "manual/mine"}), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(Library, EachTargetGetsItsOwnSecretsAndNoOthers) {
  WriteText(sandbox() / "c.env", "key=from-file\n");
  const Node node =
      Open({.secrets = [](const VolumeId&, SecretsUse) -> Result<StringMap> {
              return StringMap{{"shared", "of-volume"}};
            },
            .publish_secrets = [](const VolumeId&, const std::string& target) -> Result<StringMap> {
              return StringMap{{"key", std::string("secret-of-") + target.back()}};
            }});
  ASSERT_THAT(node.Mount(Id("vol"), Target("c").str(), {},
                         {.publish_secrets_path = (sandbox() / "c.env").str()}),
              Succeeds());
  ASSERT_THAT(node.Mount(Id("vol"), Target("a").str()), Succeeds());
  driver().Next(Rpc::kPublish, Fail(Code::kNotFound, "saw secret-of-b"));
  EXPECT_THAT(node.Mount(Id("vol"), Target("b").str()),
              FailsWith(ErrorCode::kFailed, "saw [redacted]"));

  EXPECT_EQ(driver().Calls(Rpc::kStage).at(0).secrets, (StringMap{{"shared", "of-volume"}}));
  const std::vector<DriverCall> publishes = driver().Calls(Rpc::kPublish);
  EXPECT_EQ(publishes.at(0).secrets, (StringMap{{"key", "from-file"}}));
  EXPECT_EQ(publishes.at(1).secrets, (StringMap{{"key", "secret-of-a"}}));
  EXPECT_EQ(publishes.at(2).secrets, (StringMap{{"key", "secret-of-b"}}));
}

}  // namespace
}  // namespace csi_shim::test
