#include "volume_plugin/volumes.h"

#include <fmt/chrono.h>
#include <sys/stat.h>

#include <random>
#include <regex>
#include <tuple>

#include "base/log.h"
#include "base/text.h"
#include "mounter/inventory.h"
#include "mounter/snapshots.h"
#include "store/secrets_file.h"
#include "store/volume_names.h"
#include "store/volume_reader.h"
#include "volume_plugin/in_volume.h"
#include "volume_plugin/user_count.h"

namespace csi_shim::plugin {
namespace {

// Short of Docker's fixed limits, so that it shows our reason and not its own timeout.
constexpr Duration kLongestMount = std::chrono::seconds(110);
constexpr Duration kLongestRelease = std::chrono::seconds(45);

constexpr BackoffPolicy kReleaseBackoff = {.first = Duration(100),
                                           .longest = std::chrono::seconds(10)};

// The record of a Create that has yet to succeed. To an engine the volume does not exist.
bool IsUnfinished(const Stored<PluginVolume>& stored) {
  return stored.body && stored.body->volume.handle.empty();
}

// CreateVolume answers a name that it knows with that volume, which Remove would then delete. So
// the driver gets a name that nobody has used.
std::string UnusedName(const std::string& name) {
  constexpr std::size_t kLongestStem = 100;
  return fmt::format("{}-{:08x}", name.substr(0, kLongestStem), std::random_device()());
}

// Whether the handle shows a name that UnusedName gave. A UUID and a cloud's vol-1a2b3c4d do not.
bool ShowsUnusedName(const std::string& handle) {
  static const std::regex name("[A-Za-z0-9_.]-[0-9a-f]{8}($|[^-0-9a-f])");
  return std::regex_search(handle, name) && !handle.starts_with("vol-");
}

// Containers run as any user, so their files are open to whoever on the host can reach them.
Result<void> CloseToOthers(const AbsolutePath& directory) {
  if (mkdir(directory.c_str(), 0700) == 0 || chmod(directory.c_str(), 0700) == 0) return {};
  return errno == ENOENT ? Result<void>() : OsError("closing", directory.str());
}

// Which files an adopted volume shows: the same that it showed where it was created.
Result<bool> ShowsData(const VolumeSpec& spec, const VolumeId& volume, const VolumeTop& top,
                       bool is_created_here) {
  if (spec.is_whole) return !*spec.is_whole;
  if (top.has_marker) return true;
  // Its source was no engine's, or has never been mounted.
  if (spec.IsCopy() && !top.has_data) return !top.has_more;
  if (spec.IsCopy() && top.has_more) return false;
  // It has not been mounted since there were markers, or not at all.
  if (is_created_here ||
      (!spec.IsCopy() && ShowsUnusedName(volume.handle) && (top.has_data || !top.has_more))) {
    return true;
  }
  if (!top.has_data || top.has_more) return false;
  return Refused("it holds nothing but a directory data, which may be all that its containers saw")
      .WithHint(
          "remove the volume, which keeps its storage, and adopt it again with whole=false, or "
          "whole=true to show all of it");
}

Result<void> CheckSecretsAreReadable(const MountRequest& request) {
  for (const auto& path : {request.options.secrets_path, request.options.controller_secrets_path,
                           request.target_options.publish_secrets_path}) {
    if (path) CSI_TRY(ReadSecrets(*path));
  }
  return {};
}

Result<void> CheckNotAdopted(const StateRoot& root, const VolumeId& volume) {
  const auto all = CSI_TRY(ReadPluginVolumes(root, volume.handle));
  for (const auto& [name, stored] : all) {
    if (!stored.body || stored.body->created_as || stored.body->volume != volume) continue;
    return Refused("the volume {} has adopted its storage", name).WithHint("remove that one first");
  }
  return {};
}

}  // namespace

Volumes::Volumes(const Mounter& mounter, const ReconcileParts& parts, std::stop_token stop,
                 NameOfDriverAt name_of_driver_at)
    : mounter_(mounter),
      parts_(parts),
      stop_(std::move(stop)),
      name_of_driver_at_(std::move(name_of_driver_at)),
      releases_(
          [this](const std::string& name, const std::stop_token&) {
            const auto is_done = ReleaseIfUnused(name);
            if (!is_done)
              Log(LogLevel::kWarning, "releasing the volume {}: {}", name,
                  Describe(is_done.error()));
            return is_done && *is_done ? RunOutcome::kDone : RunOutcome::kFailed;
          },
          {.scheduling = {.max_running_per_group = 1, .backoff = kReleaseBackoff}}) {}

Result<void> Volumes::Recover() {
  CSI_TRY(CloseToOthers(root().layout().PluginTargets()));
  CSI_TRY(UserCount::ForgetEarlierBoots(root()));
  for (const DesiredEntry& entry : parts_.desired.Under(kOwner, root().layout().PluginTargets())) {
    releases_.Mark(std::string(entry.mount.request.target.Name()), "", OnBackoff::kReset);
  }
  return {};
}

AbsolutePath Volumes::TargetOf(const std::string& name) const {
  return root().layout().PluginTargets() / name;
}

// A new filesystem has a lost+found, which stops Docker's copy-up and PostgreSQL's initdb.
AbsolutePath Volumes::MountpointOf(const std::string& name, const PluginVolume& record) const {
  return record.shows_data == true ? TargetOf(name) / kDataDirectory : TargetOf(name);
}

// Even a damaged record is an answer: told that there is no such volume, Docker makes a local one.
std::optional<VolumeListing> Volumes::Get(const std::string& name) const {
  return ListingOf(name, root().disk().List(root().layout().PluginUsers()));
}

std::optional<VolumeListing> Volumes::ListingOf(
    const std::string& name, const Result<std::vector<std::string>>& user_files) const {
  if (!CheckPluginVolumeName(name)) return std::nullopt;
  VolumeListing listing = {name, ReadPluginVolume(root(), name)};
  if (!listing.stored.Exists() || IsUnfinished(listing.stored)) return std::nullopt;
  if (user_files) listing.users = UserCount(root(), name).In(*user_files);
  if (listing.users > 0 && listing.stored.body)
    listing.mountpoint = MountpointOf(name, *listing.stored.body);
  return listing;
}

Result<std::vector<VolumeListing>> Volumes::List() const {
  std::vector<VolumeListing> listings;
  const auto names = CSI_TRY(root().disk().List(root().layout().PluginVolumes()));
  const auto user_files = root().disk().List(root().layout().PluginUsers());
  for (const std::string& name : names) {
    if (auto listing = ListingOf(name, user_files)) listings.push_back(std::move(*listing));
  }
  return listings;
}

Result<PluginVolume> Volumes::Require(const std::string& name) const {
  const auto listing = Get(name);
  if (!listing) return Failed("there is no such volume");
  if (listing->stored.body) return *listing->stored.body;
  return Refused("its record is unreadable: {}", listing->stored.damage)
      .WithHint("restore that file; or delete it, and adopt the storage under this name");
}

Result<void> Volumes::InTurn(const std::string& name, bool is_alone,
                             const std::function<Result<void>()>& work) {
  CSI_TRY(CheckPluginVolumeName(name));
  MutexLock lock(mutex_);
  if (!turn_ended_.wait_until(lock, stop_, DeadlineOf(AtMost(NewCall(), kLongestRelease)),
                              [&]() CSI_REQUIRES(mutex_) { return !alone_.contains(name); })) {
    return Retry("it is still being created or removed");
  }
  if (is_alone && mounting_.contains(name)) return Refused("it is being mounted for a container");
  if (is_alone) {
    alone_.insert(name);
  } else {
    mounting_.insert(name);
  }
  lock.unlock();
  Result<void> result = work();
  lock.lock();
  if (is_alone) {
    alone_.erase(name);
  } else {
    mounting_.erase(mounting_.find(name));
  }
  turn_ended_.notify_all();
  return result;
}

Result<void> Volumes::Create(const std::string& name, const StringMap& options) {
  const VolumeSpec spec = CSI_TRY(ParseVolumeOptions(options));
  CSI_TRY(CheckSecretsAreReadable(spec.mount.request));
  return InTurn(name, /*is_alone=*/true, [&] { return CreateInTurn(name, options, spec); });
}

Result<void> Volumes::Resolve(VolumeSpec& spec) const {
  VolumeId& volume = spec.mount.request.volume;
  const Endpoints& endpoints = spec.mount.endpoints;
  std::optional<std::string> driver;
  if (!volume.driver.empty()) {
    driver = volume.driver;
  } else if (endpoints != Endpoints()) {
    driver =
        CSI_TRY(name_of_driver_at_(endpoints.node.empty() ? endpoints.controller : endpoints.node,
                                   AtMost(NewCall(), kLongestRelease)));
  }
  driver =
      CSI_TRY(ResolveSource(parts_.mounter, {driver, spec.from, spec.from_snapshot}, spec.storage));
  const auto adopted =
      spec.Adopts() ? CSI_TRY(VolumeOfName(parts_.mounter, volume.handle, driver)) : std::nullopt;
  volume = adopted.value_or(VolumeId{driver.value_or(std::string(kLoopDriverName)), volume.handle});
  return {};
}

Result<void> Volumes::CreateInTurn(const std::string& name, const StringMap& options,
                                   VolumeSpec spec) {
  if (Get(name)) {
    if (options.empty() || CSI_TRY(Require(name)).options == options) return {};
    return Refused("it exists, with other options");
  }
  CSI_TRY(Resolve(spec));
  PluginVolume record = {.options = options,
                         .volume = spec.mount.request.volume,
                         .created_at = fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr)))};
  const auto unfinished = ReadPluginVolume(root(), name).body;
  const bool resumes = unfinished && unfinished->options == options;
  if (unfinished && !resumes) {
    Log(LogLevel::kWarning, "an unfinished Create may have left a volume named {} with {}",
        unfinished->created_as.value_or(""), unfinished->volume.driver);
  }
  if (!spec.Adopts()) {
    record.created_as = resumes ? unfinished->created_as : UnusedName(name);
    if (!spec.IsCopy()) record.shows_data = true;
  }
  if (spec.Adopts() && spec.storage.protects)
    CSI_TRY(mounter_.Protect(record.volume, true, {NewCall(), spec.mount.endpoints}));
  CSI_TRY(SavePluginVolume(root(), name, record));
  if (!record.created_as) return {};

  const auto created =
      mounter_.Create({record.volume.driver, *record.created_as}, spec.storage,
                      spec.mount.request.options, {NewCall(), spec.mount.endpoints});
  if (!created) {
    const bool made_nothing =
        created.error().code == ErrorCode::kUsage || IsTurnedDown(created.error().grpc_status);
    if (made_nothing && !resumes) std::ignore = RemovePluginVolume(root(), name);
    return created.error();
  }
  record.volume.handle = created->handle;
  return SavePluginVolume(root(), name, record);
}

