// Every version opens, and tears down, the roots that earlier ones wrote. They are kept in roots/,
// and are never changed.
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <regex>

#include "base/text.h"
#include "compatibility/fixed_node.h"
#include "compatibility/sample_root.h"
#include "compatibility/tree_image.h"
#include "fakes/scratch_disk.h"
#include "os/system_disk.h"
#include "store/state_root.h"
#include "support/checkout.h"

namespace csi_shim::test {
namespace {

using Json = nlohmann::json;

constexpr const char* kThisVersion = "this_version";

AbsolutePath KeptRoots() { return InCheckout("tests/compatibility/roots"); }

Words SampleNames() { return Must(SystemDisk().List(KeptRoots())) + Words{kThisVersion}; }

// `now` without the keys that `then` lacks, since a later version may add some.
Json WithKeysOf(const Json& then, const Json& now) {
  Json kept = now;
  if (then.is_object() && now.is_object()) {
    kept = Json::object();
    for (const auto& [key, value] : then.items()) {
      if (now.contains(key)) kept[key] = WithKeysOf(value, now[key]);
    }
  } else if (then.is_array() && now.is_array() && then.size() == now.size()) {
    for (std::size_t i = 0; i < then.size(); ++i) kept[i] = WithKeysOf(then[i], now[i]);
  }
  return kept;
}

class OldRoot : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_ROOT();
    sample_ = SampleName() == kThisVersion ? WriteSampleRoot()
                                           : Json::parse(ReadText(KeptRoots() / SampleName()));
  }

  virtual std::string SampleName() const { return GetParam(); }

  FixedNode& node() { return node_.value(); }
  const Json& sample() const { return sample_; }

  // The oldest sample lacks the loop, FlexVolume and growing volumes.
  bool HasAllKinds() const { return sample_.contains("loop"); }

  // In the boot that wrote it, as after an upgrade, its mounts are still there.
  void Open(int boot) {
    node_.emplace(boot);
    RestoreFiles(sample_, node().top());
    if (boot == kSampleBoot) {
      if (HasAllKinds()) node().sandbox().AwaitTurnAtLoopNumbers();
      RestoreMounts(sample_, node().top());
    }
    for (const auto& [volume, attached] : sample_.at("attachedByTheDriver").items()) {
      node().driver().SetAttached(volume, attached);
    }
  }

  void ExpectToSay(const std::string& command, Json then) {
    // What ails a lost mount depends on the number of this test's mount namespace.
    for (std::size_t i = 0; i < then.value("volumes", Json()).size(); ++i) {
      if (then["volumes"][i].at("volume") == "lost") then["volumes"][i].erase("problem");
    }
    const Json now = JsonOf(node().Shim({command, "--json"}));
    EXPECT_EQ(Json::diff(then, WithKeysOf(then, now)), Json::array()) << command;
  }

  void TearAllDown() {
    for (const char* owner : {"keeper", "leaver"}) {
      EXPECT_THAT(node().Apply(owner, "[]", {"--prune", "--wait"}), Exits(0));
    }
    for (const Json& volume : sample_.at("list").at("volumes")) {
      for (const Json& target : volume.at("targets")) {
        EXPECT_THAT(node().Shim({"umount", target.at("path")}), Exits(0));
      }
    }
    // No umount undoes the steps that were asked for by name.
    EXPECT_THAT(ListedHandles(), testing::UnorderedElementsAre("attached", "staged"));
    for (const Words& words : {Words{"unstage", "staged"}, Words{"detach", "staged"},
                               Words{"detach", "attached"}, Words{"delete", "created"}}) {
      EXPECT_THAT(node().Shim(words), Exits(0));
    }
    EXPECT_THAT(node().Shim({"delete", "built-in"}), ExitsSaying(0, "deleted loop.csi-shim"));
    if (!HasAllKinds()) return;
    for (const char* volume : {"loop", "growing"}) {
      EXPECT_THAT(node().Shim({"delete", volume}), Exits(0));
    }
  }

  // Each shows its data at its target, and the expansion that was pending is carried out.
  void ExpectAllKindsToMount() {
    if (!HasAllKinds()) return;
    for (const char* volume : {"loop", "flex", "growing"}) {
      ASSERT_THAT(node().Shim({"mount", volume, node().Target(volume).str()}), Exits(0));
      EXPECT_EQ(LayersAt(node().Target(volume)), 1);
      EXPECT_EQ(ReadText(node().Target(volume) / kCanary), volume);
    }
    EXPECT_EQ(LastCall(Rpc::kNodeExpand, "growing").bytes, std::int64_t{2} << 30U);
    EXPECT_THAT(node().Shim({"umount", node().Target("growing").str()}), Exits(0));
  }

  void ExpectNothingLeft() {
    EXPECT_THAT(ListedHandles(), IsEmpty());
    EXPECT_THAT(MountsUnder(node().top()), ElementsAre(node().top().str()));
    EXPECT_THAT(node().driver().Attachments(), Not(Contains(testing::Pair(testing::_, true))));
    const Layout& layout = node().layout();
    for (const AbsolutePath& directory : {layout.Plugins(), layout.Volumes(), layout.Wanted()}) {
      EXPECT_THAT(FilesUnder(directory), IsEmpty()) << directory.str();
    }
  }

  DriverCall LastCall(Rpc rpc, const std::string& volume) {
    std::vector<DriverCall> calls = node().driver().Calls(rpc);
    std::erase_if(calls, [&](const DriverCall& call) { return call.volume != volume; });
    if (calls.empty()) throw std::runtime_error("no such call came for " + volume);
    return calls.back();
  }

