// doctor --objects: what the cluster's objects add, and how they are read.
#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "base/text.h"
#include "doctor/kubelet_node.h"

namespace csi_shim::test {
namespace {

using nlohmann::json;

// The pod "shop/<uid>" has the claim "claim-<handle>" of the PV "pv-<handle>".
class DoctorObjects : public KubeletNode {
 protected:
  static json PodObject(const std::string& uid, const std::string& handle,
                        const std::string& phase = "Running", const std::string& node = "node-1") {
    const json volume = {{"name", "data"},
                         {"persistentVolumeClaim", {{"claimName", "claim-" + handle}}}};
    return {{"kind", "Pod"},
            {"metadata", {{"namespace", "shop"}, {"name", uid}, {"uid", uid}}},
            {"spec", {{"nodeName", node}, {"volumes", json::array({volume})}}},
            {"status", {{"phase", phase}}}};
  }

  json VolumeObject(const std::string& handle) {
    return {{"kind", "PersistentVolume"},
            {"metadata", {{"name", "pv-" + handle}}},
            {"spec",
             {{"accessModes", {"ReadWriteOnce"}},
              {"claimRef", {{"namespace", "shop"}, {"name", "claim-" + handle}}},
              {"csi", {{"driver", driver().name()}, {"volumeHandle", handle}}}}}};
  }

  json Attachment(const std::string& handle, const std::string& node, bool is_attached = true) {
    return {{"kind", "VolumeAttachment"},
            {"metadata", {{"name", "csi-" + Sha256Hex(handle + driver().name() + node)}}},
            {"spec",
             {{"attacher", driver().name()},
              {"nodeName", node},
              {"source", {{"persistentVolumeName", "pv-" + handle}}}}},
            {"status", {{"attached", is_attached}}}};
  }