Result<void> Volumes::Remove(const std::string& name, const HasLeft& has_left) {
  return InTurn(name, /*is_alone=*/true, [&] { return RemoveInTurn(name, has_left); });
}

Result<void> Volumes::RemoveInTurn(const std::string& name, const HasLeft& has_left) {
  if (!Get(name)) return {};
  const PluginVolume record = CSI_TRY(Require(name));
  if (record.created_as) CSI_TRY(CheckNotAdopted(root(), record.volume));
  const auto creation = ReadCreation(root(), CSI_TRY(VolumeKey::Of(record.volume))).body;
  if (creation && creation->is_protected &&
      (record.created_as || record.options.contains("protect")))
    return Refused("it is protected").WithHint("first run: csi-shim protect --off " + name);
  const AbsolutePath target = TargetOf(name);
  const HolderNames holders = CSI_TRY(ContainersOf(parts_.mounter, record.volume, target));
  if (!holders.empty()) return Refused("it is in use: {}", ListHolders(holders));

  MutexLock lock(mutex_);
  CSI_TRY(UserCount(root(), name).Clear());
  const DesiredChange withdrawal = CSI_TRY(parts_.desired.Withdraw(std::string(kOwner), target));
  lock.unlock();
  CSI_TRY(Await(withdrawal, kLongestRelease, has_left));
  if (record.created_as) {
    const DesiredMount mount = CSI_TRY(ParseVolumeOptions(record.options)).mount;
    CSI_TRY(
        mounter_.Delete(record.volume, mount.request.options, {NewCall(), mount.endpoints}, name));
  }
  return RemovePluginVolume(root(), name);
}

