#include <csignal>

#include "loop_driver/registrar.h"
#include "loop_driver/remove_tree.h"
#include "loop_driver/served_driver.h"
#include "os/system_disk.h"
#include "registration.grpc.pb.h"
#include "support/command.h"

namespace csi_shim::test {
namespace {

class LoopController : public testing::Test {
 protected:
  Sandbox sandbox;
  ServedDriver driver{sandbox, "directory"};
};

TEST_F(LoopController, CreatesNothingUntilAVolumeIsCreated) {
  EXPECT_THAT(Must(driver.List()).entries(), IsEmpty());
  EXPECT_THAT(driver.Attach("v"), Answers(grpc::NOT_FOUND, "no volume"));
  EXPECT_THAT(driver.Unstage("v"), Answers(grpc::NOT_FOUND, "no volume"));
  EXPECT_THAT(driver.Detach("v"), Succeeds());
  EXPECT_THAT(driver.Delete("v"), Succeeds());
  EXPECT_FALSE(Exists(sandbox / "state"));
}

TEST_F(LoopController, NamesAreNeverPaths) {
  Must(driver.Create("v"));
  for (const std::string& name :
       Words{".", "..", "../volumes/v", "v/", "a b", std::string(129, 'x')}) {
    EXPECT_THAT(driver.Create(name), Answers(grpc::INVALID_ARGUMENT, "not a volume name"));
    EXPECT_THAT(driver.Attach(name), Answers(grpc::NOT_FOUND, "no volume"));
    EXPECT_THAT(driver.Delete(name), Succeeds());
  }
  EXPECT_TRUE(Exists(driver.Files("v") / "data"));
}

TEST_F(LoopController, RefusesWhatItCannotMake) {
  EXPECT_THAT(driver.Create("v", -1), Answers(grpc::INVALID_ARGUMENT, "negative"));
  EXPECT_THAT(driver.Create("v", INT64_MAX), Answers(grpc::OUT_OF_RANGE, "over"));
  driver.Use(RawBlock());
  EXPECT_THAT(driver.Create("v"), Answers(grpc::INVALID_ARGUMENT, "backing=loop"));
  driver.Use(Filesystem("ntfs"));
  EXPECT_THAT(driver.Create("v"), Answers(grpc::INVALID_ARGUMENT, "ext4 or xfs"));
  EXPECT_THAT(ServedDriver(sandbox, "tape", "other.sock").Create("v"),
              Answers(grpc::INVALID_ARGUMENT, "loop or directory"));
}

TEST_F(LoopController, DefaultsToTheBackingThatWorksHere) {
  Must(ServedDriver(sandbox, "", "other.sock").Create("v"));
  EXPECT_TRUE(Exists(driver.Files("v") / (IsRealRoot() ? "image" : "data")));
}

TEST_F(LoopController, PagesSurviveADeletion) {
  for (const char* name : {"a", "b", "c"}) Must(driver.Create(name));
  Must(driver.Attach("c"));
  const auto first = Must(driver.List(2));
  ASSERT_THAT(first.entries(), SizeIs(2));
  Must(driver.Delete("b"));
  const auto last = Must(driver.List(2, first.next_token()));
  ASSERT_THAT(last.entries(), SizeIs(1));
  EXPECT_THAT(last.entries(0).status().published_node_ids(), ElementsAre(driver.NodeId()));
  EXPECT_THAT(last.next_token(), IsEmpty());
  EXPECT_THAT(driver.List(0, "nonsense"), Answers(grpc::ABORTED, "token"));
}

TEST_F(LoopController, DescribesAndValidatesOneVolume) {
  Must(driver.Create("v"));
  Must(driver.Attach("v"));
  v1::ControllerGetVolumeRequest get;
  get.set_volume_id("v");
  const auto found = Must(driver.Send(&v1::Controller::Stub::ControllerGetVolume, get));
  EXPECT_EQ(found.volume().capacity_bytes(), 16 * kMebibyte);
  EXPECT_THAT(found.status().published_node_ids(), ElementsAre(driver.NodeId()));

  v1::ValidateVolumeCapabilitiesRequest request;
  request.set_volume_id("v");
  const auto confirms = [&](const v1::VolumeCapability& capability) {
    *request.add_volume_capabilities() = capability;
    return Must(driver.Send(&v1::Controller::Stub::ValidateVolumeCapabilities, request))
        .has_confirmed();
  };
  EXPECT_TRUE(confirms(Filesystem()));
  EXPECT_FALSE(confirms(RawBlock()));
}

TEST_F(LoopController, NeverDeletesThroughAMountOrASymlink) {
  WriteText(sandbox / "precious/canary", "alive");
  Must(driver.Create("v"));
  const AbsolutePath data = driver.Files("v") / "data";
  Must(SystemDisk().MakeLink(data / "link", (sandbox / "precious").str()));
  BindMount(sandbox / "precious", data / "deep/inside");
  EXPECT_THAT(driver.Delete("v"), Answers(grpc::FAILED_PRECONDITION, "mount inside"));
  // As if the mount had come just after that check.
  EXPECT_THAT(loop::RemoveTree(driver.Files("v")), FailsWith(ErrorCode::kRefused, "mounted"));
  Unmount(data / "deep/inside");
  Must(driver.Delete("v"));
  EXPECT_FALSE(Exists(driver.Files("v")));
  EXPECT_EQ(ReadText(sandbox / "precious/canary"), "alive");
}

TEST_F(LoopController, KeepsAVolumeThatAnotherNamespaceHasMounted) {
  driver.BringUp("v");
  Background container({"unshare", "--mount", "sh", "-c", "echo ready; exec sleep 600"});
  ASSERT_TRUE(Eventually([&] { return !container.out().empty(); }));
  Must(driver.Unstage("v"));
  Must(driver.Detach("v"));
  EXPECT_THAT(driver.Delete("v"),
              Answers(grpc::FAILED_PRECONDITION, std::to_string(container.pid())));
  container.Stop(SIGKILL);
  EXPECT_THAT(driver.Delete("v"), Succeeds());
}

TEST_F(LoopController, AHalfDeletedVolumeDoesNotComeBack) {
  Must(driver.Create("v"));
  WriteText(driver.Files("v") / "data/old", "");
  Must(SystemDisk().Rename(driver.Files("v"), sandbox / "state/unfinished/v"));
  Must(driver.Create("v"));
  EXPECT_THAT(FilesUnder(sandbox / "state"), ElementsAre("lock", "volumes/v/volume.json"));
}

TEST_F(LoopController, RegistersUntilTheRegistrarIsGone) {
  auto registrar = Must(Registrar::Start(sandbox / "registry", sandbox / "csi.sock"));
  const auto socket = Must(SocketFile::Open(sandbox / "registry/loop.csi-shim-reg.sock"));
  pluginregistration::PluginInfo info;
  grpc::ClientContext context;
  ASSERT_TRUE(
      pluginregistration::Registration::Stub(Dial(socket)).GetInfo(&context, {}, &info).ok());
  EXPECT_EQ(info.type(), "CSIPlugin");
  EXPECT_EQ(info.name(), "loop.csi-shim");
  EXPECT_EQ(info.endpoint(), (sandbox / "csi.sock").str());
  EXPECT_THAT(info.supported_versions(), ElementsAre("1.0.0"));
  registrar.reset();
  EXPECT_FALSE(Exists(socket.path()));
}

}  // namespace
}  // namespace csi_shim::test
