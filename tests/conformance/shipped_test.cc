// Drivers as their authors run them: in containers, in two processes, and with csi-sanity's files.
#include <gmock/gmock.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <gtest/gtest.h>

#include "conformance/bench.h"
#include "conformance/driver/exchange.h"
#include "loop_driver/loop_driver.h"
#include "os/unix_socket.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

using conformance::Grade;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

std::string LoopDriverCommand(const Sandbox& sandbox) {
  return fmt::format("{} loop-driver --state-dir {}", BuiltProgram("csi-shim"), sandbox / "state");
}

TEST(ShippedDriver, TheProcessBehindAClientIsKilledAndNothingStaysRunning) {
  Bench bench("Plain", /*own_process=*/true);
  // As `podman run`: the server is no child in the command's group, and the command ends after it.
  bench.options.driver_command =
      "setsid --fork --wait " + LoopDriverCommand(bench.sandbox) + " && exit";
  bench.options.only = {"restart", "crash.reverse"};
  const conformance::Report report = bench.Run();
  EXPECT_THAT(IdsWith(Grade::kPass, report), testing::SizeIs(6)) << Summarize(report);
  EXPECT_THAT(RunToEnd({"pgrep", "-f", (bench.sandbox / "state").str()}), Exits(1));
}

TEST(ShippedDriver, AControllerIsStartedApartOrRunsAlready) {
  Bench bench("Plain", /*own_process=*/true);
  const AbsolutePath controller = bench.sandbox / "controller.sock";
  bench.options.controller_endpoint = controller;
  bench.options.controller_command = "exec " + LoopDriverCommand(bench.sandbox);
  bench.options.only = {"restart.between-steps", "crash.reverse"};
  EXPECT_THAT(IdsWith(Grade::kPass, bench.Run()), testing::SizeIs(2));

  Background running({"sh", "-c", std::exchange(bench.options.controller_command, "")},
                     {"CSI_ENDPOINT=" + controller.str()});
  ASSERT_TRUE(Eventually([&] { return AcceptsConnections(controller); }));
  EXPECT_THAT(IdsWith(Grade::kPass, bench.Run()), testing::SizeIs(2));
  EXPECT_TRUE(running.IsRunning());
}

TEST(ShippedDriver, SanitysFilesGiveEachCallItsSecretsAndAClaimHasNames) {
  Bench bench("Plain");
  bench.Serve([](Exchange& call) {
    const std::string request = call.request.ShortDebugString();
    const auto has = [&](std::string_view text) { return request.find(text) != std::string::npos; };
    const bool is_right =
        has("for-create") == call.Is(kCreate) && has("for-stage") == call.Is(kStage) &&
        (!call.Is(kCreate) || (has("directory") && has("csi.storage.k8s.io/pvc/name")));
    return is_right ? call.forward() : Broken();
  });
  const AbsolutePath secrets = bench.sandbox / "secrets.yaml";
  WriteText(secrets,
            "CreateVolumeSecret:\n  key: for-create\nNodeStageVolumeSecret:\n  key: for-stage\n");
  WriteText(bench.sandbox / "parameters.yaml", "backing: directory\n");
  const std::string endpoint = bench.options.endpoint.str();
  EXPECT_THAT(
      RunToEnd(ShimWords(bench.sandbox / "root",
                         {"conformance", "--only", "publish.writable", "--csi.endpoint=" + endpoint,
                          "--csi.secrets=" + secrets.str(),
                          "--csi.testvolumeparameters=" + (bench.sandbox / "parameters.yaml").str(),
                          "--csi.testvolumeaccesstype=mount",
                          "--csi.mountdir=" + (bench.options.work_parent / "mount").str()})),
      ExitsSaying(0, "1 passed"));
  EXPECT_THAT(
      RunToEnd(ShimWords(bench.sandbox / "root", {"call", "NodeStageVolume", "{}", "--endpoint",
                                                  endpoint, "--secrets", secrets.str()})),
      ExitsSaying(1, "INVALID_ARGUMENT"));
}

