// Generated values, written out and read back. The fuzz targets start from bytes, so they cannot
// notice a parser that refuses too much; these can.
#include "base/units.h"
#include "fuzz/seeded.h"
#include "fuzz/watch_replay.h"
#include "fuzz/writers.h"
#include "library/mounts_file.h"
#include "store/record_codec.h"
#include "store/secrets_file.h"
#include "store/staging_record.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

// Not empty, and made of what some format treats specially.
std::string AwkwardText(Dice& dice) {
  static const std::vector<std::string_view> pieces = Split(
      "a|Z|0123|1e3|no|null|~| |\t|\n|\"|'|\\|#|: |=|$x|`|,|{|]|&|*|<|%|\x1b|\x7f|\u0085|\u00a0|"
      "\u00e9|\u2028|\ufeff|\U0001f4be",
      '|');
  std::string text;
  for (std::size_t left = 1 + dice.Below(6); left > 0; --left) text += dice.Pick(pieces);
  return text;
}

// JSON's strings take these as they are, and YAML's only as escapes.
std::string AsYaml(std::string_view json) {
  return ReplaceAll(ReplaceAll(ReplaceAll(json, "\x7f", R"(\x7f)"), "\u0085", R"(\N)"), "\u2028",
                    R"(\L)");
}

StringMap AwkwardMap(Dice& dice) {
  StringMap map;
  for (std::size_t left = dice.Below(4); left > 0; --left) {
    const std::string key = AwkwardText(dice);
    map[key] = dice.OneIn(8) ? "" : AwkwardText(dice);
  }
  return map;
}

VolumeOptions AnyOptions(Dice& dice) {
  VolumeOptions options;
  if (dice.OneIn(2)) options.block = dice.OneIn(2);
  if (!options.block.value_or(false)) {
    if (dice.OneIn(2)) options.fs_type = AwkwardText(dice);
    if (dice.OneIn(2)) options.mount_flags.emplace();
    while (options.mount_flags && dice.OneIn(2)) options.mount_flags->push_back(AwkwardText(dice));
    if (dice.OneIn(2)) options.fs_group = static_cast<std::uint32_t>(dice.Below(UINT32_MAX));
  }
  if (dice.OneIn(2)) options.access_mode = static_cast<AccessMode>(1 + dice.Below(9));
  if (dice.OneIn(2)) options.context = AwkwardMap(dice);
  if (dice.OneIn(2)) options.publish_context = AwkwardMap(dice);
  if (dice.OneIn(2)) options.attach = dice.OneIn(2);
  if (dice.OneIn(2)) options.secrets_path = "/etc/node secrets";
  if (dice.OneIn(2)) options.controller_secrets_path = "/etc/controller.env";
  return options;
}

DesiredMount AnyMount(Dice& dice, std::size_t index) {
  DesiredMount mount;
  mount.request.volume = {dice.OneIn(2) ? "disk.example" : "vendor/flex", AwkwardText(dice)};
  mount.request.target = AbsolutePath() / std::to_string(index) / AwkwardText(dice);
  mount.request.options = AnyOptions(dice);
  mount.request.target_options = {dice.OneIn(2), dice.OneIn(2)};
  if (dice.OneIn(2)) mount.endpoints.node = "unix:///" + AwkwardText(dice);
  if (dice.OneIn(2)) mount.endpoints.controller = "unix:///" + AwkwardText(dice);
  return mount;
}

// Anywhere before its closing brace.
std::string CutOff(const std::string& json, Dice& dice) {
  return json.substr(0, dice.Below(json.rfind('}') + 1));
}

template <typename Record>
void ExpectWholeOrNothing(const Record& record, Dice& dice) {
  const std::string bytes = EncodeJson(record);
  EXPECT_TRUE(Must(DecodeJson<Record>(bytes)) == record) << bytes;
  EXPECT_FALSE(DecodeJson<Record>(CutOff(bytes, dice))) << bytes;
}

TEST(Property, ARecordIsReadWholeOrNotAtAll) {
  ForEachSeed(300, [](Dice& dice) {
    DesiredMount mount = AnyMount(dice, 0);
    mount.owner = AwkwardText(dice);
    mount.request.target_options.context = AwkwardMap(dice);
    const Settings settings = {mount.request.volume, mount.request.options, mount.endpoints};
    const Ownership ownership = {mount.owner, dice.OneIn(2)};
    const StagingMount look = {static_cast<StagingShape>(dice.Below(3)), dice.OneIn(2),
                               dice.Below(SIZE_MAX)};
    const AttachmentBody attachment = {settings, ownership, AwkwardText(dice), dice.OneIn(2)};
    ExpectWholeOrNothing(mount, dice);
    CreationRecord creation = {settings};
    if (dice.OneIn(2)) creation.name = AwkwardText(dice);
    if (dice.OneIn(2)) creation.bytes = static_cast<std::int64_t>(dice.Below(INT64_MAX));
    if (dice.OneIn(2)) creation.topology = std::vector{AwkwardMap(dice), AwkwardMap(dice)};
    ExpectWholeOrNothing(creation, dice);
    ExpectWholeOrNothing(StageBody{settings, ownership}, dice);
    ExpectWholeOrNothing(
        Cell{{.phase = Phase::kDone, .publish_context = AwkwardMap(dice), .staging_mount = look},
             AwkwardText(dice)},
        dice);
    ExpectWholeOrNothing(attachment, dice);

    const std::string staging = EncodeStagingRecord(settings.volume);
    EXPECT_TRUE(Must(DecodeStagingRecord(staging)) == settings.volume) << staging;
    EXPECT_FALSE(DecodeStagingRecord(CutOff(staging, dice))) << staging;
  });
}

