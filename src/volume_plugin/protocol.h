// Docker's volume plugin protocol, which Podman speaks too.
#pragma once

#include "volume_plugin/http_server.h"
#include "volume_plugin/volumes.h"

namespace csi_shim::plugin {

// `volumes` outlive the handler.
HttpHandler HandlerFor(Volumes& volumes);

}  // namespace csi_shim::plugin
