#include "flex/flex_host.h"
#include "flex/options.h"
#include "flex/source.h"
#include "os/kernel_mounts.h"
#include "os/system_host.h"

namespace csi_shim::test {
namespace {

TEST(FlexReply, IgnoresTheCaseOfKeysAndDefaultsEachCapabilityAlone) {
  const flex::Reply reply = Must(flex::ParseReply(
      R"({"Status": "Success", "DEVICE": "/dev/x", "message": null, "more": [1],
          "Capabilities": {"FSGROUP": false, "selinuxRelabel": false}})"));
  EXPECT_TRUE(reply.IsSuccess());
  EXPECT_EQ(reply.device, "/dev/x");
  EXPECT_FALSE(reply.attached);
  EXPECT_THAT(reply.capabilities.Names(), ElementsAre("attach", "requiresFSResize"));
  EXPECT_FALSE(Must(flex::ParseReply(R"({"status": "success"})")).IsSuccess());
}

TEST(FlexReply, IsExactlyOneObjectWithTheRightTypes) {
  for (const char* bad :
       {"", "ok", "[]", "{}", R"({"status": 0})", R"({"status": "Success"} {})",
        R"(hi {"status": "Success"})", R"({"status": "Success", "attached": "true"})",
        R"({"status": "Success", "capabilities": {"attach": 0}})",
        R"({"status": "Success", "device": "/dev/a\u0000b"})"}) {
    EXPECT_THAT(flex::ParseReply(bad), Not(Succeeds())) << bad;
  }
}

TEST(FlexOptions, PodDetailsGoToMountAloneAndNothingElseCanBeForged) {
  const VolumeRequest request = {.volume = {"a/b", "vol"},
                                 .read_only = true,
                                 .context = {{"csi.storage.k8s.io/pod.name", "web"},
                                             {"kubernetes.io/readwrite", "forged"},
                                             {"kubernetes.io/secret/key", "forged"}}};
  EXPECT_THAT(flex::MountOptionsJson(request),
              AllOf(HasSubstr(R"("kubernetes.io/pod.name":"web")"),
                    HasSubstr(R"("kubernetes.io/readwrite":"ro")"), Not(HasSubstr("forged"))));
  EXPECT_THAT(flex::OptionsJson(request), Not(HasSubstr("web")));
}

class FlexProtocol : public FlexHost {
 protected:
  Result<std::map<std::string, bool>> AreAttached(const Words& handles) {
    std::vector<VolumeRequest> volumes;
    for (const std::string& handle : handles) volumes.push_back({.volume = {"test/d", handle}});
    return flex::Adapter(Must(catalog.Find("test/d", {}, {})), {layout, mounts, host, "node"})
        .AreAttached(volumes, "node", {});
  }

  flex::OnDemandCatalog catalog{flex_dir};
  Layout layout{root};
  KernelMounts mounts;
  SystemHost host;
};

TEST_F(FlexProtocol, IsAttachedGivesAVerdictOnlyWithAClearReply) {
  Install("d", R"(isattached) case $2 in
                    *'"here"'*) ok '"attached": true' ;;
                    *'"gone"'*) ok ;;
                    *) echo no route >&2; exit 1 ;;
                  esac ;;)");
  EXPECT_THAT(Must(AreAttached({"sick", "here", "gone"})),
              ElementsAre(testing::Pair("gone", false), testing::Pair("here", true)));
  EXPECT_THAT(AreAttached({"sick"}), FailsWith(ErrorCode::kRetry, "no route"));
}

TEST_F(FlexProtocol, NotSupportedIsRememberedUntilTheDriverChanges) {
  Install("d");
  EXPECT_THAT(Must(AreAttached({"a", "b"})), IsEmpty());
  EXPECT_THAT(Must(AreAttached({"c"})), IsEmpty());
  EXPECT_THAT(Calls("d"), ElementsAre("init", testing::StartsWith("isattached")));
  Install("d", "isattached) ok ;;");
  EXPECT_THAT(Must(AreAttached({"a"})), SizeIs(1));
}

}  // namespace
}  // namespace csi_shim::test
