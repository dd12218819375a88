// The API as a node agent's generated stubs see it.
#include <google/protobuf/text_format.h>

#include <csignal>

#include "base/text.h"
#include "csi/channel.h"
#include "csishim.grpc.pb.h"
#include "daemon_rig/daemon_test.h"
#include "os/unix_socket.h"

namespace csi_shim::test {
namespace {

namespace pb = ::csishim::v1;
using Stub = pb::Shim::Stub;

template <typename Response>
struct ApiAnswer {
  grpc::StatusCode code = grpc::OK;
  std::string message;
  std::string driver_status;
  Response body;
};

class AgentApi : public DaemonTest {
 protected:
  // The request is given as text, in Protobuf's format.
  template <typename Request, typename Response>
  ApiAnswer<Response> Ask(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                       Response*),
                          const std::string& text) {
    Request request;
    if (!google::protobuf::TextFormat::ParseFromString(text, &request))
      throw std::runtime_error(text);
    const SocketFile socket = Must(SocketFile::Open(layout().ApiSocket()));
    grpc::ClientContext context;
    ApiAnswer<Response> answer;
    const grpc::Status status =
        (*pb::Shim::NewStub(Dial(socket)).*method)(&context, request, &answer.body);
    answer.code = status.error_code();
    answer.message = status.error_message();
    for (const auto& [key, value] : context.GetServerTrailingMetadata()) {
      if (key == "driver-status") answer.driver_status.assign(value.begin(), value.end());
    }
    return answer;
  }

