// gRPC's health and reflection services, as tools that know nothing of csi-shim use them.
#include <grpcpp/generic/generic_stub.h>

#include <csignal>

#include "csi/channel.h"
#include "daemon_rig/daemon_test.h"
#include "health.grpc.pb.h"

namespace csi_shim::test {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

class StandardServices : public DaemonTest {
 protected:
  // Fields of grpc.reflection.v1alpha.ServerReflectionRequest.
  enum class Question : std::uint8_t { kFileContainingSymbol = 4, kListServices = 7 };

  void SetUp() override {
    DaemonTest::SetUp();
    StartDaemon();
    socket_.emplace(Must(SocketFile::Open(layout().ApiSocket())));
    channel_ = Dial(*socket_);
  }

  auto HealthStub() const { return grpc::health::v1::Health::NewStub(channel_); }

  static HealthCheckRequest About(const std::string& service) {
    HealthCheckRequest request;
    request.set_service(service);
    return request;
  }

  // The answer's bytes, in which names stand as plain text. Debian has no header for its type.
  std::string Reflect(Question question, const std::string& name) const {
    constexpr unsigned kLengthDelimited = 2;
    const std::string tag_and_length = {
        static_cast<char>(static_cast<unsigned>(question) << 3U | kLengthDelimited),
        static_cast<char>(name.size())};
    const grpc::Slice request(tag_and_length + name);
    grpc::ClientContext context;
    grpc::CompletionQueue queue;
    const auto call = grpc::GenericStub(channel_).PrepareUnaryCall(
        &context, "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
        grpc::ByteBuffer(&request, 1), &queue);
    grpc::ByteBuffer reply;
    grpc::Status status;
    call->StartCall();
    call->Finish(&reply, &status, &status);
    void* tag = nullptr;
    bool delivered = false;
    queue.Next(&tag, &delivered);
    grpc::Slice bytes;
    if (!status.ok() || !reply.DumpToSingleSlice(&bytes).ok()) return status.error_message();
    return {bytes.begin(), bytes.end()};
  }

 private:
  std::optional<SocketFile> socket_;
  std::shared_ptr<grpc::Channel> channel_;
};

TEST_F(StandardServices, CheckKnowsTheServerAndItsServiceAndNoOther) {
  for (const auto& [service, code] :
       {std::pair("", grpc::OK), std::pair("csishim.v1.Shim", grpc::OK),
        std::pair("csishim.v2.Shim", grpc::NOT_FOUND)}) {
    grpc::ClientContext context;
    HealthCheckResponse response;
    EXPECT_EQ(HealthStub()->Check(&context, About(service), &response).error_code(), code);
    EXPECT_EQ(response.status() == HealthCheckResponse::SERVING, code == grpc::OK) << service;
  }
}

TEST_F(StandardServices, AWatchGetsTheStatusAndLastsUntilTheDaemonStops) {
  const auto stub = HealthStub();
  grpc::ClientContext known_context;
  grpc::ClientContext unknown_context;
  const auto known = stub->Watch(&known_context, About(""));
  const auto unknown = stub->Watch(&unknown_context, About("csishim.v2.Shim"));
  HealthCheckResponse response;
  ASSERT_TRUE(known->Read(&response));
  EXPECT_EQ(response.status(), HealthCheckResponse::SERVING);
  ASSERT_TRUE(unknown->Read(&response));
  EXPECT_EQ(response.status(), HealthCheckResponse::SERVICE_UNKNOWN);

  EXPECT_THAT(StopDaemon(SIGTERM), ExitsSaying(0, "stopped"));
  for (const auto& watch : {known.get(), unknown.get()}) {
    EXPECT_FALSE(watch->Read(&response));
    EXPECT_EQ(watch->Finish().error_code(), grpc::UNAVAILABLE);
  }
}

TEST_F(StandardServices, ReflectionListsAndDescribesBothServices) {
  EXPECT_THAT(Reflect(Question::kListServices, ""),
              AllOf(HasSubstr("csishim.v1.Shim"), HasSubstr("grpc.health.v1.Health")));
  EXPECT_THAT(Reflect(Question::kFileContainingSymbol, "csishim.v1.Shim"),
              HasSubstr("VolumesInUseResponse"));
  EXPECT_THAT(Reflect(Question::kFileContainingSymbol, "grpc.health.v1.Health"),
              HasSubstr("NOT_SERVING"));
}

}  // namespace
}  // namespace csi_shim::test
