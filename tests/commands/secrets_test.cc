// Secrets reach the driver, and nothing else.
#include <filesystem>

#include "base/encoding.h"
#include "commands/command_test.h"

namespace csi_shim::test {
namespace {

constexpr const char* kPassword = "c0rrect/h0rse+battery";

class SecretsOption : public CommandTest {
 protected:
  void SetUp() override { WriteText(file(), fmt::format("password={}\n", kPassword)); }

  AbsolutePath file() { return sandbox() / "secrets.env"; }
  Words Option() { return {"--secrets", file().str()}; }

  void ExpectNoFileHolds(const std::string& text) {
    EXPECT_THAT(RunToEnd({"grep", "-rF", text, root().str()}), Exits(1));
  }
};

TEST_F(SecretsOption, EachCallGetsItsOwnAndRecordsKeepThePath) {
  const AbsolutePath directory = sandbox() / "controller";
  WriteText(directory / "..data/token", " as it is\r\n");
  std::filesystem::create_symlink("..data/token", (directory / "token").str());
  ASSERT_THAT(Mount("vol", "a", Option() + Words{"--controller-secrets", directory.str()}),
              Exits(0));
  ExpectNoFileHolds(kPassword);
  ExpectNoFileHolds("as it is");
  WriteText(directory / "..data/token", "rotated");
  ASSERT_THAT(Umount("a"), Exits(0));

  EXPECT_EQ(driver().Calls(kAttach).at(0).secrets, (StringMap{{"token", " as it is\r\n"}}));
  EXPECT_EQ(driver().Calls(kStage).at(0).secrets, (StringMap{{"password", kPassword}}));
  EXPECT_EQ(driver().Calls(kPublish).at(0).secrets, (StringMap{{"password", kPassword}}));
  EXPECT_EQ(driver().Calls(kDetach).at(0).secrets, (StringMap{{"token", "rotated"}}));
}

TEST_F(SecretsOption, WhatADriverEchoesReachesNoOutput) {
  const std::string echo = fmt::format("bad login {} ({}, {}) with -o key=flag-secret", kPassword,
                                       Base64(kPassword), PercentEncoded(kPassword));
  const auto expect_redacted = [&](const ProgramResult& result) {
    const std::string said = result.out + result.err;
    EXPECT_THAT(said, HasSubstr("bad login [redacted] ([redacted], [redacted])"));
    EXPECT_THAT(said, AllOf(Not(HasSubstr("h0rse")), Not(HasSubstr("flag-secret"))));
  };
  const Words options = Option() + Words{"--mount-flag", "key=flag-secret", "-v"};
  for (const Rpc rpc : {kAttach, kStage, kPublish}) {
    driver().Next(rpc, Fail(Code::kInternal, echo));
    expect_redacted(Mount("vol", "a", options));
    driver().Next(rpc, Fail(Code::kUnavailable, echo));
    expect_redacted(Mount("vol", "a", options + Words{"--json"}));
    ASSERT_THAT(Umount("a"), Exits(0));
  }
  ASSERT_THAT(Mount("vol", "a", options), Exits(0));
  for (const Rpc rpc : {kStats, kControllerExpand, kUnpublish, kUnstage, kDetach}) {
    driver().Next(rpc, Fail(Code::kInternal, echo));
  }
  expect_redacted(Shim({"stats", "vol", "-v"}));
  expect_redacted(Shim({"expand", "vol", "--size", "1Gi", "-v"}));
  for (int step = 0; step < 3; ++step) expect_redacted(Umount("a", {"-v"}));
  ExpectNoFileHolds(kPassword);
}

TEST_F(SecretsOption, OneCopiedIntoAContextIsPassedOnAndNotStored) {
  const StringMap context = {{"url", fmt::format("smb://me:{}@server", kPassword)}};
  StartDriver({.volume_context = context, .publish_context = context});
  ASSERT_THAT(ShimOnDriver(Words{"create", "vol"} + Option()), Exits(0));
  ASSERT_THAT(Mount("vol", "a"), Exits(0));

  EXPECT_EQ(driver().Calls(kPublish).at(0).context, context);
  EXPECT_EQ(driver().Calls(kPublish).at(0).publish_context, context);
  ExpectNoFileHolds(kPassword);
  EXPECT_THAT(Shim({"inspect", "vol", "--json"}).out, Not(HasSubstr("h0rse")));
}

TEST_F(SecretsOption, BadOnesAreRefusedBeforeAnyCallAndNotQuoted) {
  WriteText(file(), fmt::format("user=me\n\n{}\n", kPassword));
  for (const auto& [path, why] : {std::pair<std::string, std::string>(file().str(), "line 3"),
                                  {(sandbox() / "missing").str(), "No such file"},
                                  {fmt::format("password={}", kPassword), "path of a file"}}) {
    const ProgramResult result = Mount("vol", "a", {"--secrets", path});
    EXPECT_THAT(result, ExitsSaying(2, why));
    EXPECT_THAT(result.err, Not(HasSubstr("h0rse")));
  }
  EXPECT_THAT(NewChanges(), IsEmpty());
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(SecretsOption, WithoutThoseForTheDetachTheStepsBeforeItStillRun) {
  ASSERT_THAT(Mount("vol", "a", Option()), Exits(0));
  NewChanges();
  const AbsolutePath moved = sandbox() / "moved.env";
  std::filesystem::rename(file().str(), moved.str());

  EXPECT_THAT(Umount("a"), ExitsSaying(4, file().str()));
  EXPECT_THAT(NewChanges(), ElementsAre(kUnpublish, kUnstage));
  EXPECT_THAT(Umount("a", {"--secrets", moved.str()}), Exits(0));
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(SecretsOption, ARawCallLogsNone) {
  driver().Next(kStage, Fail(Code::kInternal, fmt::format("{} inline-secret", kPassword)));
  const ProgramResult result =
      ShimOnDriver(Words{"call", "NodeStageVolume",
                         R"({"volumeId":"vol","secrets":{"k":"inline-secret"}})", "-v"} +
                   Option());
  EXPECT_THAT(result, ExitsSaying(1, R"("volumeId":"vol")"));
  EXPECT_THAT(result.err, AllOf(Not(HasSubstr("h0rse")), Not(HasSubstr("inline-secret"))));
  EXPECT_THAT(driver().Calls(kStage).at(0).secrets, SizeIs(2));
}

TEST_F(CommandTest, AnEmptyDirectoryOfSecretsGetsAWarning) {
  MakeDirectory(sandbox() / "empty");
  EXPECT_THAT(Mount("vol", "a", {"--secrets", (sandbox() / "empty").str()}),
              ExitsSaying(0, "has none in it"));
}

}  // namespace
}  // namespace csi_shim::test
