#include "model/layout.h"
#include "store/record_codec.h"
#include "store/staging_record.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

TEST(StagingRecord, IsSpelledAsGoSpellsJson) {
  for (const auto& [handle, spelled] : std::vector<std::pair<std::string, std::string>>{
           {"pool/disk#3^x", "pool/disk#3^x"},
           {"say \"hi\" \\ go", R"(say \"hi\" \\ go)"},
           {"<a&b>", R"(\u003ca\u0026b\u003e)"},
           {"\t\n\r\b\f\x01\x7f", "\\t\\n\\r\\b\\f\\u0001\x7f"},
           {"größe-盘-🙂", "größe-盘-🙂"},
           {"\xE2\x80\xA8\xE2\x80\xA9", R"(\u2028\u2029)"}}) {
    const VolumeId volume = {"disk.example", handle};
    const std::string bytes = EncodeStagingRecord(volume);
    EXPECT_EQ(bytes, "{\"driverName\":\"disk.example\",\"volumeHandle\":\"" + spelled + "\"}\n");
    EXPECT_EQ(Must(DecodeStagingRecord(bytes)), volume);
  }
}

TEST(StagingRecord, NoPrefixOfOneNamesAVolume) {
  const std::string whole = R"({"driverName":"disk.example","volumeHandle":"vol-12"})";
  for (std::size_t length = 0; length < whole.size(); ++length) {
    EXPECT_FALSE(DecodeStagingRecord(whole.substr(0, length))) << length;
  }
}

TEST(StagingRecord, OneThatIsAmbiguousIsUnreadable) {
  for (const char* text :
       {R"({"driverName":"d","volumeHandle":7})", R"({"driverName":"d","volumeHandle":""})",
        R"({"driverName":"d","volumeHandle":null})", R"([{"driverName":"d","volumeHandle":"a"}])",
        R"({"driverName":"d","volumeHandle":"a","volumeHandle":"b"})",
        R"({"driverName":"d","volumeHandle":"a"}{"driverName":"d","volumeHandle":"b"})"}) {
    EXPECT_FALSE(DecodeStagingRecord(text)) << text;
  }
}

// Roots outlive releases, so these bytes must stay readable.
TEST(OwnRecord, AnAttachmentKeepsItsBytes) {
  const AttachmentRecord record = {
      .settings = {{"disk.example", "vol"},
                   {.fs_type = "xfs", .access_mode = AccessMode::kReadWriteOnce},
                   {"unix:///n.sock"}},
      .ownership = {"manual", true},
      .node_id = "node-1",
      .publish_context = {{"lun", "3"}}};
  const std::string bytes =
      R"({"controllerEndpoint":"","endpoint":"unix:///n.sock","nodeId":"node-1",)"
      R"("options":{"accessMode":"ReadWriteOnce","fsType":"xfs"},"owner":"manual","pinned":true,)"
      R"("publishContext":{"lun":"3"},"readOnly":false,)"
      R"("volume":{"driver":"disk.example","handle":"vol"}})"
      "\n";
  EXPECT_EQ(EncodeRecord(record), bytes);
  EXPECT_EQ(Must(DecodeRecord<AttachmentRecord>(bytes)), record);
  EXPECT_EQ(Must(DecodeRecord<AttachmentRecord>(R"({"later":[],)" + bytes.substr(1))), record);
}

TEST(OwnRecord, AVolumeKeepsEveryField) {
  const VolumeRecord record = {
      .settings = {{"disk.example", "vol"},
                   {false,
                    "ext4",
                    {{"a", "b"}},
                    AccessMode::kMultiNodeReaderOnly,
                    7,
                    StringMap{{"c", "d"}},
                    StringMap{{"e", "f"}},
                    false,
                    "/s",
                    "/t"},
                   {"unix:///n.sock", "unix:///c.sock"}},
      .ownership = {"team", true},
      .staging_mount = StagingMount{StagingShape::kBelow, true, "boot", 1793},
      .footprints = {{"boot", 57, AbsolutePath() / "@", false, {1793, 12}, {"btrfs9", 58}, true}}};
  EXPECT_EQ(Must(DecodeRecord<VolumeRecord>(EncodeRecord(record))), record);
}

TEST(OwnRecord, DamageIsAnErrorAndNeverAnException) {
  for (const std::string& text :
       {std::string(), std::string("[]"), std::string("{}"), std::string(100000, '['),
        std::string(R"({"volume":{"driver":"d","handle":"h"},"path":"relative","owner":"o",)"
                    R"("readOnly":false,"verify":true,"context":{}})")}) {
    EXPECT_FALSE(DecodeRecord<TargetRecord>(text));
  }
}

TEST(Layout, KnowsAStagingPathByItsSpellingAlone) {
  const Layout layout(AbsolutePath() / "root");
  const VolumeKey key = Must(VolumeKey::Of({"disk.example", "../x"}));
  EXPECT_EQ(layout.KeyOfStagingPath(layout.StagingPath(key)), key);
  EXPECT_TRUE(layout.KeyOfStagingPath(layout.CsiStaging() / "pv/name/globalmount"));
  for (const char* other : {"d/globalmount", "d/h/mount", "d/h/x/globalmount"}) {
    EXPECT_FALSE(layout.KeyOfStagingPath(layout.CsiStaging() / other)) << other;
  }
}

}  // namespace
}  // namespace csi_shim::test
