#include "volume_plugin/engine_host.h"

#include <sys/mount.h>

#include "base/text.h"
#include "os/descriptor_io.h"
#include "support/checkout.h"

namespace csi_shim::test {
namespace {

constexpr const char* kEnter = R"(
  echo $$ >"$0/cgroup.procs"
  exec unshare --mount --propagation unchanged --net --pid --ipc --uts --cgroup --fork --kill-child --mount-proc "$@")";

// The engines write to /etc, /run, /var and /opt, and Podman reads the package's own file.
constexpr const char* kInit = R"(
  mount --make-rshared /
  for path in /run /var/lib /var/tmp /var/log /opt /dev/shm; do mount -t tmpfs tmpfs $path; done
  mkdir -p /run/etc/upper /run/etc/work /run/docker/plugins /run/image/bin /run/image/seeded
  mount -t overlay -o lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work etc /etc
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  mount --bind "$1" /run/docker/plugins
  install -D -t /etc/containers/containers.conf.d "$2"
  printf '%s\n' '[containers]' 'cgroups = "disabled"' 'netns = "none"' 'default_ulimits = []' \
    '[engine]' 'cgroup_manager = "cgroupfs"' 'events_logger = "none"' 'volume_plugin_timeout = 120' >/etc/containers/containers.conf
  printf '%s\n' '[storage]' 'driver = "vfs"' 'runroot = "/run/containers"' 'graphroot = "/var/lib/containers"' >/etc/containers/storage.conf
  cp /bin/busybox /run/image/bin
  for name in cat ls sh sleep; do ln -s busybox /run/image/bin/$name; done
  echo hello >/run/image/seeded/hello
  tar -C /run/image -cf /run/image.tar .
  echo ready
  while :; do sleep 1000 & wait; done)";

}  // namespace

EngineHost::EngineHost(const Sandbox& sandbox, const AbsolutePath& plugins) {
  const AbsolutePath groups = sandbox / "cgroup";
  MakeDirectory(groups);
  MakeDirectory(plugins);
  if (mount("cgroup2", groups.c_str(), "cgroup2", 0, nullptr) != 0 ||
      mount(nullptr, sandbox.path().c_str(), nullptr, MS_SHARED, nullptr) != 0) {
    throw std::runtime_error(OsError("mounting", groups.str()).message);
  }
  const std::string ours = Must(ReadFile("/proc/self/cgroup", 1 << 16));
  group_ = Must(AbsolutePath::Parse(
      fmt::format("{}/{}/{}", groups, Trim(std::string_view(ours).substr(ours.rfind("0::") + 3)),
                  sandbox.path().Name())));
  MakeDirectory(group_);
  init_.emplace(Words{"sh", "-ec", kEnter, group_.str(), "bash", "-ec", kInit, "init",
                      plugins.str(), InCheckout("packaging/podman/csi-shim.conf").str()});
  if (!Eventually([&] { return !init_->out().empty() || !init_->IsRunning(); }) ||
      !init_->IsRunning()) {
    throw std::runtime_error("the engines' host did not start: " + init_->err());
  }
}

EngineHost::~EngineHost() {
  init_.reset();
  EXPECT_TRUE(Eventually([&] {
    return RunToEnd({"find", group_.str(), "-depth", "-type", "d", "-delete"}).exit_code == 0;
  }));
}

Words EngineHost::Inside(const Words& words) const {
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