  std::string Named(std::string_view volume) {
    return fmt::format("driver: '{}' volume: '{}' ", driver().name(), volume);
  }
  std::string Spec(std::string_view volume, std::string_view more = "") {
    return fmt::format("{{ {} endpoint: '{}' {} }}", Named(volume), driver().endpoint(), more);
  }
  std::string Mounting(std::string_view volume, std::string_view target,
                       std::string_view more = "") {
    return fmt::format("wait_millis: 60000 mount {}",
                       Spec(volume, fmt::format("target: '{}' {}", Target(target), more)));
  }
};

// NOLINTNEXTLINE(performance-unnecessary-value-param)
MATCHER_P2(EndsIn, code, text, "") {
  *result_listener << arg.code << ": " << arg.message;
  return arg.code == code && arg.message.find(text) != std::string::npos;
}

auto IsOk() { return EndsIn(grpc::OK, ""); }

TEST_F(AgentApi, AStageLastsThroughARestartUntilItIsUndoneByPathOrByName) {
  StartDaemon();
  ASSERT_THAT(Ask(&Stub::Attach, "spec " + Spec("v")), IsOk());
  EXPECT_EQ(Ask(&Stub::Stage, "spec " + Spec("v")).body.staging_path(), StagingOf("v").str());
  ASSERT_THAT(Ask(&Stub::Stage, "spec " + Spec("w")), IsOk());
  StopDaemon(SIGKILL);
  StartDaemon();
  ASSERT_THAT(Ask(&Stub::Mount, Mounting("v", "a")), IsOk());
  EXPECT_THAT(Ask(&Stub::Unstage, Named("v")),
              EndsIn(grpc::FAILED_PRECONDITION, Target("a").str()));
  ASSERT_THAT(Ask(&Stub::Apply, "prune: true wait_millis: 60000"), IsOk());

  const auto in_use = Ask(&Stub::VolumesInUse, "").body;
  ASSERT_EQ(in_use.volumes_size(), 2);
  EXPECT_EQ(in_use.volumes(0).driver(), driver().name());
  EXPECT_EQ(in_use.volumes(0).volume(), "v");
  EXPECT_THAT(Ask(&Stub::Detach, Named("v")), EndsIn(grpc::FAILED_PRECONDITION, "in use"));
  for (int repeat = 0; repeat < 2; ++repeat) {
    EXPECT_THAT(Ask(&Stub::Unstage, fmt::format("staging_path: '{}'", StagingOf("v"))), IsOk());
    EXPECT_THAT(Ask(&Stub::Unstage, Named("w")), IsOk());
  }
  EXPECT_THAT(Ask(&Stub::Detach, Named("v")), IsOk());
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(AgentApi, BadRequestsReachNoDriver) {
  StartDaemon();
  const auto is_bad = [](const char* text) { return EndsIn(grpc::INVALID_ARGUMENT, text); };
  EXPECT_THAT(Ask(&Stub::Stage, ""), is_bad("driver"));
  EXPECT_THAT(Ask(&Stub::Stage, "spec " + Spec("v", "target: '/a'")), is_bad("no target"));
  EXPECT_THAT(Ask(&Stub::Stage, "spec " + Spec("v", "secrets: 'relative'")), is_bad("absolute"));
  EXPECT_THAT(Ask(&Stub::Unstage, ""), is_bad("either"));
  EXPECT_THAT(Ask(&Stub::Unstage, Named("v") + "staging_path: '/a'"), is_bad("either"));
  EXPECT_THAT(Ask(&Stub::Unstage, "staging_path: 'globalmount'"), is_bad("absolute"));
  EXPECT_THAT(Ask(&Stub::Create, "name: 'v' size_bytes: -1 spec " + Spec("")), is_bad("above 0"));
  EXPECT_THAT(Ask(&Stub::Expand, "spec " + Spec("v")), is_bad("above 0"));
  EXPECT_THAT(Ask(&Stub::Delete, "spec " + Spec("")), is_bad(""));
  EXPECT_THAT(Ask(&Stub::Mount, "owner: 'manual/agent' " + Mounting("v", "a")), is_bad("manual"));
  EXPECT_THAT(driver().Changes(), IsEmpty());
}

TEST_F(AgentApi, AVolumeThatIsWantedIsNotDeletedAndADriversCodeComesBack) {
  StartDaemon();
  EXPECT_EQ(Ask(&Stub::Create, "name: 'v' size_bytes: 4096 spec " + Spec("")).body.size_bytes(),
            4096);
  driver().Always(Rpc::kAttach, Fail(Code::kNotFound));
  const auto turned_down = Ask(&Stub::Mount, "fail_fast: true " + Mounting("v", "a")).body;
  ASSERT_EQ(turned_down.pending_size(), 1);
  EXPECT_EQ(turned_down.pending(0).grpc_status(), grpc::NOT_FOUND);
  EXPECT_EQ(Ask(&Stub::Delete, Named("v")).code, grpc::FAILED_PRECONDITION);

  driver().ClearScripts();
  EXPECT_TRUE(Eventually([&] { return Exists(Target("a") / kCanary); })) << "it stays wanted";
  ASSERT_THAT(Ask(&Stub::Apply, "prune: true wait_millis: 60000"), IsOk());
  EXPECT_EQ(driver().Count(Rpc::kDelete), 0);
  driver().Next(Rpc::kDelete, Fail(Code::kPermissionDenied));
  EXPECT_EQ(Ask(&Stub::Delete, Named("v")).driver_status, "7");
  EXPECT_THAT(Ask(&Stub::Delete, Named("v")), IsOk());
  EXPECT_THAT(Leftovers(), IsEmpty());
}

TEST_F(AgentApi, FailFastOutwaitsADriverThatIsOnlyBusy) {
  StartDaemon();
  driver().Next(Rpc::kStage, Fail(Code::kAborted));
  EXPECT_EQ(Ask(&Stub::Mount, "fail_fast: true " + Mounting("v", "a")).body.pending_size(), 0);
  EXPECT_EQ(ReadText(Target("a") / kCanary), "v");
}

TEST_F(AgentApi, ATargetsContextAndSecretsReachItAloneAndAreListed) {
  WriteText(sandbox() / "volume.env", "key=of-volume\n");
  WriteText(sandbox() / "a.env", "key=of-a\n");
  WriteText(sandbox() / "c.env", "key=of-c\n");
  StartDaemon();
  const std::string own =
      fmt::format("secrets: '{}' publish_secrets: '{}' target_context {{ key: 'pod' value: 'a' }}",
                  sandbox() / "volume.env", sandbox() / "a.env");
  ASSERT_THAT(Ask(&Stub::Mount, Mounting("v", "a", own)), IsOk());
  ASSERT_THAT(Ask(&Stub::Mount, Mounting("v", "b")), IsOk());
  ASSERT_THAT(Shim({"mount", "v", Target("c").str(), "--driver", driver().name(),
                    "--target-context", "pod=c", "--publish-secrets", (sandbox() / "c.env").str()}),
              Exits(0));
  WriteText(sandbox() / "mounts.yaml",
            fmt::format("mounts: [{{driver: {}, volume: v, target: {}, publishSecrets: c.env, "
                        "targetContext: {{pod: 007}}}}]",
                        driver().name(), Target("d")));
  ASSERT_THAT(Shim({"apply", (sandbox() / "mounts.yaml").str(), "--owner", "file", "--wait"}),
              Exits(0));
  Words seen;
  for (DriverCall& call : driver().Calls(Rpc::kPublish)) {
    seen.push_back(
        fmt::format("{} {} {}", call.target_path.back(), call.secrets["key"], call.context["pod"]));
  }
  EXPECT_THAT(seen, ElementsAre("a of-a a", "b of-volume ", "c of-c c", "d of-c 007"));
  EXPECT_EQ(driver().Calls(Rpc::kStage).at(0).secrets, (StringMap{{"key", "of-volume"}}));

  const auto listed = Ask(&Stub::List, "").body;
  std::map<std::string, pb::Target> targets;
  for (const pb::Target& target : listed.volumes(0).targets()) targets[target.path()] = target;
  EXPECT_EQ(targets.at(Target("a").str()).spec().publish_secrets(), (sandbox() / "a.env").str());
  EXPECT_EQ(targets.at(Target("a").str()).spec().target_context().at("pod"), "a");
  EXPECT_FALSE(targets.at(Target("c").str()).has_spec());
}

TEST_F(AgentApi, AMountForThisBootOutlivesTheDaemonButNotTheBoot) {
  StartDaemon();
  ASSERT_THAT(Ask(&Stub::Mount, Mounting("scratch", "a", "this_boot_only: true")), IsOk());
  ASSERT_THAT(Ask(&Stub::Mount, Mounting("kept", "b")), IsOk());
  StopDaemon(SIGKILL);
  Unmount(Target("a"));
  StartDaemon();
  EXPECT_TRUE(Eventually([&] { return Exists(Target("a") / kCanary); }));

  StopDaemon(SIGKILL);
  sandbox().Reboot();
  driver().ClearJournal();
  StartDaemon();
  EXPECT_TRUE(Eventually([&] { return Exists(Target("b") / kCanary) && !Find("scratch"); }));
  EXPECT_THAT(driver().Changes("scratch"),
              ElementsAre(Rpc::kUnpublish, Rpc::kUnstage, Rpc::kDetach));
}

TEST_F(AgentApi, TheDaemonLeavesALibrarysOwnerAlone) {
  ASSERT_THAT(ShimOnDriver({"mount", "v", Target("a").str()}), Exits(0));
  for (const std::string& name : FilesUnder(layout().Volumes())) {
    const AbsolutePath file = layout().Volumes() / name;
    WriteText(file, ReplaceAll(ReadText(file), "\"manual\"", "\"manual/agent\""));
  }
  StartDaemon();
  ASSERT_THAT(Ask(&Stub::Mount, Mounting("v", "b")), IsOk());
  ASSERT_THAT(Ask(&Stub::Apply, "prune: true wait_millis: 60000"), IsOk());
  EXPECT_EQ(Ask(&Stub::List, "").body.volumes(0).targets(0).owner(), "manual/agent");
  EXPECT_EQ(ReadText(Target("a") / kCanary), "v");
}

TEST_F(AgentApi, TheSocketOpensToOneGroupAndTheRecordsStayClosed) {
  SKIP_WITHOUT_ROOT();
  EXPECT_THAT(Shim({"serve", "--socket-group", "no-such-group"}), ExitsSaying(2, "nor a group"));
  StartDaemon({"--socket-group", "4242"});
  ASSERT_THAT(Ask(&Stub::Mount, Mounting("v", "a")), IsOk());
  const auto may = [&](const char* group, const char* access, const AbsolutePath& path) {
    // From inside the sandbox, whose own mode is not the matter.
    return RunToEnd({"env", "-C", root().str(), "setpriv", "--reuid=4242", "--clear-groups",
                     "--regid", group, "test", access, path.str().substr(root().str().size() + 1)})
               .exit_code == 0;
  };
  EXPECT_TRUE(may("4242", "-w", layout().ApiSocket()));
  EXPECT_FALSE(may("4243", "-w", layout().ApiSocket()));
  EXPECT_FALSE(may("4242", "-r", OwnFile("v", "stage")));
}

TEST_F(AgentApi, CopiesAndProtectsVolumesByTheirNames) {
  StartDriver({.copies = true, .handle_prefix = "id-"});
  StartDaemon();
  ASSERT_THAT(ShimOnDriver({"create", "orders"}), Exits(0));
  const auto taken = Ask(&Stub::CreateSnapshot, Named("orders") + "name: 'before'");
  EXPECT_EQ(taken.body.snapshot(), "id-before") << taken.message;
  EXPECT_THAT(Ask(&Stub::ListSnapshots, "volume: 'orders'").body.snapshots(), SizeIs(1));
  const auto restored = Ask(&Stub::Create, "name: 'copy' from_snapshot: 'before' protect: true");
  EXPECT_EQ(restored.body.volume(), "id-copy") << restored.message;
  EXPECT_EQ(driver().Calls(Rpc::kCreate).back().source, "id-before");
  EXPECT_EQ(Ask(&Stub::DeleteSnapshot, "snapshot: 'before'").code, grpc::OK);
  EXPECT_EQ(driver().Count(Rpc::kDeleteSnapshot), 1);

  EXPECT_THAT(Ask(&Stub::Delete, Named("copy")).message, HasSubstr("protected"));
  EXPECT_EQ(Ask(&Stub::Protect, Named("copy") + "off: true").code, grpc::OK);
  EXPECT_EQ(Ask(&Stub::Delete, Named("copy")).code, grpc::OK);
  EXPECT_EQ(Ask(&Stub::Delete, Named("copy")).code, grpc::OK);
  EXPECT_EQ(driver().Calls(Rpc::kDelete).back().volume, "id-copy");

  ApplyAndWait({Want("orders", "b")});
  EXPECT_EQ(Ask(&Stub::Mount, Mounting("orders", "a")).code, grpc::OK);
  for (const char* target : {"a", "b"}) EXPECT_EQ(ReadText(Target(target) / kCanary), "id-orders");
}

TEST_F(AgentApi, ListGivesOneVolumeWhenItIsNamed) {
  StartDaemon();
  for (const char* name : {"one", "other"}) {
    ASSERT_THAT(Shim({"mount", name, (sandbox() / name).str(), "--endpoint", driver().endpoint()}),
                Exits(0));
  }
  const auto list = [&](std::string_view handle) {
    return Ask(&Stub::List, fmt::format("driver: '{}' volume: '{}'", driver().name(), handle));
  };
  const pb::ListResponse one = list("one").body;
  ASSERT_EQ(one.volumes_size(), 1);
  EXPECT_EQ(one.volumes(0).targets(0).path(), (sandbox() / "one").str());
  EXPECT_EQ(list("none").body.volumes_size(), 0);
  EXPECT_EQ(list("").code, grpc::INVALID_ARGUMENT);
}

}  // namespace
}  // namespace csi_shim::test
