#include "compatibility/fixed_node.h"

#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <csignal>

#include "compatibility/tree_image.h"
#include "os/unix_socket.h"

namespace csi_shim::test {
namespace {

constexpr std::string_view kHostName = "fixed-node";
constexpr const char* kBootId = "/proc/sys/kernel/random/boot_id";

}  // namespace

FixedNode::FixedNode(int boot) {
  if (unshare(CLONE_NEWUTS) != 0 || sethostname(kHostName.data(), kHostName.size()) != 0) {
    throw std::runtime_error("cannot have a host name of our own");
  }
  WriteText(sandbox_ / "boot-id", fmt::format("00000000-0000-4000-8000-{:012}\n", boot));
  BindMount(sandbox_ / "boot-id", Must(AbsolutePath::Parse(kBootId)));
  MountTmpfs(top_, "mode=0755");
}

FixedNode::~FixedNode() {
  daemon_.reset();
  driver_.reset();
  if (const std::string device = LoopDeviceUnder(top_); !device.empty()) {
    RunToEnd({"losetup", "--detach", device});
  }
  umount2(top_.c_str(), MNT_DETACH);
  umount2(kBootId, MNT_DETACH);
}

ScriptedDriver& FixedNode::driver() {
  if (!driver_) driver_ = std::make_unique<ScriptedDriver>(top_ / "csi.sock", top_ / "storage");
  return *driver_;
}

ProgramResult FixedNode::Shim(const Words& words) const {
  return RunToEnd(ShimWords(layout_.root(), Words{"--flex-dir", FlexDirectory().str()} + words));
}

void FixedNode::StartDaemon() {
  daemon_.emplace(ShimWords(layout_.root(), {"serve"}));
  const bool settled =
      Eventually([&] { return !daemon_->IsRunning() || AcceptsConnections(layout_.ApiSocket()); });
  if (!settled || !daemon_->IsRunning()) throw std::runtime_error("no daemon: " + daemon_->err());
}

void FixedNode::StopDaemon() { EXPECT_THAT(daemon_->Stop(SIGTERM), Exits(0)); }

ProgramResult FixedNode::Apply(const std::string& owner, std::string_view mounts,
                               const Words& options) const {
  const AbsolutePath file = sandbox_ / "mounts.yaml";
  WriteText(file, fmt::format("mounts: {}\n", mounts));
  return Shim(Words{"apply", file.str(), "--owner", owner} + options);
}

}  // namespace csi_shim::test
