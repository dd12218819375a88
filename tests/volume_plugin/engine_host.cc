#include "volume_plugin/engine_host.h"

#include "support/checkout.h"

namespace csi_shim::test {
namespace {

// Podman reads the package's own file.
constexpr const char* kEngineSetup = R"(
  mkdir -p "$1" /run/docker/plugins /run/image/bin /run/image/seeded
  mount --bind "$1" /run/docker/plugins
  install -D -t /etc/containers/containers.conf.d "$2"
  printf '%s\n' '[containers]' 'cgroups = "disabled"' 'netns = "none"' 'default_ulimits = []' \
    '[engine]' 'cgroup_manager = "cgroupfs"' 'events_logger = "none"' 'volume_plugin_timeout = 120' >/etc/containers/containers.conf
  printf '%s\n' '[storage]' 'driver = "vfs"' 'runroot = "/run/containers"' 'graphroot = "/var/lib/containers"' >/etc/containers/storage.conf
  cp /bin/busybox /run/image/bin
  for name in cat ls sh sleep tar; do ln -s busybox /run/image/bin/$name; done
  echo hello >/run/image/seeded/hello
  tar -C /run/image -cf /run/image.tar .)";

}  // namespace

EngineHost::EngineHost(const Sandbox& sandbox, const AbsolutePath& plugins)
    : NestedHost(sandbox, Network::kOwn, kEngineSetup,
                 {plugins.str(), InCheckout("packaging/podman/csi-shim.conf").str()}) {}

}  // namespace csi_shim::test
