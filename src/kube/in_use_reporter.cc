#include "kube/in_use_reporter.h"

#include <nlohmann/json.hpp>

#include "kube/wire.h"

namespace csi_shim::kube {
namespace {

constexpr const char* kFenceAnnotation = "csi-shim/fence";

Names ListedNames(const Json& node) {
  const std::vector<std::string> names = TextsAt(node, "status.volumesInUse");
  return {names.begin(), names.end()};
}

}  // namespace

Names AttachedNames(const Json& node) {
  Names names;
  for (const Json& entry : ListAt(node, "status.volumesAttached"))
    names.insert(TextAt(entry, "name"));
  return names;
}

InUseReporter::InUseReporter(const OwnNode& node, InUseOptions options)
    : node_(node),
      options_(std::move(options)),
      routine_("reporting the volumes in use", options_.review_period,
               [this](const Call& call) { return Report(call); }) {}

Result<bool> InUseReporter::Claim(const std::string& name, const Call& call) {
  MutexLock lock(mutex_);
  const std::uint64_t ticket = ++tickets_;
  claims_[name] = ticket;
  released_.erase(name);
  routine_.Trigger();
  if (!served_changed_.wait_until(lock, call.stop, DeadlineOf(call),
                                  [&]() CSI_REQUIRES(mutex_) { return served_ >= ticket; })) {
    return problem_.value_or(Retry("the API server has not answered"))
        .As(ErrorCode::kRetry)
        .While("reporting it in use");
  }
  return listed_.contains(name) && attached_.contains(name);
}

void InUseReporter::Release(const std::string& name) {
  const MutexLock lock(mutex_);
  claims_.erase(name);
  released_.insert(name);
  needs_review_ = true;
  routine_.Trigger();
}

void InUseReporter::OnNodeChanged(const Json& node) {
  const MutexLock lock(mutex_);
  if (ListedNames(node) == listed_) return;
  needs_review_ = true;
  routine_.Trigger();
}

Result<void> InUseReporter::Report(const Call& call) {
  Round round;
  {
    const MutexLock lock(mutex_);
    round = {.ticket = tickets_, .released = released_};
    for (const auto& [name, ticket] : claims_) round.claimed.insert(name);
    round.reviews = std::exchange(needs_review_, false) || claims_.empty();
  }
  // The disk is read after the claims, so a claim that this round misses has a later ticket.
  Result<void> result = RepeatOnConflict([&]() -> Result<void> {
    std::optional<std::vector<VolumeStatus>> volumes;
    if (round.reviews) volumes = CSI_TRY(options_.read_disk());
    Finish(round, CSI_TRY(Write(round, volumes, call)));
    if (volumes) ForgetReleased(round.released, *volumes);
    return {};
  });
  if (result) return result;
  const MutexLock lock(mutex_);
  problem_ = result.error();
  needs_review_ |= round.reviews;
  return result;
}

Result<Json> InUseReporter::Write(const Round& round,
                                  const std::optional<std::vector<VolumeStatus>>& volumes,
                                  const Call& call) {
  Json node = CSI_TRY(node_.Read(call));
  const Names listed = ListedNames(node);
  Names names = volumes ? NamesInUse(listed, *volumes, round.released, node_.name()) : listed;
  names.insert(round.claimed.begin(), round.claimed.end());
  // Every write is tied to the version that it read, so any newer version voids a stray one.
  const bool needs_fence = write_may_be_in_flight_ && !round.claimed.empty();
  if (names == listed && !needs_fence) return node;
  Json patch;
  patch["status"]["volumesInUse"] = names;
  if (names == listed) patch["metadata"]["annotations"][kFenceAnnotation] = Timestamp();
  auto written = node_.PatchStatus(node, patch, call);
  if (!FailedWith(written, kConflict)) write_may_be_in_flight_ = !written;
  return written;
}

void InUseReporter::ForgetReleased(Names released, const std::vector<VolumeStatus>& volumes) {
  for (const VolumeStatus& status : volumes) {
    if (status.volume && status.state.attachment.Exists())
      released.erase(UniqueName(*status.volume));
  }
  const MutexLock lock(mutex_);
  if (needs_review_) return;  // One of them may have been claimed and released again.
  for (const std::string& name : released) released_.erase(name);
}

void InUseReporter::Finish(const Round& round, const Json& node) {
  MutexLock lock(mutex_);
  listed_ = ListedNames(node);
  attached_ = AttachedNames(node);
  served_ = round.ticket;
  std::erase_if(claims_, [&](const auto& claim) { return claim.second <= round.ticket; });
  const bool has_recovered = std::exchange(problem_, std::nullopt).has_value();
  served_changed_.notify_all();
  lock.unlock();
  if (!has_recovered) return;
  for (const std::string& name : round.claimed) options_.on_recovered(name);
}

}  // namespace csi_shim::kube
