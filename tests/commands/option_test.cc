// What the driver is sent for each volume option, and what later requests inherit.
#include "commands/command_test.h"

namespace csi_shim::test {
namespace {

using VolumeOption = CommandTest;

TEST_F(VolumeOption, ReachesEveryCallAndIsInherited) {
  ASSERT_THAT(Mount("vol", "a",
                    {"--fs-type", "xfs", "--mount-flag", "noatime", "--mount-flag", "a=[1,2]",
                     "--context", "share=x=y", "--access-mode", "rwx"}),
              Exits(0));
  ASSERT_THAT(Shim({"mount", "vol", Target("b").str(), "--read-only"}), Exits(0));

  for (const DriverCall& call : {driver().Calls(kAttach).at(0), driver().Calls(kStage).at(0),
                                 driver().Calls(kPublish).at(0), driver().Calls(kPublish).at(1)}) {
    EXPECT_EQ(call.fs_type, "xfs");
    EXPECT_THAT(call.mount_flags, ElementsAre("noatime", "a=[1,2]"));
    EXPECT_EQ(call.context, (StringMap{{"share", "x=y"}}));
    EXPECT_EQ(call.access_mode, AccessMode::kMultiNodeMultiWriter);
    EXPECT_EQ(call.read_only, call.target_path == Target("b").str());
  }
  EXPECT_NO_THROW(WriteText(Target("a/file"), "text"));
  EXPECT_ANY_THROW(WriteText(Target("b/file"), "text"));
}

TEST_F(VolumeOption, AConflictIsRefusedByNameBeforeAnyCall) {
  ASSERT_THAT(Mount("vol", "a", {"--fs-type", "ext4", "--context", "k=v"}), Exits(0));
  NewChanges();
  for (const Words& option : {Words{"--fs-type", "xfs"},
                              {"--block"},
                              {"--mount-flag", "ro"},
                              {"--context", "k=w"},
                              {"--access-mode", "RWX"}}) {
    EXPECT_THAT(Mount("vol", "b", option), ExitsSaying(3, option.front()));
  }
  EXPECT_THAT(Mount("vol", "a", {"--read-only"}), ExitsSaying(3, "--read-only"));
  EXPECT_THAT(Mount("vol", "a", {"--fs-group", "77"}), ExitsSaying(3, "--fs-group"));
  EXPECT_THAT(NewChanges(), IsEmpty());
  EXPECT_THAT(Listed("vol")["targets"], SizeIs(1));
}

TEST_F(VolumeOption, EveryAccessModeIsSent) {
  StartDriver({.has_multi_writer = true});
  using enum AccessMode;
  for (const auto& [name, mode] : {std::pair("SINGLE_NODE_WRITER", kSingleNodeWriter),
                                   {"single_node_reader_only", kSingleNodeReaderOnly},
                                   {"ReadOnlyMany", kMultiNodeReaderOnly},
                                   {"MULTI_NODE_SINGLE_WRITER", kMultiNodeSingleWriter},
                                   {"ReadWriteMany", kMultiNodeMultiWriter},
                                   {"ReadWriteOncePod", kSingleNodeSingleWriter},
                                   {"RWO", kSingleNodeMultiWriter}}) {
    ASSERT_THAT(Mount(name, name, {"--access-mode", name}), Exits(0));
    EXPECT_EQ(driver().Calls(kPublish).back().access_mode, mode) << name;
  }
  EXPECT_THAT(Mount("ReadWriteOncePod", "second"), ExitsSaying(3, "allows one user"));
}

TEST_F(VolumeOption, ABlockVolumeAppearsAsAFile) {
  ASSERT_THAT(Mount("vol", "disk", {"--block"}), Exits(0));
  EXPECT_TRUE(driver().Calls(kStage).at(0).block);
  EXPECT_EQ(ReadText(Target("disk")), "vol");
  EXPECT_THAT(Umount("disk"), Exits(0));
  EXPECT_FALSE(Exists(Target("disk")));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(VolumeOption, WhatCreateSettledLastsUntilDelete) {
  StartDriver({.volume_context = {{"pool", "fast"}}});
  EXPECT_EQ(
      ShimOnDriver({"create", "vol", "--size", "1Gi", "--parameter", "k=v", "--fs-type", "xfs"})
          .out,
      "vol\n");
  EXPECT_EQ(driver().Calls(kCreate).at(0).bytes, 1 << 30);
  EXPECT_EQ(driver().Calls(kCreate).at(0).parameters, (StringMap{{"k", "v"}}));
  ASSERT_THAT(Shim({"create", "vol", "--size", "1Gi"}), Exits(0));

  ASSERT_THAT(Shim({"mount", "vol", Target("a").str()}), Exits(0));
  EXPECT_EQ(driver().Calls(kStage).at(0).context, driver().setup().volume_context);
  EXPECT_EQ(driver().Calls(kStage).at(0).fs_type, "xfs");
  ASSERT_THAT(Umount("a"), Exits(0));
  EXPECT_THAT(Shim({"delete", "vol"}), Exits(0));
  EXPECT_EQ(driver().Count(kDelete), 1);
  EXPECT_THAT(Leftovers(), IsEmpty());
}

}  // namespace
}  // namespace csi_shim::test