Result<AbsolutePath> Volumes::Mount(const std::string& name, const std::string& id,
                                    const HasLeft& has_left) {
  AbsolutePath mountpoint;
  const Result<void> mounted = InTurn(name, /*is_alone=*/false, [&]() -> Result<void> {
    PluginVolume record = CSI_TRY(Require(name));
    CSI_TRY(Present(name, record, has_left));
    mountpoint = MountpointOf(name, record);
    const MutexLock lock(mutex_);
    // Neither engine sends an Unmount for a Mount whose answer it did not get.
    if (has_left()) return Retry("the engine has stopped waiting");
    return UserCount(root(), name).Add(id);
  });
  if (mounted) return mountpoint;
  releases_.Mark(name, "", OnBackoff::kReset);
  return mounted.error();
}

Result<void> Volumes::Present(const std::string& name, PluginVolume& record,
                              const HasLeft& has_left) {
  const VolumeSpec spec = CSI_TRY(ParseVolumeOptions(record.options));
  DesiredMount mount = spec.mount;
  mount.request.volume = record.volume;
  mount.request.target = TargetOf(name);
  mount.owner = kOwner;
  mount.only_in_boot = root().boot_id();
  CSI_TRY(CloseToOthers(root().layout().PluginTargets()));
  CSI_TRY(Await(CSI_TRY(parts_.desired.Add(mount)), kLongestMount, has_left));
  const Call call = AtMost(NewCall(), kLongestRelease);
  if (!record.shows_data) {
    const VolumeTop top = CSI_TRY(LookAtTop(TargetOf(name), call));
    const auto all = CSI_TRY(ReadPluginVolumes(root()));
    const bool is_created_here = std::ranges::any_of(all, [&](const auto& entry) {
      const auto& other = entry.second.body;
      return other && other->created_as && other->shows_data.value_or(false) &&
             other->volume == record.volume;
    });
    const MutexLock lock(mutex_);
    record.shows_data = CSI_TRY(ShowsData(spec, record.volume, top, is_created_here));
    CSI_TRY(SavePluginVolume(root(), name, record));
  }
  const auto& group = mount.request.options.fs_group;
  if (record.shows_data == true)
    CSI_TRY(MakeDataDirectory(TargetOf(name), group ? 0775 : 0755, call));
  if (mount.request.target_options.read_only) return {};
  // Between two Mounts Docker fills an empty volume from the image, with the image's owners.
  const AbsolutePath shown = MountpointOf(name, record);
  if (group && record.shows_data == true)
    CSI_TRY(parts_.mounter.host.GiveToGroup(shown, *group, call));
  return GiveDirectoryTo(shown, spec.owner, call);
}

