// The built-in driver on a real socket, and short ways to call it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "csi.grpc.pb.h"
#include "csi/channel.h"
#include "csi/socket_server.h"
#include "loop_driver/loop_driver.h"
#include "support/expect.h"
#include "support/sandbox.h"

namespace csi_shim::test {

namespace v1 = csi::v1;
using Mode = v1::VolumeCapability::AccessMode;

inline constexpr std::int64_t kMebibyte = 1 << 20;

// NOLINTNEXTLINE(performance-unnecessary-value-param)
MATCHER_P2(Answers, code, text, "") {
  return !arg && arg.error().grpc_status == code &&
         arg.error().message.find(text) != std::string::npos;
}

v1::VolumeCapability Filesystem(const std::string& type = "",
                                const std::vector<std::string>& flags = {});
v1::VolumeCapability RawBlock();
v1::VolumeCapability WithMode(Mode::Mode mode, v1::VolumeCapability capability = Filesystem());

// One host of the state directory <sandbox>/state.
class ServedDriver {
 public:
  ServedDriver(const Sandbox& sandbox, std::string backing, std::string_view socket = "csi.sock");

  AbsolutePath Staging(const std::string& name) const { return root_ / "staging" / name; }
  AbsolutePath Files(const std::string& name) const { return root_ / "state/volumes" / name; }

  // What later calls are sent with.
  void Use(v1::VolumeCapability capability) { capability_ = std::move(capability); }

  Result<std::int64_t> Create(const std::string& name, std::int64_t bytes = 16 * kMebibyte);
  Result<void> Delete(const std::string& name);
  Result<std::string> Attach(const std::string& name);  // Gives the device.
  Result<void> Detach(const std::string& name);
  Result<void> Stage(const std::string& name);
  Result<void> Unstage(const std::string& name);
  Result<void> Publish(const std::string& name, const AbsolutePath& target, bool read_only = false);
  Result<void> Unpublish(const std::string& name, const AbsolutePath& target);
  Result<v1::NodeGetVolumeStatsResponse> Stats(const std::string& name, const AbsolutePath& path);
  Result<void> ExpandStorage(const std::string& name, std::int64_t bytes);
  Result<void> ExpandOnNode(const std::string& name, const AbsolutePath& path);
  Result<v1::ListVolumesResponse> List(int most = 0, const std::string& token = "");
  std::string NodeId();

  // Creates, attaches and stages.
  void BringUp(const std::string& name, std::int64_t bytes = 16 * kMebibyte);

  template <typename Stub, typename Request, typename Reply>
  Result<Reply> Send(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
                     const Request& request) {
    Stub stub(channel_);
    Reply reply;
    const grpc::Status status = Invoke({}, [&](grpc::ClientContext& context) {
      return (stub.*method)(&context, request, &reply);
    });
    if (!status.ok()) return ToError(request.GetTypeName(), status, {});
    return reply;
  }

 private:
  AbsolutePath root_;
  std::string backing_;
  v1::VolumeCapability capability_ = Filesystem();
  LoopDriver driver_;
  std::unique_ptr<SocketServer> server_;
  SocketFile socket_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace csi_shim::test
