// Volumes straight from Kubernetes' objects.
#include "base/text.h"
#include "commands/command_test.h"
#include "support/checkout.h"

namespace csi_shim::test {
namespace {

class Manifests : public CommandTest {
 protected:
  std::string Sample(std::string_view name, std::string_view from = "\n",
                     std::string_view to = "\n") {
    WriteText(sandbox() / name,
              ReplaceAll(ReadText(InCheckout("tests/fuzz/corpus/manifest") / name), from, to));
    return (sandbox() / name).str();
  }
  bool RootHolds(const std::string& text) {
    return RunToEnd({"grep", "-rqF", text, layout().Own().str()}).exit_code == 0;
  }
};

TEST_F(Manifests, WhatKubectlPrintsMountsAndItsSecretStaysInTheFile) {
  const std::string file = Sample("list.yaml", "\n", "\r\n");
  EXPECT_THAT(Mount("pv-orders", "a", {"--manifest", file}),
              ExitsSaying(0, "line 27: spec.nodeAffinity is not honoured"));
  EXPECT_EQ(VolumeAt(Target("a")), "vol-7");
  const DriverCall stage = driver().Calls(kStage).at(0);
  EXPECT_EQ(stage.fs_type, "ext4");
  EXPECT_THAT(stage.mount_flags, ElementsAre("noatime"));
  EXPECT_EQ(stage.context, (StringMap{{"share", "0123"}}));
  EXPECT_EQ(stage.secrets, (StringMap{{"password", "hunter2"}}));
  EXPECT_TRUE(RootHolds(file));
  EXPECT_FALSE(RootHolds("hunter2") || RootHolds("aHVudGVyMg"));
  EXPECT_THAT(Mount("orders", "b", {"--manifest", file}), Exits(0));
  EXPECT_EQ(VolumeAt(Target("b")), "vol-7");
}

TEST_F(Manifests, AClassAndItsClaimCreateAVolumeAndFlagsWin) {
  ASSERT_THAT(ShimOnDriver({"create", "orders", "--manifest", Sample("class.yaml"), "--parameter",
                            "tier=lead"}),
              Exits(0));
  const DriverCall create = driver().Calls(kCreate).at(0);
  EXPECT_EQ(create.parameters, (StringMap{{"iops", "0300"}, {"tier", "lead"}}));
  EXPECT_EQ(create.bytes, 1288490189);
  EXPECT_EQ(create.fs_type, "xfs");
  EXPECT_EQ(create.access_mode, AccessMode::kMultiNodeMultiWriter);
  EXPECT_FALSE(RootHolds("hunter2"));
  ASSERT_THAT(Shim({"delete", "orders"}), Exits(0));
  EXPECT_EQ(driver().Calls(kDelete).at(0).secrets, (StringMap{{"token", "hunter2-token"}}));
}

TEST_F(Manifests, SecretsCanComeApart) {
  const std::string file = Sample("list.yaml", "kind: Secret", "kind: ConfigMap");
  EXPECT_THAT(Mount("pv-orders", "a", {"--manifest", file}),
              ExitsSaying(2, "no Secret \"shop/login\""));
  WriteText(sandbox() / "secrets", "password=apart\n");
  EXPECT_THAT(
      Mount("pv-orders", "a", {"--manifest", file, "--secrets", (sandbox() / "secrets").str()}),
      Exits(0));
  EXPECT_EQ(driver().Calls(kStage).at(0).secrets, (StringMap{{"password", "apart"}}));
}

TEST_F(Manifests, WhatCannotBeMeantIsRefusedBeforeAnyCall) {
  for (const auto& [from, to, complaint] : std::vector<std::array<std::string, 3>>{
           {"name: pv-orders", "name: other", "it has \"other\""},
           {"    csi:", "    nfs:", "not a CSI volume"},
           {"    mountOptions:\n    - noatime", "    mountOptions: ro", "must be a list"},
           {"volumeMode: Filesystem", "volumeMode: block", "Block or Filesystem"},
           {"fsType: ext4", "readOnly: maybe", "true or false"},
           {"driver: scripted.example", "driver: other.example", "other.example"}}) {
    const ProgramResult result =
        Mount("pv-orders", "a", {"--manifest", Sample("list.yaml", from, to)});
    EXPECT_THAT(result, Not(Exits(0)));
    EXPECT_THAT(result.err, HasSubstr(complaint));
  }
  EXPECT_THAT(driver().Changes(), IsEmpty());
}

}  // namespace
}  // namespace csi_shim::test