Result<void> Volumes::Await(const DesiredChange& change, Duration limit,
                            const HasLeft& has_left) const {
  constexpr Duration kCallerCheckPeriod{100};
  const TimePoint deadline = DeadlineOf(AtMost(NewCall(), limit));
  while (true) {
    const auto pending =
        CSI_TRY(parts_.desired.AwaitConverged(change, {kCallerCheckPeriod, deadline, stop_}));
    if (pending.empty()) return {};
    const DesiredEntry& entry = pending.front();
    if (!IsFinalAnswer(entry.grpc_status) && std::chrono::steady_clock::now() < deadline &&
        !stop_.stop_requested() && !has_left())
      continue;
    const MountRequest& request = entry.mount.request;
    const auto report = parts_.feed.Find(CSI_TRY(VolumeKey::Of(request.volume)));
    std::string reason = report ? report->ErrorAt(request.target) : "";
    if (reason.empty() && report) reason = report->problem;
    return Retry("{}", reason.empty() ? "its driver has not finished yet" : reason);
  }
}

Result<void> Volumes::Unmount(const std::string& name, const std::string& id) {
  CSI_TRY(CheckPluginVolumeName(name));
  const MutexLock lock(mutex_);
  CSI_TRY(UserCount(root(), name).Subtract(id));
  releases_.Mark(name, "", OnBackoff::kReset);
  return {};
}

Result<bool> Volumes::ReleaseIfUnused(const std::string& name) {
  if (!CheckPluginVolumeName(name)) return true;
  const MutexLock lock(mutex_);
  // The Unmount of each user, and the failure of each Mount, brings it back here.
  if (mounting_.contains(name) || CSI_TRY(UserCount(root(), name).Read()) > 0) return true;
  for (const DesiredEntry& entry : parts_.desired.Under(kOwner, TargetOf(name))) {
    if (entry.kind == DesiredEntry::Kind::kWithdrawn) continue;
    const MountRequest& request = entry.mount.request;
    if (!CSI_TRY(ContainersOf(parts_.mounter, request.volume, request.target)).empty())
      return false;
    CSI_TRY(parts_.desired.Withdraw(std::string(kOwner), request.target));
  }
  return true;
}

}  // namespace csi_shim::plugin
