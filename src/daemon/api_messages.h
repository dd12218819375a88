// Our types as the API's messages, and back. For this folder's .cc files only.
#pragma once

#include <grpcpp/client_context.h>
#include <grpcpp/server_context.h>

#include "csishim.pb.h"
#include "library/driver_survey.h"
#include "reconcile/change_feed.h"

namespace csi_shim {

namespace api = csishim::v1;

void ToMessage(const DesiredMount& mount, api::MountSpec& spec);
// Checked and normalized, with the target cleaned but not resolved.
Result<DesiredMount> FromMessage(const api::MountSpec& spec);
// The same for all but the target.
Result<DesiredMount> OptionsFrom(const api::MountSpec& spec);

void ToMessage(const VolumeStats& stats, api::StatsResponse& response);

void ToMessage(const VolumeReport& report, api::Volume& volume);
VolumeReport FromMessage(const api::Volume& volume);

void ToMessage(const FeedEvent& event, api::WatchEvent& message);
FeedEvent FromMessage(const api::WatchEvent& message);

void ToMessage(const DriverReport& report, api::ListDriversResponse::Driver& driver);
DriverReport FromMessage(const api::ListDriversResponse::Driver& driver);

// An error's remedy travels in the call's trailing metadata.
grpc::Status ToStatus(grpc::ServerContext& context, const Result<void>& result);
Result<void> FromStatus(const grpc::ClientContext& context, const grpc::Status& status);

}  // namespace csi_shim
