#include "cli/documents.h"

#include "cli/json.h"
#include "cli/report_json.h"

namespace csi_shim::cli {
namespace {

Json AboutVolume(const VolumeId& volume) {
  return {{"driver", volume.driver}, {"volume", volume.handle}};
}

Json AmountsJson(const std::optional<Amounts>& amounts) {
  if (!amounts) return nullptr;
  return {{"total", amounts->total}, {"used", amounts->used}, {"available", amounts->available}};
}

}  // namespace

std::string ErrorDocument(const Error& error) {
  return Dump({{"error", {{"code", NameOf(error.code)}, {"message", Describe(error)}}}});
}

std::string OutcomeDocument(const Outcome& outcome, const std::optional<AbsolutePath>& target,
                            bool dry_run) {
  Json document = outcome.volume ? AboutVolume(*outcome.volume)
                                 : Json{{"driver", nullptr}, {"volume", nullptr}};
  document["stagingPath"] = outcome.staging_path ? Json(outcome.staging_path->str()) : Json();
  if (target) document["target"] = target->str();
  document["steps"] = Json::array();
  for (const Step step : outcome.steps) document["steps"].push_back(NameOf(step));
  document["notes"] = outcome.notes;
  document["dryRun"] = dry_run;
  return Dump(document);
}

std::string ApplyDocument(const std::string& owner, std::size_t mounts, std::size_t pending) {
  return Dump({{"owner", owner}, {"mounts", mounts}, {"pending", pending}});
}

std::string PreviewDocument(const std::vector<PlannedChange>& changes) {
  Json list = Json::array();
  for (const PlannedChange& change : changes) {
    list.push_back(AboutVolume(change.volume));
    list.back().update({{"target", change.target}, {"action", change.action}});
  }
  return Dump({{"changes", list}, {"dryRun", true}});
}

std::string EventDocument(const FeedEvent& event) {
  Json document = {{"revision", event.revision},
                   {"type", NameOf(event.type)},
                   {"driver", nullptr},
                   {"volume", nullptr}};
  if (event.volume) document.update(ReportJson(*event.volume));
  if (event.type == FeedEvent::Type::kRemoved) document["state"] = nullptr;
  return Dump(document);
}

std::string InUseDocument(const InUseReport& report) {
  return Dump({{"volumesInUse", report.volumes}, {"unidentified", report.unidentified}});
}

std::string DriversDocument(const std::vector<DriverReport>& drivers) {
  Json list = Json::array();
  for (const DriverReport& driver : drivers) {
    list.push_back({{"name", OrNull(driver.name)},
                    {"kind", driver.kind},
                    {"endpoint", driver.endpoint},
                    {"nodeId", OrNull(driver.node_id)},
                    {"ready", driver.ready},
                    {"capabilities", driver.capabilities},
                    {"problem", OrNull(driver.problem)}});
  }
  return Dump({{"drivers", list}});
}

std::string CreationDocument(const std::string& driver, const NewVolume& volume) {
  Json document = AboutVolume({driver, volume.handle});
  document["bytes"] = volume.bytes > 0 ? Json(volume.bytes) : Json();
  return Dump(document);
}

std::string ExpansionDocument(const VolumeId& volume, const ExpandOutcome& expansion) {
  Json document = AboutVolume(volume);
  document["bytes"] = expansion.bytes;
  document["growsAtNextStage"] = expansion.waits_for_stage;
  return Dump(document);
}

std::string StatsDocument(const VolumeId& volume, const VolumeStats& stats,
                          std::optional<std::int64_t> pending_bytes) {
  Json document = AboutVolume(volume);
  document["bytes"] = AmountsJson(stats.bytes);
  document["inodes"] = AmountsJson(stats.inodes);
  document["condition"] = stats.condition ? Json{{"abnormal", stats.condition->abnormal},
                                                 {"message", stats.condition->message}}
                                          : Json();
  document["pendingBytes"] = OrNull(pending_bytes);
  return Dump(document);
}

}  // namespace csi_shim::cli
