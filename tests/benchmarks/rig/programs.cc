#include "benchmarks/rig/programs.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <thread>

#include "loop_driver/remove_tree.h"
#include "os/resolve_path.h"
#include "os/unix_socket.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

constexpr Duration kPatience = std::chrono::minutes(10);

std::string WordFor(BenchDriver::Mode mode) {
  return std::array{"idle", "mount", "hang"}.at(static_cast<std::size_t>(mode));
}

void RequireDone(Result<std::vector<PendingChange>> answer) {
  const auto pending = Must(std::move(answer));
  if (pending.empty()) return;
  throw std::runtime_error(fmt::format("{} is stuck: {}", pending[0].target, pending[0].reason));
}

}  // namespace

DiskDirectory::DiskDirectory() {
  const char* chosen = std::getenv("BENCH_DIR");
  std::string name = fmt::format("{}/csi-shim-XXXXXX", chosen == nullptr ? "/var/tmp" : chosen);
  if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot create " + name);
  path_ = Must(ResolvePath(name));
  BindMount(path_, path_);  // So that one unmount takes every mount inside with it.
}

// NOLINTNEXTLINE(bugprone-exception-escape): a benchmark that cannot clean up should stop loudly.
DiskDirectory::~DiskDirectory() {
  Unmount(path_);
  RunToEnd({"chattr", "-fR", "-i", path_.str()});  // Targets that a killed daemon left sealed.
  Must(loop::RemoveTree(path_));
  sync();  // So that the next benchmark does not pay for it.
}

void AwaitFreeInodes() {
  sync();
  std::this_thread::sleep_for(std::chrono::seconds(6));
}

BenchDriver::BenchDriver(const DiskDirectory& directory, Mode mode)
    : mode_(mode),
      name_(WordFor(mode) + ".example"),
      socket_(directory / (name_ + ".sock")),
      process_({BuiltProgram("bench-driver"), socket_.str(), name_, WordFor(mode)}) {
  if (!Eventually([&] { return AcceptsConnections(socket_); })) {
    throw std::runtime_error("bench-driver did not start");
  }
}

std::vector<DesiredMount> BenchDriver::Mounts(int count, int first) const {
  std::vector<DesiredMount> mounts;
  for (int number = first; number < first + count; ++number) {
    const std::string handle = fmt::format("vol-{}", number);
    mounts.push_back(
        {{{name_, handle}, socket_.Parent() / name_ / handle}, {endpoint()}, "default"});
    mounts.back().request.target_options.verify = mode_ == Mode::kMount;
  }
  return mounts;
}

BenchDaemon::BenchDaemon(const AbsolutePath& root, const Words& options) {
  const std::string name = fmt::format("csi-shim-bench-{}", getpid());
  sockaddr_un address = {.sun_family = AF_UNIX};
  name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size());
  const UniqueFd manager(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const timeval patience = {.tv_sec = 60};
  setsockopt(manager.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  if (bind(manager.get(), reinterpret_cast<sockaddr*>(&address), length) != 0) {
    throw std::runtime_error(OsError("binding", name).message);
  }
  process_.emplace(ShimWords(root, Words{"serve"} + options), Words{"NOTIFY_SOCKET=@" + name});
  std::array<char, 64> news{};
  if (recv(manager.get(), news.data(), news.size(), 0) <= 0) {
    throw std::runtime_error("no daemon: " + process_->err());
  }
  api_ = Must(ApiClient::Connect(Layout(root)));
}

void BenchDaemon::Apply(const std::vector<DesiredMount>& mounts) const {
  RequireDone(api().Apply("default", mounts, /*prune=*/true, kPatience, {}));
}

void BenchDaemon::MountAndUnmount(const DesiredMount& mount) const {
  RequireDone(api().Mount(mount, kPatience, {}));
  RequireDone(api().Unmount(mount.owner, mount.request.target, kPatience, {}));
}

}  // namespace csi_shim::test
