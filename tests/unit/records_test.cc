#include "model/layout.h"
#include "store/record_codec.h"
#include "store/record_file.h"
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
  const AttachmentBody record = {
      .settings = {{"disk.example", "vol"},
                   {.fs_type = "xfs", .access_mode = AccessMode::kReadWriteOnce},
                   {"unix:///n.sock"}},
      .ownership = {"manual", true},
      .node_id = "node-1"};
  const std::string bytes =
      R"({"controllerEndpoint":"","endpoint":"unix:///n.sock","nodeId":"node-1",)"
      R"("options":{"accessMode":"ReadWriteOnce","fsType":"xfs"},"owner":"manual","pinned":true,)"
      R"("readOnly":false,)"
      R"("volume":{"driver":"disk.example","handle":"vol"}})";
  EXPECT_EQ(EncodeJson(record), bytes);
  EXPECT_EQ(Must(DecodeJson<AttachmentBody>(bytes)), record);
  EXPECT_EQ(Must(DecodeJson<AttachmentBody>(R"({"later":[],)" + bytes.substr(1))), record);
}

TEST(OwnRecord, AVolumeKeepsEveryField) {
  const StageBody record = {.settings = {{"disk.example", "vol"},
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
                            .ownership = {"team", true}};
  EXPECT_EQ(Must(DecodeJson<StageBody>(EncodeJson(record))), record);
}

Record ConfirmedRecord() {
  Record record;
  record.phase = Phase::kDone;
  record.released = true;
  record.identity = {
      "boot", 4,    57,  AbsolutePath() / "not \xFF UTF-8", "origin", BlockDevice{1793, 12},
      true,   true, true};
  record.publish_context = {{"lun", "3"}};
  record.staging_mount = {StagingShape::kBelow, true, 1793};
  record.footprints = {{"boot", 57, AbsolutePath() / "@", false, {1793, 12}, {"btrfs9", 58}, true}};
  record.repeated_publishes = 2;
  record.publishes_unsealed = true;
  record.drivers_files = {"lun.json"};
  record.file.body = R"({"any":"body"})";
  return record;
}

TEST(RecordFile, KeepsAllProgressAndAPhaseForOneBoot) {
  Record record = ConfirmedRecord();
  const std::string bytes = Must(EncodeRecord(record, "boot"));
  EXPECT_TRUE(DecodeRecord(bytes, "boot") == record);
  EXPECT_EQ(DecodeRecord(bytes, "boot").file.body, record.file.body);
  EXPECT_EQ(DecodeRecord(bytes, "next").phase, Phase::kLapsed);
  record.phase = Phase::kUnsent;
  EXPECT_EQ(DecodeRecord(Must(EncodeRecord(record, "boot")), "next").phase, Phase::kUncertain);
}

TEST(RecordFile, DamageToOneCellLeavesTheOtherAndToBothReleasesNothing) {
  Record record = ConfirmedRecord();
  const std::string whole = Must(EncodeRecord(record, "boot"));
  const std::size_t cell = record.file.cell_bytes;
  for (std::size_t at = 0; at < 2 * cell; at += 7) {
    std::string bytes = whole;
    bytes[at] = '\0';
    ASSERT_TRUE(DecodeRecord(bytes, "boot") == record) << at;
    bytes[(at + cell) % (2 * cell)] = '\0';
    const Record neither = DecodeRecord(bytes, "boot");
    ASSERT_TRUE(neither == Progress{Phase::kUncertain}) << at;
    ASSERT_EQ(neither.file.body, record.file.body);
  }
}

TEST(OwnRecord, DamageIsAnErrorAndNeverAnException) {
  for (const std::string& text :
       {std::string(), std::string("[]"), std::string("{}"), std::string(100000, '['),
        std::string(R"({"volume":{"driver":"d","handle":"h"},"path":"relative","owner":"o",)"
                    R"("readOnly":false,"verify":true,"context":{}})")}) {
    EXPECT_FALSE(DecodeJson<TargetBody>(text));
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
