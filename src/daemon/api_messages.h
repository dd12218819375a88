// Our types as the API's messages, and back. For this folder's .cc files only.
#pragma once

#include <grpcpp/support/status.h>

#include "csishim.pb.h"
#include "node/driver_survey.h"
#include "reconcile/change_feed.h"

namespace csi_shim {

namespace api = csishim::v1;

void ToMessage(const WantedMount& mount, api::MountSpec& spec);
// Checked and normalized, with the target cleaned but not resolved.
Result<WantedMount> FromMessage(const api::MountSpec& spec);

void ToMessage(const VolumeReport& report, api::Volume& volume);
VolumeReport FromMessage(const api::Volume& volume);

void ToMessage(const FeedEvent& event, api::WatchEvent& message);
FeedEvent FromMessage(const api::WatchEvent& message);

void ToMessage(const DriverReport& report, api::ListDriversResponse::Driver& driver);
DriverReport FromMessage(const api::ListDriversResponse::Driver& driver);

grpc::Status ToStatus(const Result<void>& result);
Result<void> FromStatus(const grpc::Status& status);

}  // namespace csi_shim
