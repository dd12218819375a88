// Our types as CSI's messages. For .cc files only.
#pragma once

#include "csi.pb.h"
#include "model/driver.h"

namespace csi_shim {

inline void Fill(google::protobuf::Map<std::string, std::string>* field, const StringMap& values) {
  field->insert(values.begin(), values.end());
}

// `mode` is the request's, as the service that gets it knows it.
inline void Fill(csi::v1::VolumeCapability* capability, const VolumeRequest& request,
                 AccessMode mode) {
  capability->mutable_access_mode()->set_mode(
      static_cast<csi::v1::VolumeCapability::AccessMode::Mode>(mode));
  if (request.block) {
    capability->mutable_block();
    return;
  }
  auto* mount = capability->mutable_mount();
  mount->set_fs_type(request.fs_type);
  for (const std::string& flag : request.mount_flags) mount->add_mount_flags(flag);
  if (request.mount_group) mount->set_volume_mount_group(std::to_string(*request.mount_group));
}

// A message with the three fields that most calls about a volume take.
template <typename Message>
Message MessageFor(const VolumeRequest& request, AccessMode mode) {
  Message message;
  message.set_volume_id(request.volume.handle);
  Fill(message.mutable_volume_capability(), request, mode);
  Fill(message.mutable_secrets(), request.secrets.Reveal());
  return message;
}

}  // namespace csi_shim
