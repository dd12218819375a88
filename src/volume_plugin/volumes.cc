#include "volume_plugin/volumes.h"

#include <fmt/chrono.h>

#include <random>
#include <tuple>

#include "base/log.h"
#include "base/text.h"
#include "store/secrets_file.h"
#include "store/volume_names.h"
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
  return stored.record && stored.record->volume.handle.empty();
}

// CreateVolume answers a name that it knows with that volume, which Remove would then delete. So
// the driver gets a name that nobody has used.
std::string UnusedName(const std::string& name) {
  constexpr std::size_t kLongestStem = 100;
  return fmt::format("{}-{:08x}", name.substr(0, kLongestStem), std::random_device()());
}

Result<void> CheckSecretsAreReadable(const MountRequest& request) {
  for (const auto& path : {request.options.secrets_path, request.options.controller_secrets_path,
                           request.target_options.publish_secrets_path}) {
    if (path) CSI_TRY(ReadSecrets(*path));
  }
  return {};
}

Result<void> CheckNotAdopted(const StateRoot& root, const VolumeId& volume) {
  const auto all = CSI_TRY(ReadPluginVolumes(root));
  for (const auto& [name, stored] : all) {
    if (!stored.record || stored.record->created_as || stored.record->volume != volume) continue;
    return Refused("the volume {} has adopted its storage", name).WithHint("remove that one first");
  }
  return {};
}

}  // namespace

Volumes::Volumes(const Mounter& mounter, const ReconcileParts& parts, std::stop_token stop)
    : mounter_(mounter),
      parts_(parts),
      stop_(std::move(stop)),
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
  return record.created_as ? TargetOf(name) / "data" : TargetOf(name);
}

// Even a damaged record is an answer: told that there is no such volume, Docker makes a local one.
std::optional<VolumeListing> Volumes::Get(const std::string& name) const {
  if (!CheckPluginVolumeName(name)) return std::nullopt;
  VolumeListing listing = {name, ReadPluginVolume(root(), name)};
  if (!listing.stored.Exists() || IsUnfinished(listing.stored)) return std::nullopt;
  if (const auto users = UserCount(root(), name).Read()) listing.users = *users;
  if (listing.users > 0 && listing.stored.record)
    listing.mountpoint = MountpointOf(name, *listing.stored.record);
  return listing;
}

Result<std::vector<VolumeListing>> Volumes::List() const {
  std::vector<VolumeListing> listings;
  const auto names = CSI_TRY(root().disk().List(root().layout().PluginVolumes()));
  for (const std::string& name : names) {
    if (auto listing = Get(name)) listings.push_back(std::move(*listing));
  }
  return listings;
}

Result<PluginVolume> Volumes::Require(const std::string& name) const {
  const auto listing = Get(name);
  if (!listing) return Failed("there is no such volume");
  if (listing->stored.record) return *listing->stored.record;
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

Result<void> Volumes::CreateInTurn(const std::string& name, const StringMap& options,
                                   const VolumeSpec& spec) {
  if (Get(name)) {
    if (options.empty() || CSI_TRY(Require(name)).options == options) return {};
    return Refused("it exists, with other options");
  }
  PluginVolume record = {.options = options,
                         .volume = spec.mount.request.volume,
                         .created_at = fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr)))};
  const auto unfinished = ReadPluginVolume(root(), name).record;
  const bool resumes = unfinished && unfinished->options == options;
  if (unfinished && !resumes) {
    Log(LogLevel::kWarning, "an unfinished Create may have left a volume named {} with {}",
        unfinished->created_as.value_or(""), unfinished->volume.driver);
  }
  if (!spec.Adopts()) record.created_as = resumes ? unfinished->created_as : UnusedName(name);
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
  const AbsolutePath target = TargetOf(name);
  HolderNames holders = CSI_TRY(ContainersOf(parts_.mounter, record.volume, target));
  if (holders.empty()) holders = CSI_TRY(HoldersOfMount(parts_.mounter.kernel(), target));
  if (!holders.empty()) return Refused("it is in use: {}", ListHolders(holders));

  MutexLock lock(mutex_);
  CSI_TRY(UserCount(root(), name).Clear());
  const DesiredChange withdrawal = CSI_TRY(parts_.desired.Withdraw(std::string(kOwner), target));
  lock.unlock();
  CSI_TRY(Await(withdrawal, kLongestRelease, has_left));
  if (record.created_as) {
    const DesiredMount mount = CSI_TRY(ParseVolumeOptions(record.options)).mount;
    CSI_TRY(mounter_.Delete(record.volume, mount.request.options, {NewCall(), mount.endpoints}));
  }
  return RemovePluginVolume(root(), name);
}

Result<AbsolutePath> Volumes::Mount(const std::string& name, const std::string& id,
                                    const HasLeft& has_left) {
  AbsolutePath mountpoint;
  const Result<void> mounted = InTurn(name, /*is_alone=*/false, [&]() -> Result<void> {
    const PluginVolume record = CSI_TRY(Require(name));
    mountpoint = MountpointOf(name, record);
    CSI_TRY(Present(name, record, has_left));
    const MutexLock lock(mutex_);
    // Neither engine sends an Unmount for a Mount whose answer it did not get.
    if (has_left()) return Retry("the engine has stopped waiting");
    return UserCount(root(), name).Add(id);
  });
  if (mounted) return mountpoint;
  releases_.Mark(name, "", OnBackoff::kReset);
  return mounted.error();
}

Result<void> Volumes::Present(const std::string& name, const PluginVolume& record,
                              const HasLeft& has_left) {
  DesiredMount mount = CSI_TRY(ParseVolumeOptions(record.options)).mount;
  mount.request.volume = record.volume;
  mount.request.target = TargetOf(name);
  mount.owner = kOwner;
  mount.only_in_boot = root().boot_id();
  CSI_TRY(Await(CSI_TRY(parts_.desired.Add(mount)), kLongestMount, has_left));
  if (!record.created_as) return {};
  const mode_t mode = mount.request.options.fs_group ? 0775 : 0755;
  return MakeDirectoryInVolume(MountpointOf(name, record), mode,
                               AtMost(NewCall(), kLongestRelease));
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
