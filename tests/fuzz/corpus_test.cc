// The fuzz targets without libFuzzer: on their corpus, and on seeded damage to it.
#include <algorithm>
#include <filesystem>

#include "fuzz/seeded.h"
#include "fuzz/targets.h"
#include "support/expect.h"
#include "support/sandbox.h"

namespace csi_shim::test {
namespace {

AbsolutePath CorpusDirectory() { return Must(AbsolutePath::Parse(CSI_SHIM_CORPUS)); }

std::string Damaged(std::string bytes, std::string_view donor, Dice& dice) {
  constexpr std::string_view kSyntax = "\n\n  \"'\\:,-#&*{}[]=0.9/";
  for (std::size_t left = 1 + dice.Below(3); left > 0; --left) {
    const std::size_t at = dice.Below(bytes.size() + 1);
    const std::size_t length = dice.Below(dice.OneIn(4) ? 64 : 3);
    std::string patch;
    if (dice.OneIn(2)) {
      patch = dice.OneIn(4) ? static_cast<char>(dice.Below(256)) : dice.Pick(kSyntax);
    } else if (dice.OneIn(2)) {
      const std::string_view tail = donor.substr(dice.Below(donor.size() + 1));
      patch = tail.substr(0, dice.Below(64));
    }
    bytes.replace(at, length, patch);
  }
  return bytes;
}

class Corpus : public testing::TestWithParam<std::size_t> {
 protected:
  void SetUp() override {
    const AbsolutePath directory = CorpusDirectory() / target.name;
    for (const std::string& name : FilesUnder(directory))
      inputs.push_back(ReadText(directory / name));
    ASSERT_THAT(inputs, Not(IsEmpty()));
  }

  void Check(const std::string& input) const {
    EXPECT_NO_THROW(target.check(input)) << "on: " << Printable(input);
  }

  const FuzzTarget& target = kFuzzTargets.at(GetParam());
  std::vector<std::string> inputs;
};

TEST_P(Corpus, KeepsTheProperties) {
  for (const std::string& input : inputs) Check(input);
}

TEST_P(Corpus, KeepsThemWhenDamaged) {
  ForEachSeed(300, [&](Dice& dice) {
    const std::string& donor = dice.Pick(inputs);
    Check(Damaged(dice.Pick(inputs), donor, dice));
  });
}

INSTANTIATE_TEST_SUITE_P(Fuzz, Corpus, testing::Range<std::size_t>(0, kFuzzTargets.size()),
                         [](const auto& test) {
                           return std::string(kFuzzTargets.at(test.param).name);
                         });

// packaging/dev/fuzz takes its list of targets from the folders.
TEST(FuzzTargets, AreTheFoldersOfTheCorpus) {
  for (const auto& entry : std::filesystem::directory_iterator(CorpusDirectory().str())) {
    const std::string name = entry.path().filename();
    EXPECT_EQ(std::ranges::count(kFuzzTargets, name, &FuzzTarget::name), 1) << name;
  }
}

}  // namespace
}  // namespace csi_shim::test
