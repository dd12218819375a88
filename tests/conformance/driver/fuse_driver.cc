// A correct driver whose targets are FUSE mounts, each with a bindfs of its own as its server.
#include <sys/mount.h>
#include <sys/statvfs.h>

#include <filesystem>

#include "base/encoding.h"
#include "conformance/driver/exchange.h"
#include "conformance/driver/faults.h"
#include "os/block_devices.h"
#include "os/process.h"

namespace csi_shim::test {
namespace {

// The built-in driver publishes there instead, and so keeps the books.
std::string ShadowOf(const Exchange& call, const std::string& target) {
  std::filesystem::create_directories((call.directory / "shadows").str());
  return (call.directory / "shadows" / Sha256Hex(target)).str();
}

bool IsDeadFuse(const std::string& path) {
  struct statvfs space = {};
  return statvfs(path.c_str(), &space) != 0 && (errno == ENOTCONN || errno == ECONNABORTED);
}

Status PublishThroughFuse(Exchange& call, const std::string& target) {
  const auto& request = call.In<v1::NodePublishVolumeRequest>();
  if (IsDeadFuse(target)) umount(target.c_str());
  const bool is_mounted = call.IsMounted();
  if (!is_mounted && std::filesystem::exists(target) && !std::filesystem::is_empty(target))
    return {grpc::FAILED_PRECONDITION, "the target has files"};
  const std::string shadow = ShadowOf(call, target);
  call.Set("target_path", shadow);
  if (Status status = call.forward(); !status.ok() || is_mounted) return status;

  struct statvfs asked = {};
  statvfs(shadow.c_str(), &asked);
  std::string options = "attr_timeout=0,entry_timeout=0,fsname=volume";
  for (const auto& [flag, word] : {std::pair{ST_RDONLY, ",ro"}, {ST_NOEXEC, ",noexec"}}) {
    if ((asked.f_flag & flag) != 0) options += word;
  }
  std::filesystem::create_directory(target);
  const auto ran =
      RunProgram({.arguments = {"bindfs", "-o", options, request.staging_target_path(), target},
                  .dies_with_us = true},
                 {});
  return ran && ran->exit_code == 0 ? Status::OK : Broken();
}

}  // namespace

Status ServesThroughFuse(Exchange& call) {
  static std::mutex one_at_a_time;
  const std::lock_guard turn(one_at_a_time);
  if (call.Is(kUnstage)) {
    // A server lets go of the staging path a moment after its target has gone.
    Status status = call.forward();
    for (int wait = 0; wait < 1000 && status.error_code() == grpc::INTERNAL; ++wait, usleep(1000))
      status = call.forward();
    return status;
  }
  const auto target = AbsolutePath::Parse(call.path());
  // A raw device is served as it is.
  const bool is_raw = (call.capability() != nullptr && call.capability()->has_block()) ||
                      (target && KnownBlockDeviceAt(*target));
  if (!target || call.id().empty() || is_raw || call.path() == call.Get("staging_target_path"))
    return call.forward();
  if (call.Is(kPublish)) return PublishThroughFuse(call, target->str());
  if (call.Is(kUnpublish)) {
    if (call.IsMounted() && umount(target->c_str()) != 0) return Broken();
    if (rmdir(target->c_str()) != 0 && errno == ENOTDIR) return call.forward();
    call.Set("target_path", ShadowOf(call, target->str()));
  } else if ((call.Is(kStats) || call.Is(kExpand)) && call.IsMounted()) {
    call.Set("volume_path", ShadowOf(call, target->str()));
  }
  return call.forward();
}

}  // namespace csi_shim::test