 private:
  Words ListedHandles() {
    const Json list = JsonOf(node().Shim({"list", "--json"}));
    Words handles;
    for (const Json& volume : list.at("volumes")) handles.push_back(volume.at("volume"));
    return handles;
  }

  Json sample_;
  std::optional<FixedNode> node_;
};

TEST_P(OldRoot, ReadsTheSameAfterAnUpgradeAndIsTornDown) {
  Open(kSampleBoot);
  ExpectToSay("list", sample().at("list"));
  ExpectToSay("in-use", sample().at("inUse"));

  node().StartDaemon();
  EXPECT_TRUE(Eventually([&] { return !node().driver().IsAttached("withdrawn"); }));
  EXPECT_EQ(LayersAt(node().Target("wanted")), 1);
  EXPECT_EQ(node().driver().Changes(), node().driver().Changes("withdrawn"));
  ExpectAllKindsToMount();

  TearAllDown();
  ExpectNothingLeft();
  EXPECT_EQ(LastCall(Rpc::kDetach, "attached").secrets, (StringMap{{"token", "sample"}}));
  EXPECT_EQ(LastCall(Rpc::kDetach, "attached").node_id, "node-1");
}

TEST_P(OldRoot, ComesBackAfterARebootAndIsTornDown) {
  Open(kSampleBoot + 1);
  // More may be in use now, since the word that a stage was never sent holds for one boot.
  const Words in_use = JsonOf(node().Shim({"in-use", "--json"})).at("volumesInUse");
  EXPECT_THAT(in_use, testing::IsSupersetOf(sample().at("inUse").at("volumesInUse").get<Words>()));

  node().StartDaemon();
  ASSERT_TRUE(Eventually([&] { return Exists(node().Target("wanted") / kCanary); }));
  const DriverCall wanted = LastCall(Rpc::kPublish, "wanted");
  EXPECT_EQ(wanted.fs_type, "xfs");
  EXPECT_THAT(wanted.mount_flags, ElementsAre("noexec"));
  EXPECT_EQ(wanted.context, (StringMap{{"tier", "silver"}}));
  EXPECT_EQ(wanted.secrets, (StringMap{{"token", "sample"}}));
  EXPECT_TRUE(wanted.read_only);

  for (const char* volume : {"published", "built-in"}) {
    ASSERT_THAT(node().Shim({"mount", volume, node().Target(volume).str()}), Exits(0));
    EXPECT_EQ(ReadText(node().Target(volume) / kCanary), volume);
  }
  const DriverCall inherited = LastCall(Rpc::kStage, "published");
  EXPECT_EQ(inherited.fs_type, "ext4");
  EXPECT_THAT(inherited.mount_flags, ElementsAre("noatime"));
  EXPECT_EQ(inherited.context, (StringMap{{"tier", "gold"}}));
  EXPECT_EQ(inherited.access_mode, AccessMode::kMultiNodeMultiWriter);
  ExpectAllKindsToMount();

  TearAllDown();
  ExpectNothingLeft();
}

// A root that has no reserve, and no cell to overwrite.
class FullOldRoot : public OldRoot {
 protected:
  std::string SampleName() const override { return "651556e.json"; }
};

TEST_P(FullOldRoot, IsTornDown) {
  Open(kSampleBoot);
  const AbsolutePath top = node().top() / "disk";
  const Layout& layout = node().layout();
  const std::vector<AbsolutePath> moved = {layout.Volumes(), layout.Wanted(), layout.TargetLinks()};
  const ScratchDisk disk(node().sandbox(), top, GetParam(), 300);
  for (const AbsolutePath& directory : moved) {
    MustRun({"cp", "-a", directory.str(), top.str()});
    BindMount(top / directory.Name(), directory);
  }
  disk.Fill();
  for (const Rpc rpc : {Rpc::kUnpublish, Rpc::kUnstage, Rpc::kDetach}) {
    node().driver().Always(rpc, After([&](const DriverCall&) { disk.Fill(); }));
  }
  node().StartDaemon();
  TearAllDown();
  node().StopDaemon();
  for (const AbsolutePath& directory : moved) EXPECT_THAT(FilesUnder(directory), IsEmpty());
  EXPECT_THAT(node().driver().Attachments(), Not(Contains(testing::Pair(testing::_, true))));
}

INSTANTIATE_TEST_SUITE_P(On, FullOldRoot, testing::Values("ext4", "xfs", "btrfs"),
                         [](const auto& type) { return type.param; });
INSTANTIATE_TEST_SUITE_P(WrittenBy, OldRoot, testing::ValuesIn(SampleNames()),
                         [](const auto& named) {
                           return std::regex_replace(ReplaceAll(named.param, ".json", ""),
                                                     std::regex("[.-]"), "_");
                         });

// With KEEP_ROOT_AS=NAME it first adds this version's root under that name.
TEST(KeptRoot, ThereIsOneOfThisFormat) {
  if (const char* file = std::getenv("KEEP_ROOT_AS")) {
    WriteText(KeptRoots() / file, WriteSampleRoot().dump(1) + "\n");
  }
  Words formats;
  for (const std::string& name : Must(SystemDisk().List(KeptRoots()))) {
    const Json sample = Json::parse(ReadText(KeptRoots() / name));
    formats.push_back(sample.at("files").at("root/csi-shim/format").at("text"));
  }
  EXPECT_THAT(formats, Contains(fmt::format("{}\n", kStateFormat))) << "See docs/development.md.";
}

}  // namespace
}  // namespace csi_shim::test
