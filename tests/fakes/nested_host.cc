#include "fakes/nested_host.h"

#include <sys/mount.h>

#include "base/text.h"
#include "os/descriptor_io.h"

namespace csi_shim::test {
namespace {

constexpr const char* kEnterNested = R"(
  echo $$ >"$0/cgroup.procs"
  exec unshare --mount --propagation unchanged --pid --ipc --uts --cgroup --fork --kill-child --mount-proc "$@")";

// Runtimes write to /etc, /run, /var and /opt.
constexpr const char* kNestedInit = R"(
  mount --make-rshared /
  for path in /run /var/lib /var/tmp /var/log /opt /dev/shm; do mount -t tmpfs tmpfs $path; done
  mkdir -p /run/etc/upper /run/etc/work
  mount -t overlay -o lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work etc /etc
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  {}
  echo ready
  while :; do sleep 1000 & wait; done)";

}  // namespace

NestedHost::NestedHost(const Sandbox& sandbox, Network network, const std::string& setup,
                       const Words& arguments) {
  const AbsolutePath groups = sandbox / "cgroup";
  MakeDirectory(groups);
  if ((LayersAt(groups) == 0 && mount("cgroup2", groups.c_str(), "cgroup2", 0, nullptr) != 0) ||
      mount(nullptr, sandbox.path().c_str(), nullptr, MS_SHARED, nullptr) != 0) {
    throw std::runtime_error(OsError("mounting", groups.str()).message);
  }
  const std::string ours = Must(ReadFile("/proc/self/cgroup", 1 << 16));
  group_ = Must(AbsolutePath::Parse(
      fmt::format("{}/{}/{}", groups, Trim(std::string_view(ours).substr(ours.rfind("0::") + 3)),
                  sandbox.path().Name())));
  MakeDirectory(group_);
  init_.emplace(Words{"sh", "-ec", kEnterNested, group_.str()} +
                (network == Network::kOwn ? Words{"--net"} : Words()) +
                Words{"bash", "-ec", fmt::format(kNestedInit, setup), "init"} + arguments);
  if (!Eventually([&] { return !init_->out().empty() || !init_->IsRunning(); }) ||
      !init_->IsRunning()) {
    throw std::runtime_error("the nested host did not start: " + init_->err());
  }
}

NestedHost::~NestedHost() {
  init_.reset();
  EXPECT_TRUE(Eventually([&] {
    return RunToEnd({"find", group_.str(), "-depth", "-type", "d", "-delete"}).exit_code == 0;
  }));
}

Words NestedHost::Inside(const Words& words) const {
  const auto of = [&](std::string_view option, std::string_view name) {
    return fmt::format("--{}=/proc/{}/ns/{}", option, init_.value().pid(), name);
  };
  return Words{"sh",
               "-ec",
               R"(echo $$ >"$0/cgroup.procs"; exec "$@")",
               group_.str(),
               "nsenter",
               of("mount", "mnt"),
               of("net", "net"),
               of("pid", "pid_for_children"),
               of("ipc", "ipc"),
               of("uts", "uts"),
               of("cgroup", "cgroup"),
               "env",
               "--ignore-environment",
               "PATH=/usr/sbin:/usr/bin:/sbin:/bin",
               "HOME=/run"} +
         words;
}

}  // namespace csi_shim::test
