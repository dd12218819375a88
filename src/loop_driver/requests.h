// What the Controller and Node services share: reading requests, and answering them.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/time.h"
#include "csi.grpc.pb.h"
#include "loop_driver/access.h"
#include "loop_driver/presence.h"
#include "loop_driver/volume_store.h"

namespace csi_shim::loop {

namespace v1 = csi::v1;

// These give kUsage, naming the field.
Result<void> Require(bool is_set, std::string_view field);
Result<AbsolutePath> RequirePath(const std::string& text, std::string_view field);
Result<Access> RequireAccess(const v1::VolumeCapability& capability);

// Calls `list` for one page of what `is_wanted` accepts. Gives the token of the next, if any.
Result<std::string> ListPage(const VolumeStore& store, const std::string& token, int max_entries,
                             const std::function<bool(const Volume&)>& is_wanted,
                             const std::function<Result<void>(const Volume&)>& list);

grpc::Status Respond(const std::function<Result<void>()>& handle);

// Runs `work` under the lock of `name`, unless the caller has given up by then: its reverse call
// may have come and gone. The Call ends when the caller hangs up.
Result<void> WithLock(const VolumeStore& store, const std::string& name,
                      grpc::ServerContext& context,
                      const std::function<Result<void>(const Call&)>& work);

// The same for a volume that must exist.
Result<void> WithVolume(const VolumeStore& store, const MountTable& mounts, const std::string& name,
                        grpc::ServerContext& context,
                        const std::function<Result<void>(const Presence&, const Call&)>& work);

}  // namespace csi_shim::loop