TEST(ShippedDriver, ATcpEndpointIsCheckedAndCalled) {
  const Bench bench("Plain");
  LoopDriver driver(bench.sandbox / "state");
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  for (grpc::Service* service : driver.services()) builder.RegisterService(service);
  const auto server = builder.BuildAndStart();
  const std::string endpoint = fmt::format("tcp://127.0.0.1:{}", port);
  EXPECT_THAT(RunToEnd(bench.Command({"--endpoint", endpoint, "--only", "data.survives-detach",
                                      "--only", "leaks.driver"})),
              ExitsSaying(0, "2 passed"));
  EXPECT_THAT(
      RunToEnd(ShimWords(bench.sandbox / "root", {"call", "Probe", "--endpoint", endpoint})),
      ExitsSaying(0, "true"));
  EXPECT_THAT(RunToEnd(bench.Command({"--endpoint", "tcp://no-port"})),
              ExitsSaying(2, "HOST:PORT"));
}

TEST(ShippedDriver, AFailureSaysUnderWhichKindAndABlockOnlyDriverIsChecked) {
  SKIP_WITHOUT_ROOT();
  Bench bench("XfsCopyHasItsSourcesUuid");
  bench.options.is_quick = false;
  bench.options.only = {"clone.beside"};
  EXPECT_THAT(Summarize(bench.Run()),
              AllOf(HasSubstr("under     xfs"), HasSubstr("--fs-type xfs")));

  bench.Serve(On(kCreate, [](Exchange& call) {
    return call.In<v1::CreateVolumeRequest>().volume_capabilities(0).has_block()
               ? call.forward()
               : Status(grpc::INVALID_ARGUMENT, "block only");
  }));
  const conformance::Report report = bench.Run();
  EXPECT_THAT(report.kinds, ElementsAre("raw block"));
  EXPECT_THAT(IdsWith(Grade::kPass, report), ElementsAre("clone.beside"));
}

TEST(ShippedDriver, LoadFindsALimitAndReportsEachCall) {
  Bench bench("Plain");
  bench.Serve([](Exchange& call) {
    return call.memory.Add("staged", call.Is(kStage)     ? 1
                                     : call.Is(kUnstage) ? -1
                                                         : 0) > 12 &&
                   call.Is(kStage)
               ? Broken()
               : call.forward();
  });
  const AbsolutePath markdown = bench.sandbox / "report.md";
  EXPECT_THAT(
      RunToEnd(
          bench.Command({"--only", "load", "--load", "12", "--markdown", markdown.str(), "-v"})),
      AllOf(ExitsSaying(0, "12 volumes at once"), ExitsSaying(0, "load.at-once: NodeStageVolume")));
  EXPECT_THAT(ReadText(markdown),
              AllOf(HasSubstr("**Verdict: pass.**"), HasSubstr("| NodeStageVolume | 12 |"),
                    HasSubstr("descriptors")));
  EXPECT_THAT(RunToEnd(bench.Command({"--only", "load", "--load", "13"})),
              ExitsSaying(1, "of which 1 failed"));
  EXPECT_THAT(bench.Remains(), IsEmpty());
}

TEST(ShippedDriver, AFaultThatNeedsNoMishapIsThePlainHistorys) {
  Bench bench("KeepsATargetReadOnly");
  bench.options.only = {"history.lost-mounts"};
  const conformance::Report report = bench.Run();
  EXPECT_THAT(IdsWith(Grade::kFail, report), ElementsAre("history.calls"));
  EXPECT_THAT(OutcomeOf("history.calls", report).seen, Not(HasSubstr("lose")));
}

TEST(ShippedDriver, ATroubleOfOursCostsOneCheck) {
  Bench bench("Plain");
  // A file stands where the next check wants its directory.
  bench.Serve(After(kPublish, [](Exchange& call) {
    WriteText(
        Must(AbsolutePath::Parse(call.path())).Parent().Parent().Parent() / "unpublish.unmounts",
        "");
  }));
  bench.options.only = {"publish.mounts", "unpublish"};
  const conformance::Report report = bench.Run();
  EXPECT_EQ(OutcomeOf("unpublish.unmounts", report).omission, conformance::Omission::kUnfinished);
  EXPECT_EQ(OutcomeOf("unpublish.removes-target", report).grade, Grade::kPass);
  EXPECT_EQ(report.standing(), conformance::Standing::kPass);
  EXPECT_THAT(report.warnings, ElementsAre(HasSubstr("unpublish.unmounts could not be made")));
}

}  // namespace
}  // namespace csi_shim::test
