#include "kube/object_cache.h"

#include <future>
#include <nlohmann/json.hpp>

#include "kube/scripted_server.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

std::string Thing(std::string_view uid, int version) {
  return fmt::format(R"({{"metadata": {{"name": "same", "uid": "{}", "resourceVersion": "{}"}}}})",
                     uid, version);
}

std::string Page(int version, std::string_view items, std::string_view token = "") {
  return fmt::format(
      R"({{"kind": "PodList", "metadata": {{"resourceVersion": "{}", "continue": "{}"}}, "items": [{}]}})",
      version, token, items);
}

std::string Notice(std::string_view type, std::string_view object) {
  return fmt::format("{{\"type\": \"{}\", \"object\": {}}}\n", type, object);
}

class ObjectCache : public testing::Test {
 protected:
  ObjectCache() { cache.Start(); }

  ScriptedServer server;
  kube::ApiClient api{ScriptedServer::Config()};
  std::vector<std::string> announced;  // Read it only while the cache waits for the server.
  kube::ObjectCache cache{api,
                          {.collection = "/pods",
                           .field_selector = "a=b&c",
                           .key_field = "metadata.uid",
                           .on_change = [&](const std::string& key) { announced.push_back(key); }}};
};

TEST_F(ObjectCache, ShowsAListOnlyOnceEveryPageHasCome) {
  server.Reply(200, Page(7, Thing("a", 1), "next/1"));
  server.Reply(200, Page(7, "", "next/2"));
  EXPECT_EQ(server.Request(2), "GET /pods?fieldSelector=a%3Db%26c&limit=500&continue=next%2F2 ");
  EXPECT_FALSE(cache.HasListed());
  EXPECT_THAT(cache.Keys(), IsEmpty());

  server.Reply(200, Page(7, Thing("b", 2)));
  EXPECT_THAT(server.Request(3), HasSubstr("&resourceVersion=7 "));
  EXPECT_THAT(cache.Keys(), ElementsAre("a", "b"));
}

TEST_F(ObjectCache, TakesNothingElseForAList) {
  server.Reply(200, Page(7, Thing("a", 1), "next"));
  server.Reply(410, "{}");
  server.Reply(200, "{}");
  server.Reply(200, "<html>");
  server.Reply(200, Page(7, Thing("a", 1)).substr(0, 80));
  EXPECT_THAT(server.Request(5), HasSubstr("&continue= "));
  EXPECT_FALSE(cache.HasListed());
}

TEST_F(ObjectCache, ResumesFromTheLastWholeEventOrBookmark) {
  server.Reply(200, Page(7, Thing("a", 1)));
  server.Reply(200, Notice("DELETED", Thing("a", 8)) + Notice("ADDED", Thing("b", 9)) +
                        Notice("ADDED", Thing("cut", 10)).substr(0, 30));
  EXPECT_THAT(server.Request(2), HasSubstr("&resourceVersion=9 "));
  server.Reply(200, Notice("BOOKMARK", R"({"metadata": {"resourceVersion": "20"}})"));
  server.Reply(429, "{}");
  server.Reply(500, "{}");
  EXPECT_THAT(server.Request(5), HasSubstr("&resourceVersion=20 "));
  EXPECT_THAT(cache.Keys(), ElementsAre("b"));
  EXPECT_THAT(announced, ElementsAre("a", "a", "b"));
}

TEST_F(ObjectCache, ListsAgainWhenTheWatchExpiresAndAnnouncesWhatDiffers) {
  server.Reply(200, Page(7, Thing("a", 1) + "," + Thing("kept", 2)));
  server.Reply(200, Notice("ERROR", R"({"kind": "Status", "code": 410})"));
  EXPECT_THAT(server.Request(2), Not(HasSubstr("resourceVersion")));
  EXPECT_THAT(cache.Keys(), ElementsAre("a", "kept"));

  server.Reply(200, Page(30, Thing("b", 29) + "," + Thing("kept", 2)));
  server.Reply(410, "{}");
  EXPECT_THAT(server.Request(4), HasSubstr("limit="));
  EXPECT_THAT(cache.Keys(), ElementsAre("b", "kept"));
  EXPECT_THAT(announced, ElementsAre("a", "kept", "a", "b"));
}

TEST(ApiClient, RepeatsAWriteThatWasToldToWait) {
  ScriptedServer server;
  server.Reply(429, "{}", "Retry-After: 1\r\n");
  server.Reply(201, R"({"made": true})");
  kube::ApiClient api(ScriptedServer::Config());
  EXPECT_TRUE(kube::FlagAt(Must(api.Create("/things", {{"a", 1}}, {})), "made"));
  EXPECT_EQ(server.Request(1), R"(POST /things {"a":1})");
}

TEST(ApiClient, ReadsAgainAfterAConflictAndPassesOnOtherRefusals) {
  ScriptedServer server;
  server.Reply(409, "{}");
  server.Reply(403, R"({"message": "not yours"})");
  kube::ApiClient api(ScriptedServer::Config());
  const auto result = kube::RepeatOnConflict([&]() -> Result<void> {
    CSI_TRY(api.Replace("/thing", {{"a", 1}}, {}));
    return {};
  });
  EXPECT_THAT(result, FailsWith(ErrorCode::kRetry, "403: not yours"));
}

TEST(ApiClient, GivesUpOnASilentServerWhenStopped) {
  ScriptedServer server;
  kube::ApiClient api(ScriptedServer::Config());
  std::stop_source stop;
  auto reply =
      std::async(std::launch::async, [&] { return api.Get("/", {.stop = stop.get_token()}); });
  server.Request(0);
  stop.request_stop();
  EXPECT_THAT(reply.get(), FailsWith(ErrorCode::kRetry, "cancelled"));
}

}  // namespace
}  // namespace csi_shim::test
