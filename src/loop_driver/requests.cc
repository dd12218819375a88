#include "loop_driver/requests.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/text.h"
#include "loop_driver/freeze.h"
#include "loop_driver/status.h"
#include "os/mount_operations.h"

namespace csi_shim::loop {
namespace {

// gRPC's blocking API tells of a cancellation only when it is asked.
std::jthread WatchForCancellation(grpc::ServerContext& context, std::stop_source& cancelled) {
  return std::jthread([&](std::stop_token done) {
    constexpr Duration kPeriod{50};
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any timer;
    while (!timer.wait_for(lock, done, kPeriod, [&] { return done.stop_requested(); })) {
      if (context.IsCancelled()) cancelled.request_stop();
    }
  });
}

}  // namespace

Result<void> Require(bool is_set, std::string_view field) {
  if (!is_set) return Usage("{} is required", field);
  return {};
}

Result<AbsolutePath> RequirePath(const std::string& text, std::string_view field) {
  CSI_TRY(Require(!text.empty(), field));
  auto path = AbsolutePath::Parse(text);
  if (!path) return path.error().While(field).As(ErrorCode::kUsage);
  return path;
}

Result<Access> RequireAccess(const v1::VolumeCapability& capability) {
  using Mode = v1::VolumeCapability::AccessMode;
  CSI_TRY(Require(capability.has_block() || capability.has_mount(),
                  "a volume capability with block or mount"));
  const Mode::Mode mode = capability.access_mode().mode();
  CSI_TRY(Require(mode != Mode::UNKNOWN && Mode::Mode_IsValid(mode), "a known access mode"));

  const auto& mount = capability.mount();
  Access access{
      .block = capability.has_block(),
      .fs_type = mount.fs_type(),
      .mount_flags = {mount.mount_flags().begin(), mount.mount_flags().end()},
      .mode = mode,
      .reader_only = mode == Mode::SINGLE_NODE_READER_ONLY || mode == Mode::MULTI_NODE_READER_ONLY,
      .exclusive = mode == Mode::SINGLE_NODE_WRITER || mode == Mode::SINGLE_NODE_READER_ONLY ||
                   mode == Mode::SINGLE_NODE_SINGLE_WRITER};
  const MountFlagSummary flags = CSI_TRY(SummarizeMountFlags(access.mount_flags));
  access.mounts_read_only = flags.read_only;
  access.has_filesystem_options = flags.has_filesystem_options;
  if (!mount.volume_mount_group().empty()) {
    access.group = ParseInteger<gid_t>(mount.volume_mount_group());
    if (!access.group || *access.group == static_cast<gid_t>(-1)) {
      return Usage("the mount group {} is not a group id", Quoted(mount.volume_mount_group()));
    }
  }
  return access;
}

Result<std::string> ListPage(const VolumeStore& store, const std::string& token, int max_entries,
                             const std::function<bool(const Volume&)>& is_wanted,
                             const std::function<Result<void>(const Volume&)>& list) {
  // A page starts after the name in its token, so volumes that come and go move no other.
  constexpr std::string_view kPrefix = "after:";
  if (max_entries < 0) return Usage("max_entries cannot be negative");
  if (!token.empty() && !token.starts_with(kPrefix))
    return Retry("{} is not one of our tokens", Quoted(token)).WithHint("start with none");
  std::string last = token.empty() ? "" : token.substr(kPrefix.size());
  const auto names = CSI_TRY(store.Names());
  int listed = 0;
  for (auto name = std::ranges::upper_bound(names, last); name != names.end(); ++name) {
    const auto volume = CSI_TRY(store.Find(*name));
    if (!volume || !is_wanted(*volume)) continue;
    if (max_entries > 0 && listed++ == max_entries) return fmt::format("{}{}", kPrefix, last);
    CSI_TRY(list(*volume));
    last = *name;
  }
  return "";
}

grpc::Status Respond(const std::function<Result<void>()>& handle) {
  const Result<void> result = handle();
  if (result) return grpc::Status::OK;
  return {StatusCodeOf(result.error()), Describe(result.error())};
}

Result<void> WithLock(const VolumeStore& store, const std::string& name,
                      grpc::ServerContext& context,
                      const std::function<Result<void>(const Call&)>& work) {
  std::stop_source cancelled;
  const std::jthread watcher = WatchForCancellation(context, cancelled);
  const Call call{.timeout = Duration::max(), .stop = cancelled.get_token()};
  const auto lock = CSI_TRY(store.Lock(name, call));
  if (context.IsCancelled() || context.deadline() <= std::chrono::system_clock::now()) {
    return Answer(grpc::DEADLINE_EXCEEDED, "the caller gave up before the work began");
  }
  return work(call);
}

Result<void> WithVolume(const VolumeStore& store, const MountTable& mounts, const std::string& name,
                        grpc::ServerContext& context,
                        const std::function<Result<void>(const Presence&, const Call&)>& work) {
  CSI_TRY(store.Get(name));
  return WithLock(store, name, context, [&](const Call& call) -> Result<void> {
    const Volume volume = CSI_TRY(store.Get(name));
    const Presence presence = CSI_TRY(Presence::Of(volume, mounts));
    CSI_TRY(ThawIfLeftFrozen(presence));
    return work(presence, call);
  });
}

}  // namespace csi_shim::loop
