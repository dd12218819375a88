#include "compatibility/sample_root.h"

#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "base/version.h"
#include "compatibility/fixed_node.h"
#include "compatibility/tree_image.h"
#include "support/checkout.h"

namespace csi_shim::test {
namespace {

void LeaveByCommands(FixedNode& node) {
  ScriptedDriver& driver = node.driver();
  const auto run = [&](int exit_code, const Words& words) {
    EXPECT_THAT(node.Shim(words + Words{"--endpoint", driver.endpoint()}), Exits(exit_code));
  };
  const auto at = [&](std::string_view name) { return node.Target(name).str(); };
  const std::string secrets = (node.top() / "secrets.env").str();
  WriteText(node.top() / "secrets.env", "token=sample\n");

  run(0, {"create", "created", "--fs-type", "xfs"});
  run(0, {"create", "growing"});
  run(0, {"expand", "growing", "--size", "2Gi"});
  run(0, {"attach", "attached", "--secrets", secrets});
  run(0, {"attach", "staged"});
  run(0, {"stage", "staged"});
  run(0, {"mount", "published", at("published"), "--fs-type", "ext4", "--mount-flag", "noatime",
          "--context", "tier=gold", "--access-mode", "RWX", "--secrets", secrets});
  run(0, {"mount", "published", at("read-only"), "--read-only"});
  run(0, {"mount", "block/with a slash", at("block"), "--block"});

  run(0, {"mount", "sealed", at("sealed"), "--seal"});
  run(0, {"mount", "republished", at("republished")});
  Unmount(node.Target("republished"));
  run(0, {"mount", "republished", at("republished")});
  run(0, {"mount", "lost", at("lost")});
  Unmount(node.Target("lost"));
  run(0, {"mount", "unpublished", at("unpublished")});
  run(0, {"unpublish", at("unpublished")});

  const Script lose_the_reply = ActThenFail(Code::kUnavailable);
  driver.Next(Rpc::kAttach, lose_the_reply);
  run(4, {"mount", "uncertain-attach", at("uncertain-attach")});
  driver.Next(Rpc::kStage, lose_the_reply);
  run(4, {"mount", "uncertain-stage", at("uncertain-stage")});
  driver.Next(Rpc::kPublish, lose_the_reply);
  run(4, {"mount", "uncertain-publish", at("uncertain-publish")});
  run(0, {"mount", "released", at("released")});
  driver.Next(Rpc::kUnstage, Fail(Code::kUnavailable));
  run(4, {"umount", at("released")});
}

void LeaveOfTheBuiltInDriver(const FixedNode& node) {
  EXPECT_THAT(
      node.Shim({"create", "built-in", "--driver", "loop", "--parameter", "backing=directory"}),
      Exits(0));
  EXPECT_THAT(node.Shim({"mount", "built-in", node.Target("built-in").str()}), Exits(0));
  WriteText(node.Target("built-in") / kCanary, "built-in");

  EXPECT_THAT(node.Shim({"create", "loop", "--driver", "loop", "--size", "2Mi"}), Exits(0));
  EXPECT_THAT(node.Shim({"mount", "loop", node.Target("loop").str()}), Exits(0));
  WriteText(node.Target("loop") / kCanary, "loop");
}

void LeaveOfAFlexVolumeDriver(const FixedNode& node) {
  const AbsolutePath program = node.FlexDirectory() / "example~dir/dir";
  WriteText(program, ReadText(InCheckout("docs/examples/flexvolume-dir")));
  ASSERT_EQ(chmod(program.c_str(), 0755), 0);
  EXPECT_THAT(node.Shim({"mount", "flex", node.Target("flex").str(), "--driver", "example/dir",
                         "--context", "base=" + (node.top() / "flex-storage").str()}),
              Exits(0));
  WriteText(node.Target("flex") / kCanary, "flex");
}

void LeaveByTheDaemon(FixedNode& node) {
  const auto one_mount = [&](std::string_view volume) {
    return fmt::format(
        "[{{driver: {}, endpoint: '{}', volume: {}, target: {}, fsType: xfs, mountFlags: [noexec], "
        "context: {{tier: silver}}, readOnly: true, secrets: {}}}]",
        node.driver().name(), node.driver().endpoint(), volume, node.Target(volume),
        node.top() / "secrets.env");
  };
  node.StartDaemon();
  EXPECT_THAT(node.Apply("keeper", one_mount("wanted"), {"--wait"}), Exits(0));
  EXPECT_THAT(node.Apply("leaver", one_mount("withdrawn"), {"--wait"}), Exits(0));
  node.driver().ClearJournal();
  node.driver().Always(Rpc::kUnpublish, Fail(Code::kUnavailable));
  EXPECT_THAT(node.Apply("leaver", "[]", {"--prune"}), Exits(0));
  EXPECT_TRUE(Eventually([&] { return node.driver().Count(Rpc::kUnpublish) > 0; }));
  node.StopDaemon();
}

}  // namespace

nlohmann::json WriteSampleRoot() {
  FixedNode node(kSampleBoot);
  LeaveByCommands(node);
  LeaveOfTheBuiltInDriver(node);
  LeaveOfAFlexVolumeDriver(node);
  LeaveByTheDaemon(node);
  const nlohmann::json said = {{"writtenBy", Version()},
                               {"list", JsonOf(node.Shim({"list", "--json"}))},
                               {"inUse", JsonOf(node.Shim({"in-use", "--json"}))},
                               {"attachedByTheDriver", node.driver().Attachments()}};
  nlohmann::json sample = TakeImage(node.top());
  sample.update(said);
  return sample;
}

}  // namespace csi_shim::test
