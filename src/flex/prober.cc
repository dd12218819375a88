#include "flex/prober.h"

#include <set>

#include "base/log.h"
#include "base/text.h"

namespace csi_shim::flex {

// The first delay is long enough that no jitter brings a retry within the interval.
Prober::Prober(ProberOptions options)
    : options_(std::move(options)),
      reloads_(std::bind_front(&Prober::Reload, this),
               {.scheduling = {.backoff = {.first = options_.init_interval * 3 / 2}}}),
      abandonments_(
          [this](const std::string& home, std::stop_token) { return AbandonIfReplaced(home); }),
      watcher_(options_.directory, options_.resync_period,
               std::bind_front(&Prober::MarkChanged, this)) {}

Loaded Prober::Find(const std::string& name, const std::optional<AbsolutePath>& /*recorded*/,
                    const Call& call) {
  const Installation installation = Installation::Of(options_.directory, name);
  CSI_TRY(installation.CheckMayRun());
  const std::string home(installation.home().Name());
  const auto has_answered = [&]() CSI_REQUIRES(mutex_) {
    return slots_.contains(home) && slots_.at(home).loaded;
  };
  // Its first answer is reported as a change, so a caller that gives up here is woken.
  const TimePoint patience = DeadlineOf(AtMost(call, std::chrono::seconds(5)));
  MutexLock lock(mutex_);
  if (changed_.wait_until(lock, call.stop, patience, has_answered)) return *slots_.at(home).loaded;
  return Retry("{} has not answered init yet", name);
}

Result<std::vector<CatalogEntry>> Prober::List(const Call& /*call*/) {
  const MutexLock lock(mutex_);
  std::vector<CatalogEntry> entries;
  for (const auto& [home, slot] : slots_) {
    if (!slot.is_present) continue;
    entries.push_back({Installation(options_.directory / home),
                       slot.loaded.value_or(Retry("it has not answered init yet"))});
  }
  return entries;
}

Result<void> Prober::MarkChanged(const DirectoryChanges& changes) {
  std::set<std::string> reported;
  for (const AbsolutePath& path : changes.paths) {
    reported.emplace(Split(path.RelativeTo(options_.directory), '/').front());
  }
  const bool rescan = reported.erase("") > 0 || changes.rescan;
  std::set<std::string> suspects = reported;
  Result<std::vector<Installation>> listed = std::vector<Installation>();
  if (rescan) listed = ListInstallations(options_.directory);
  if (rescan && listed) {
    for (const Installation& one : *listed) suspects.emplace(one.home().Name());
    for (const auto& [home, stamp] : tree_stamps_) suspects.insert(home);
  }

  for (const std::string& home : suspects) {
    const Installation installation(options_.directory / home);
    const std::string stamp = installation.IsPresent() ? installation.TreeStamp() : "";
    const bool differs = std::exchange(tree_stamps_[home], stamp) != stamp;
    if (stamp.empty()) tree_stamps_.erase(home);
    // A rescan spares the drivers that look the same. An event is trusted over the files' times.
    if (!differs && !reported.contains(home)) continue;
    const TimePoint now = std::chrono::steady_clock::now();
    Mark(home, now + options_.settle_time);
    abandonments_.Mark(home, "", OnBackoff::kRespect, now + options_.init_interval);
  }
  if (!listed) return listed.error();
  return {};
}

// Each driver is a group of its own, so that no number of slow ones delays another.
void Prober::Mark(const std::string& home, TimePoint not_before) {
  reloads_.Mark(home, home, OnBackoff::kReset, not_before);
}

RunOutcome Prober::Reload(const std::string& home, std::stop_token stop) {
  const Installation installation(options_.directory / home);
  if (!installation.IsPresent()) {
    Unload(installation);
    return RunOutcome::kDone;
  }
  const std::string stamp = installation.ExecutableStamp();
  std::stop_source abandon;
  {
    const MutexLock lock(mutex_);
    Slot& slot = slots_[home];
    slot.is_present = true;
    const TimePoint now = std::chrono::steady_clock::now();
    if (now < slot.next_init) {
      Mark(home, slot.next_init);
      return RunOutcome::kDone;
    }
    slot.next_init = now + options_.init_interval;
    slot.abandon = abandon;
    slot.executable_stamp = stamp;
  }
  const std::stop_callback cancel(stop, [&] { abandon.request_stop(); });
  const Loaded loaded = Executable::Init(
      installation, {.timeout = options_.init_timeout, .stop = abandon.get_token()});
  if (loaded || !abandon.stop_requested()) Keep(installation, loaded);
  return loaded ? RunOutcome::kDone : RunOutcome::kFailed;
}

// A version whose `init` hangs must not keep out the one that replaced it.
RunOutcome Prober::AbandonIfReplaced(const std::string& home) {
  const std::string stamp = Installation(options_.directory / home).ExecutableStamp();
  const MutexLock lock(mutex_);
  const auto slot = slots_.find(home);
  if (slot == slots_.end() || slot->second.executable_stamp == stamp) return RunOutcome::kDone;
  if (const TimePoint due = slot->second.next_init; std::chrono::steady_clock::now() < due) {
    abandonments_.Mark(home, "", OnBackoff::kRespect, due);
  } else {
    slot->second.abandon.request_stop();
  }
  return RunOutcome::kDone;
}

void Prober::Unload(const Installation& installation) {
  const std::string home(installation.home().Name());
  MutexLock lock(mutex_);
  Slot& slot = slots_[home];
  const bool was_present = std::exchange(slot.is_present, false);
  slot.loaded.reset();
  // The slot outlasts the interval, which holds for a driver that keeps being reinstalled too.
  if (std::chrono::steady_clock::now() < slot.next_init) {
    Mark(home, slot.next_init);
  } else {
    slots_.erase(home);
  }
  lock.unlock();
  if (!was_present) return;
  Log(LogLevel::kInfo, "unloaded the FlexVolume driver {}", installation.Name());
  options_.on_change(installation.Name());
}

void Prober::Keep(const Installation& installation, const Loaded& loaded) {
  MutexLock lock(mutex_);
  const auto before =
      std::exchange(slots_.at(std::string(installation.home().Name())).loaded, loaded);
  changed_.notify_all();
  lock.unlock();
  if (loaded) {
    Log(LogLevel::kInfo, "loaded the FlexVolume driver {}", installation.Name());
  } else if (!before || *before || before->error().message != loaded.error().message) {
    Log(LogLevel::kWarning, "loading {}: {}", installation.Name(), Describe(loaded.error()));
  } else {
    return;
  }
  options_.on_change(installation.Name());
}

}  // namespace csi_shim::flex
