#include "model/options.h"

#include "support/expect.h"

namespace csi_shim::test {
namespace {

TEST(Options, AccessModesAreMappedAsKubeletMapsThem) {
  using enum AccessMode;
  EXPECT_EQ(ToCsiMode(std::nullopt, false), kSingleNodeWriter);
  EXPECT_EQ(ToCsiMode(Must(ParseAccessMode("rwo")), true), kSingleNodeMultiWriter);
  EXPECT_EQ(ToCsiMode(Must(ParseAccessMode("ReadWriteOncePod")), false), kSingleNodeWriter);
  EXPECT_EQ(ToCsiMode(Must(ParseAccessMode("RWOP")), true), kSingleNodeSingleWriter);
  EXPECT_EQ(ToCsiMode(Must(ParseAccessMode("single-node-writer")), true), kSingleNodeWriter);
  EXPECT_FALSE(ParseAccessMode(""));
}

TEST(Options, AGroupIsANameOrANumberThatChownTakes) {
  EXPECT_EQ(Must(ParseGroupId("0")), 0);
  for (const char* text : {"", "-1", "4294967295", "4294967296", "1.5", "no-such-group"}) {
    EXPECT_FALSE(ParseGroupId(text)) << text;
  }
}

TEST(Options, WhatIsOmittedIsInheritedAndSecretsCanMove) {
  VolumeOptions earlier = {.fs_type = "xfs",
                           .mount_flags = {{"noatime"}},
                           .access_mode = AccessMode::kMultiNodeMultiWriter,
                           .fs_group = 7,
                           .context = StringMap{{"k", "v"}},
                           .attach = false,
                           .secrets_path = "/old"};
  EXPECT_EQ(Must(Inherit(earlier, Commitment::kStaged, {}, false)), earlier);
  const auto moved = Inherit(earlier, Commitment::kStaged, {.secrets_path = "/new"}, false);
  earlier.secrets_path = "/new";
  EXPECT_EQ(Must(moved), earlier);
}

TEST(Options, DefaultsBindOnceTheDriverHasActedOnThem) {
  for (const auto& [asked, name] : std::vector<std::pair<VolumeOptions, std::string>>{
           {{.block = true}, "block"},
           {{.fs_type = "xfs"}, "fsType"},
           {{.mount_flags = {{"ro"}}}, "mountFlags"},
           {{.access_mode = AccessMode::kMultiNodeReaderOnly}, "accessMode"},
           {{.context = StringMap{{"k", "v"}}}, "context"},
           {{.publish_context = StringMap{{"k", "v"}}}, "publishContext"}}) {
    EXPECT_EQ(Must(Inherit({}, Commitment::kAttached, asked, false)), asked);
    const auto conflict = Inherit({}, Commitment::kStaged, asked, false);
    ASSERT_THAT(conflict, FailsWith(ErrorCode::kRefused, "conflicts"));
    EXPECT_EQ(conflict.error().remedy->option, name);
  }
  EXPECT_TRUE(
      Inherit({}, Commitment::kStaged, {.access_mode = AccessMode::kSingleNodeWriter}, false));
}

TEST(Options, CreationBindsOnlyWhatIsInTheStorage) {
  const VolumeOptions created = {.fs_type = "xfs", .mount_flags = {{"noatime"}}};
  EXPECT_TRUE(Inherit(created, Commitment::kCreated, {.mount_flags = {{"sync"}}}, false));
  EXPECT_FALSE(Inherit(created, Commitment::kCreated, {.fs_type = "ext4"}, false));
  EXPECT_FALSE(Inherit(created, Commitment::kCreated, {.block = true}, false));
}

TEST(Options, AConflictShowsNoValueThatCouldBeACredential) {
  const auto conflict = Inherit({.context = StringMap{{"token", "first"}}}, Commitment::kStaged,
                                {.context = StringMap{{"token", "second"}}}, false);
  EXPECT_THAT(Describe(conflict.error()),
              AllOf(HasSubstr("token"), Not(HasSubstr("\"first")), Not(HasSubstr("second"))));
}

}  // namespace
}  // namespace csi_shim::test
