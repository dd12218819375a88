// What --json prints. docs/commands.md describes the keys.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "library/driver_survey.h"
#include "mounter/inventory.h"
#include "mounter/mounter.h"
#include "reconcile/change_feed.h"
#include "reconcile/desired_state.h"

namespace csi_shim::cli {

std::string ErrorDocument(const Error& error);
std::string OutcomeDocument(const Outcome& outcome, const std::optional<AbsolutePath>& target,
                            bool dry_run);
std::string ApplyDocument(const std::string& owner, std::size_t mounts, std::size_t pending);
std::string PreviewDocument(const std::vector<PlannedChange>& changes);
std::string EventDocument(const FeedEvent& event);
std::string InUseDocument(const InUseReport& report);
std::string DriversDocument(const std::vector<DriverReport>& drivers);
std::string CreationDocument(const std::string& driver, const NewVolume& volume);
std::string ExpansionDocument(const VolumeId& volume, const ExpandOutcome& expansion);
std::string StatsDocument(const VolumeId& volume, const VolumeStats& stats,
                          std::optional<std::int64_t> pending_bytes);

}  // namespace csi_shim::cli