  static std::string ListOf(const std::vector<json>& items) {
    return json({{"items", items}, {"kind", "List"}}).dump(4) + "\n";
  }
  AbsolutePath File() { return sandbox() / "objects.json"; }
  Words WithText(const std::string& text) {
    WriteText(File(), text);
    return {"--objects", File().str()};
  }
  Words With(const std::vector<json>& items) { return WithText(ListOf(items)); }
  AbsolutePath OfDriver() { return CsiPlugin() / driver().name(); }
};

TEST_F(DoctorObjects, TellWhatBecameOfAPod) {
  const AbsolutePath target = Run("a", "vol");
  json terminating = PodObject("a", "vol");
  terminating["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z";
  EXPECT_THAT(Examine(With({PodObject("a", "vol")})), IsEmpty());
  EXPECT_THAT(Examine(With({VolumeObject("vol")})), IsEmpty());
  for (const auto& [pod, state] : {std::pair(terminating, "terminating"),
                                   std::pair(PodObject("a", "vol", "Succeeded"), "finished"),
                                   std::pair(PodObject("b", "other"), "gone")}) {
    EXPECT_THAT(Examine(With({pod})), ElementsAre(Is("warning", "mount-held", target,
                                                     fmt::format("the pod is {}", state))));
  }
  Unmount(target);
  EXPECT_THAT(Examine(), ElementsAre(Is("warning", "leftover-record", target, "unknown")));
  const Found running = Examine(With({PodObject("a", "vol")})).at(0);
  EXPECT_THAT(running, Is("error", "leftover-record", target, "the pod is running"));
  EXPECT_EQ(running.interrupts, "pod shop/a");
}

TEST_F(DoctorObjects, RecoverALostHandleAndFindAClaim) {
  const AbsolutePath target = Run("a", "vol");
  const Words objects = With({PodObject("a", "vol"), VolumeObject("other"), VolumeObject("vol")});
  for (const char* clue : {"shop/claim-vol", "claim-vol", "shop/a"}) {
    EXPECT_EQ(JsonOf(Shim(Words{"inspect", "--json", clue} + objects))["volume"], "vol") << clue;
  }
  EXPECT_THAT(Shim({"inspect", "claim-vol"}), ExitsSaying(1, "needs --objects"));
  unlink(Beside(target).c_str());
  unlink(RecordOf("vol").c_str());
  const auto findings = Examine(objects);
  ASSERT_THAT(findings, SizeIs(2));
  for (const Found& found : findings) EXPECT_THAT(RunFix(found), Exits(0));
  EXPECT_EQ(ReadText(RecordOf("vol")), RecordText("vol"));
  EXPECT_EQ(json::parse(ReadText(Beside(target)))["volumeHandle"], "vol");
  EXPECT_THAT(Examine(objects), IsEmpty());
}

TEST_F(DoctorObjects, AMountNeedsItsAttachmentHere) {
  Run("a", "vol");
  const auto with = [&](const json& attachment) {
    return With({PodObject("a", "vol"), VolumeObject("vol"), attachment});
  };
  EXPECT_THAT(Examine(with(Attachment("vol", "node-1"))), IsEmpty());
  EXPECT_THAT(Examine(with(Attachment("vol", "node-2"))),
              ElementsAre(Is("error", "attached-elsewhere", StagingOf("vol"), "but to node-2")));
  EXPECT_THAT(Examine(with(Attachment("vol", "node-1", false))),
              ElementsAre(Is("error", "attachment-missing", StagingOf("vol"), "pod shop/a")));
  const Found missing = Examine(with(Attachment("other", "node-2"))).at(0);
  EXPECT_THAT(missing, Is("error", "attachment-missing", StagingOf("vol")));
  EXPECT_EQ(missing.interrupts, "pod shop/a");
  // The fix asks the cluster anew.
  const Words kubectl = {fmt::format("BASH_FUNC_kubectl%%=() {{ cat {}; }}", File())};
  with(Attachment("vol", "node-1"));
  EXPECT_THAT(RunFix(missing, kubectl), ExitsSaying(3, "no longer suggests"));
  with(Attachment("other", "node-2"));
  EXPECT_THAT(RunFix(missing, kubectl), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
  EXPECT_TRUE(CanaryIsIntact("vol"));
}

TEST_F(DoctorObjects, AnAttachmentIsUnusedOnlyIfTheyProveIt) {
  const json attachment = Attachment("idle", "node-1");
  const Words here = {"--node-name", "node-1"};
  EXPECT_THAT(Examine(With({attachment})),
              ElementsAre(Is("info", "view-partial", root(), "which Node")));
  EXPECT_THAT(Examine(With({attachment}) + here),
              ElementsAre(Is("info", "attachment-unused", OfDriver(), "unknown")));
  EXPECT_THAT(
      Examine(With({attachment, VolumeObject("idle"), PodObject("b", "idle", "Pending")}) + here),
      IsEmpty());
  EXPECT_THAT(Examine(With({attachment, VolumeObject("idle"), PodObject("b", "other")}) + here),
              ElementsAre(Is("warning", "attachment-unused", OfDriver(), "pv-idle")));
}

TEST_F(DoctorObjects, AreReadHoweverTheyWereSaved) {
  Run("a", "vol");
  json pod = PodObject("a", "vol", "Failed");
  pod["metadata"]["name"] = "café";
  const std::string text = ListOf({pod});
  const auto expected =
      ElementsAre(Is("warning", "mount-held", PodTarget("a", "pv-vol"), "shop/café"));
  EXPECT_THAT(Examine(WithText("\xEF\xBB\xBF" + ReplaceAll(text, "\n", "\r\n"))), expected);
  const Words objects = WithText(text);
  const std::string doctor = fmt::format("csi-shim --root {} doctor --json --objects -", root());
  EXPECT_THAT(
      FindingsOf(RunFix({.fix = fmt::format("iconv -f utf-8 -t utf-16 {} | {}", File(), doctor)})),
      expected);
}

TEST_F(DoctorObjects, AnythingElseIsRefusedWithItsCause) {
  const std::string good = ListOf({PodObject("a", "vol")});
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "is empty"},
      {good.substr(0, good.size() / 2), "cut short"},
      {good + good, "not one JSON document"},
      {"NAME   READY\norders 1/1\n", "not one JSON document"},
      {PodObject("a", "vol").dump(), "no list of objects"},
      {R"({"items": [{"metadata": {}}]})", "has no kind"},
      {std::string(1000, '['), "nested too deeply"},
      {R"({"items": [{"a": [)" + ReplaceAll(std::string(2'000'000, '-'), "-", "{},"),
       "maps in one place"},
      {R"({"items": [{"kind": ")" + std::string(9 << 20, 'x'), "over 8"}};
  for (const auto& [text, cause] : cases) {
    EXPECT_THAT(Shim(Words{"doctor"} + WithText(text)),
                AllOf(ExitsSaying(2, cause), ExitsSaying(2, "kubectl get")));
  }
  EXPECT_THAT(Shim({"doctor", "--objects", (sandbox() / "none").str()}),
              ExitsSaying(2, "No such file"));
  EXPECT_THAT(Shim({"doctor", "--objects", root().str()}), ExitsSaying(2, "Is a directory"));
}

}  // namespace
}  // namespace csi_shim::test