TEST(Property, AMountsFileInJsonIsReadWholeOrNotAtAll) {
  ForEachSeed(300, [](Dice& dice) {
    std::vector<DesiredMount> mounts;
    while (!dice.OneIn(3)) mounts.push_back(AnyMount(dice, mounts.size()));
    const std::string json = WriteMountsFile(mounts);
    // A comment makes it YAML, so the other parser reads it.
    for (const std::string& bytes : {json, SavedOnWindows(json), "# YAML\n" + AsYaml(json)}) {
      EXPECT_TRUE(Must(ParseMountsFile(bytes, {})) == mounts) << bytes;
      const std::string part = CutOff(bytes, dice);
      EXPECT_FALSE(ParseMountsFile(part, {})) << part;
    }
  });
}

TEST(Property, SecretsReadTheSameInEveryForm) {
  ForEachSeed(300, [](Dice& dice) {
    StringMap secrets = {{"export", AwkwardText(dice)}};
    while (dice.OneIn(2)) secrets[fmt::format("key.{}", secrets.size())] = AwkwardText(dice);
    std::string yaml;
    for (const auto& [key, value] : secrets)
      yaml += fmt::format("{}: \"{}\"\n", key, AsYaml(JsonEscaped(value)));
    for (const std::string& bytes : {WriteJson(secrets), WriteAssignments(secrets), yaml}) {
      EXPECT_EQ(Must(ParseSecrets(bytes)).Reveal(), secrets) << bytes;
      EXPECT_EQ(Must(ParseSecrets(SavedOnWindows(bytes))).Reveal(), secrets) << bytes;
    }
  });
}

TEST(Property, AWholeNumberOfUnitsIsExactOrTooLarge) {
  ForEachSeed(2000, [](Dice& dice) {
    const std::size_t power = dice.Below(6);
    const bool is_binary = dice.OneIn(2);
    const std::uint64_t count = 1 + dice.Below(std::size_t{1} << dice.Below(62));
    std::int64_t unit = 1;
    for (std::size_t i = 0; i <= power; ++i) unit *= is_binary ? 1024 : 1000;
    const std::string text = fmt::format("{}{}{}", count, "KMGTPE"[power], is_binary ? "i" : "");
    if (std::int64_t bytes = 0; __builtin_mul_overflow(count, unit, &bytes)) {
      EXPECT_THAT(ParseSize(text), FailsWith(ErrorCode::kUsage, "too large"));
    } else {
      EXPECT_EQ(Must(ParseSize(text)), bytes) << text;
    }
  });
}

TEST(Property, ADurationIsTheSumOfItsParts) {
  ForEachSeed(2000, [](Dice& dice) {
    const std::size_t total = 1 + dice.Below(std::size_t{1} << dice.Below(35));
    const std::string text = fmt::format("{}h{}m{}.{:03}s", total / 3'600'000, total / 60'000 % 60,
                                         total / 1000 % 60, total % 1000);
    EXPECT_EQ(Must(ParseDuration(text)).count(), total) << text;
  });
}

TEST(Property, TheCacheHoldsWhatTheWholeEventsOfAWatchSay) {
  ForEachSeed(100, [](Dice& dice) {
    WatchOutcome expected = ReplayWatch("", 1);
    std::string stream;
    for (int version = 2;; ++version) {
      const std::string name =
          dice.OneIn(4) ? std::string(kListedName) : std::to_string(dice.Below(4));
      const std::string object =
          fmt::format(R"({{"metadata":{{"name":"{}","resourceVersion":"{}"}},"spec":{}}})", name,
                      version, WriteJson(AwkwardMap(dice)));
      const bool deletes = dice.OneIn(3);
      const char* change = expected.objects.contains(name) ? "MODIFIED" : "ADDED";
      const std::string event =
          fmt::format(R"({{"type":"{}","object":{}}})", deletes ? "DELETED" : change, object);
      if (dice.OneIn(12)) {
        stream += event.substr(0, dice.Below(event.size() + 1));
        break;
      }
      stream += event + "\n";
      expected.announced.push_back(name);
      expected.objects[name] = object;
      if (deletes) expected.objects.erase(name);
    }
    const WatchOutcome outcome = ReplayWatch(stream, 1 + dice.Below(200));
    EXPECT_EQ(outcome.objects, expected.objects) << stream;
    EXPECT_EQ(outcome.announced, expected.announced) << stream;
  });
}

}  // namespace
}  // namespace csi_shim::test
