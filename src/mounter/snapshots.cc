#include "mounter/snapshots.h"

#include <algorithm>

#include "base/text.h"
#include "model/grpc_status.h"
#include "model/options.h"
#include "mounter/inventory.h"
#include "os/flush.h"
#include "os/system_clock.h"
#include "store/copy_records.h"
#include "store/volume_names.h"
#include "store/volume_reader.h"

namespace csi_shim {
namespace {

std::string RetiredSnapshotName(std::string_view name) { return fmt::format("snapshot\n{}", name); }

// The driver takes a snapshot of the disk, and knows nothing of the page cache above it.
Result<void> FlushIfMounted(const MounterParts& parts, const VolumeState& state, const Call& call) {
  std::vector<AbsolutePath> paths;
  for (const Target* user : state.Users()) {
    if (user->body && !user->body->options.read_only) paths.push_back(user->body->path);
  }
  paths.push_back(state.staging_path);
  for (const AbsolutePath& path : paths) {
    if (!CSI_TRY(parts.mounts.Find(path))) continue;
    ReportProgress(call, "the volume to be synced");
    Result<void> flushed = FlushVolumeAt(path, call);
    // A filesystem that has failed is the more worth copying.
    if (flushed || flushed.error().code == ErrorCode::kRetry) return flushed;
    Log(LogLevel::kWarning, "the copy may lack the latest writes: {}", flushed.error().message);
  }
  return {};
}

CreationRecord LikenessOf(const VolumeId& volume, const VolumeState& state) {
  CreationRecord like = state.creation.body.value_or(CreationRecord());
  if (const Settings* settings = state.CurrentSettings()) like.settings = *settings;
  like.settings.volume = volume;
  // These lead to the source's own data, and can be credentials.
  like.settings.options.context = like.settings.options.publish_context = std::nullopt;
  return like;
}

// One snapshot's dealings with its driver, which need no record of its volume.
class SnapshotJob {
 public:
  SnapshotJob(const MounterParts& parts, SnapshotRecord record, const Operation& operation)
      : parts_(parts),
        operation_(operation),
        record_(std::move(record)),
        state_{.key = VolumeKey::FromDirectories("", ""), .creation = {.body = record_.source}},
        driver_(parts, operation, state_, record_.source.settings.volume) {}

  const SnapshotInfo& snapshot() const { return record_.snapshot; }

  Result<void> Connect(const VolumeOptions& options) {
    driver_.ResolveSecrets(options);
    controller_ = CSI_TRY(RequireProvisioner(driver_));
    if (!controller_->controller_traits().takes_snapshots)
      return Failed("the driver does not take snapshots");
    secrets_ = CSI_TRY(driver_.ReadSecrets(SecretsUse::kController));
    Settings& settings = record_.source.settings;
    settings.options = driver_.settings().options;
    if (settings.endpoints.node.empty()) settings.endpoints.node = operation_.endpoints.node;
    if (settings.endpoints.node != controller_->endpoint())
      settings.endpoints.controller = controller_->endpoint();
    record_.parameters = MaskSecrets(record_.parameters, secrets_);
    return {};
  }

  Result<void> Save() const {
    return SnapshotRecords(parts_.root).Save(snapshot().driver, snapshot().name, record_);
  }
  Result<void> Forget() const {
    return SnapshotRecords(parts_.root).Remove(snapshot().driver, snapshot().name);
  }

  // The same call takes the snapshot, and tells how far it is.
  Result<void> Ask() {
    const StringMap parameters = CSI_TRY(UnmaskSecrets(record_.parameters, secrets_));
    const SnapshotInfo said = CSI_TRY(driver_.Send("snapshot", [&](const Call& call) {
      return controller_->CreateSnapshot(snapshot(), parameters, secrets_, call);
    }));
    if (const auto valid = CheckHandle(said.handle); !valid)
      return Failed("the driver's reply: {}", valid.error().message);
    const bool is_news = said.handle != snapshot().handle || said.is_ready;
    record_.snapshot = said;
    return is_news ? Save() : Result<void>();
  }

  // Uploading a snapshot can take hours, so only the operation's own deadline ends this.
  Result<void> AwaitReady() {
    constexpr Duration kLongestPause = std::chrono::seconds(5);
    const Call& call = operation_.call;
    for (Duration pause{20}; !snapshot().is_ready; pause = std::min(2 * pause, kLongestPause)) {
      ReportProgress(call, "the snapshot to be ready");
      SystemClock().Sleep(pause, call.stop);
      if (call.stop.stop_requested() || (call.deadline && SystemClock().Now() >= *call.deadline))
        return Retry("it is taken, and not ready yet");
      CSI_TRY(Ask());
    }
    return {};
  }

  Result<void> Delete() {
    return driver_.Send("delete-snapshot", [&](const Call& call) {
      return controller_->DeleteSnapshot(snapshot().handle, secrets_, call);
    });
  }

 private:
  const MounterParts& parts_;
  const Operation& operation_;
  SnapshotRecord record_;
  VolumeState state_;
  DriverSession driver_;
  std::shared_ptr<Provisioner> controller_;
  Secrets secrets_;
};

Result<std::optional<SnapshotRecord>> FindSnapshot(const MounterParts& parts,
                                                   const std::optional<std::string>& driver,
                                                   std::string_view text) {
  CSI_TRY(CheckHandle(text));
  std::vector<SnapshotRecord> found = CSI_TRY(SnapshotRecords(parts.root).ReadAll());
  std::erase_if(found, [&](const SnapshotRecord& one) {
    return one.snapshot.driver != driver.value_or(one.snapshot.driver) ||
           (one.snapshot.name != text && one.snapshot.handle != text);
  });
  if (found.empty()) return driver ? SnapshotRecords(parts.root).Read(*driver, text) : std::nullopt;
  if (found.size() == 1) return found.front();
  return Usage("{} is ambiguous: several snapshots have that name or handle", Quoted(text))
      .WithHint("give its other one, or choose the driver", {.option = "driver"});
}

Result<SnapshotInfo> TakeOrResume(const MounterParts& parts, const VolumeId& volume,
                                  const std::string& name, const StringMap& parameters,
                                  const VolumeOptions& options, const Operation& operation) {
  const SnapshotRecords records(parts.root);
  const auto lock =
      operation.dry_run ? nullptr : CSI_TRY(records.Lock(volume.driver, name, operation.call));
  const auto earlier = CSI_TRY(records.Read(volume.driver, name));
  if (earlier && earlier->snapshot.volume != volume.handle)
    return Refused("the snapshot {} is of another volume, {}", Quoted(name),
                   Quoted(earlier->snapshot.volume))
        .WithHint("choose another name");
  if (earlier && earlier->snapshot.is_ready) {
    Log(LogLevel::kWarning, "the snapshot {} exists, so none was taken now", Quoted(name));
    return earlier->snapshot;
  }
  const VolumeState state = CSI_TRY(ReadVolume(parts.root, CSI_TRY(VolumeKey::Of(volume))));
  SnapshotRecord record = {{.driver = volume.driver, .name = name, .volume = volume.handle},
                           parameters,
                           LikenessOf(volume, state)};
  record.snapshot.bytes = record.source.bytes.value_or(0);
  SnapshotJob job(parts, earlier.value_or(record), operation);
  CSI_TRY(job.Connect(options));
  if (operation.dry_run) return job.snapshot();

  if (job.snapshot().handle.empty()) {
    CSI_TRY(FlushIfMounted(parts, state, operation.call));
    CSI_TRY(job.Save());
    ReportProgress(operation.call, "the snapshot to be taken");
    const Result<void> taken = job.Ask();
    if (!taken && !earlier && IsTurnedDown(taken.error().grpc_status)) CSI_TRY(job.Forget());
    CSI_TRY(taken);
  }
  CSI_TRY(job.AwaitReady());
  return job.snapshot();
}

}  // namespace

Result<std::shared_ptr<Provisioner>> RequireProvisioner(DriverSession& driver) {
  auto provisioner = CSI_TRY(driver.FindProvisioner());
  if (provisioner) return provisioner;
  return Failed("the driver's socket has no controller service")
      .WithHint("name the controller's socket", {.option = "controllerEndpoint"});
}

Result<void> CheckNewName(std::string_view name, std::string_view noun) {
  constexpr std::size_t kLongest = 128;
  const std::string plain =
      ReplaceAll(ReplaceAll(ReplaceAll(name, "\t", " "), "\n", " "), "\r", " ");
  if (!name.empty() && name.size() <= kLongest && Printable(plain) == plain) return {};
  return Usage("CSI allows a new {}'s name {} bytes, and no control characters", noun, kLongest);
}

Result<SnapshotInfo> TakeSnapshot(const MounterParts& parts, const VolumeId& volume,
                                  const std::string& name, const StringMap& parameters,
                                  const VolumeOptions& options, const Operation& operation) {
  CSI_TRY(CheckNewName(name, "snapshot"));
  CSI_TRY(CheckOptions(VolumeOptions{.context = parameters}));
  auto taken = TakeOrResume(parts, volume, name, parameters, options, operation);
  if (taken) return taken;
  const Error error = taken.error().While(
      fmt::format("taking the snapshot {} of {}", Printable(name), DisplayName(volume)));
  const auto left = SnapshotRecords(parts.root).Read(volume.driver, name);
  if (!left || !*left || (*left)->snapshot.is_ready || !error.hint.empty()) return error;
  return error.As(ErrorCode::kRetry).WithHint("it may exist: repeat this, or delete the snapshot");
}

Result<std::vector<SnapshotInfo>> ListSnapshots(const MounterParts& parts,
                                                const std::optional<std::string>& driver,
                                                const std::string& volume) {
  CSI_TRY(parts.root.CheckFormat());
  const std::vector<VolumeId> called =
      volume.empty() ? std::vector<VolumeId>() : CSI_TRY(ReadVolumesNamed(parts.root, volume));
  std::vector<SnapshotInfo> snapshots;
  for (const SnapshotRecord& record : CSI_TRY(SnapshotRecords(parts.root).ReadAll())) {
    const VolumeId& source = record.source.settings.volume;
    // The volume may be deleted, and then only the snapshot knows its name.
    const bool is_of_it = volume.empty() || source.handle == volume ||
                          record.source.name == volume || std::ranges::count(called, source) > 0;
    if (is_of_it && source.driver == driver.value_or(source.driver))
      snapshots.push_back(record.snapshot);
  }
  std::ranges::sort(snapshots, {},
                    [](const SnapshotInfo& one) { return std::pair(one.created_at, one.name); });
  return snapshots;
}

Result<std::optional<SnapshotInfo>> DeleteSnapshot(const MounterParts& parts,
                                                   const std::optional<std::string>& driver,
                                                   const std::string& text,
                                                   const VolumeOptions& options,
                                                   const Operation& operation) {
  auto record = CSI_TRY(FindSnapshot(parts, driver, text));
  const bool is_ours = record.has_value();
  if (!record &&
      (!driver || CSI_TRY(IsRetiredName(parts.root, *driver, RetiredSnapshotName(text)))))
    return std::nullopt;
  if (!record)
    record = {.snapshot = {.driver = *driver, .name = text, .handle = text},
              .source = {{{*driver, text}}}};
  SnapshotInfo found = record->snapshot;
  const SnapshotRecords records(parts.root);
  const auto remove = [&]() -> Result<void> {
    const auto lock = operation.dry_run
                          ? nullptr
                          : CSI_TRY(records.Lock(found.driver, found.name, operation.call));
    if (is_ours) record = CSI_TRY(records.Read(found.driver, found.name));
    if (!record) return {};
    if (!operation.force)
      CSI_TRY(CheckNoCopyIsPending(parts, {found.driver, record->snapshot.handle},
                                   /*is_snapshot=*/true));
    SnapshotJob job(parts, *record, operation);
    CSI_TRY(job.Connect(options));
    if (operation.dry_run) return {};
    // Only its own request can tell the handle of one that was never confirmed.
    if (const auto asked = job.snapshot().handle.empty() ? job.Ask() : Result<void>(); !asked) {
      if (operation.force || IsTurnedDown(asked.error().grpc_status)) return job.Forget();
      return asked.error().WithHint("repeat this; or force it, if the driver has no such snapshot",
                                    {.option = "force"});
    }
    if (job.snapshot().handle != found.name)
      CSI_TRY(RetireName(parts.root, found.driver, RetiredSnapshotName(found.name)));
    CSI_TRY(job.Delete());
    return job.Forget();
  };
  if (const auto removed = remove(); !removed)
    return removed.error().While("deleting the snapshot " + Printable(text));
  return found;
}

Result<std::optional<std::string>> ResolveSource(const MounterParts& parts,
                                                 const SourceNames& names,
                                                 StorageRequest& storage) {
  if (names.volume && names.snapshot)
    return Usage("a volume is a copy of either a volume or a snapshot");
  if (names.snapshot) {
    const auto record = CSI_TRY(FindSnapshot(parts, names.driver, *names.snapshot));
    if (!record && (!names.driver || CSI_TRY(IsRetiredName(parts.root, *names.driver,
                                                           RetiredSnapshotName(*names.snapshot)))))
      return Usage("there is no snapshot {} here", Quoted(*names.snapshot))
          .WithHint("for one that was taken elsewhere, give its handle and its driver");
    // Asking again could take it now, of other data than was meant.
    if (record && record->snapshot.handle.empty())
      return Refused("the snapshot {} was never confirmed", Quoted(*names.snapshot))
          .WithHint("repeat the command that took it");
    storage.source_snapshot = record ? record->snapshot.handle : *names.snapshot;
    return record ? record->snapshot.driver : names.driver;
  }
  if (!names.volume) return names.driver;
  CSI_TRY(CheckHandle(*names.volume));
  auto source = CSI_TRY(VolumeOfName(parts, *names.volume, names.driver));
  if (!source && !names.driver)
    return Usage("there is no volume {} here", Quoted(*names.volume))
        .WithHint("for one that was made elsewhere, give its handle and its driver");
  storage.source_volume = source ? source->handle : *names.volume;
  return source ? source->driver : names.driver;
}

Result<std::optional<CreationRecord>> PrepareSource(const MounterParts& parts,
                                                    const std::string& driver,
                                                    const StorageRequest& storage,
                                                    const Operation& operation) {
  if (storage.source_volume) {
    const VolumeId source = {driver, *storage.source_volume};
    const VolumeState state = CSI_TRY(ReadVolume(parts.root, CSI_TRY(VolumeKey::Of(source))));
    if (!operation.dry_run) CSI_TRY(FlushIfMounted(parts, state, operation.call));
    return LikenessOf(source, state);
  }
  for (SnapshotRecord& record : CSI_TRY(SnapshotRecords(parts.root).ReadAll())) {
    if (record.snapshot.driver != driver || record.snapshot.handle != storage.source_snapshot)
      continue;
    if (!record.snapshot.is_ready)
      record.snapshot = CSI_TRY(TakeSnapshot(parts, record.source.settings.volume,
                                             record.snapshot.name, {}, {}, operation));
    if (record.snapshot.bytes > 0) record.source.bytes = record.snapshot.bytes;
    return record.source;
  }
  return std::nullopt;
}

Result<void> CheckNoCopyIsPending(const MounterParts& parts, const VolumeId& source,
                                  bool is_snapshot) {
  const auto refusal = [](std::string_view noun, const std::string& name) {
    return Refused("the {} {} of it is under way, or was never confirmed", noun, Quoted(name))
        .WithHint("finish or delete that first, or force this", {.option = "force"});
  };
  for (const auto& [settings, storage] : CSI_TRY(PendingCopies(parts.root).ReadAll())) {
    if (settings.volume.driver == source.driver &&
        (is_snapshot ? storage.source_snapshot : storage.source_volume) == source.handle)
      return refusal("copy", settings.volume.handle);
  }
  if (is_snapshot) return {};
  for (const SnapshotRecord& record : CSI_TRY(SnapshotRecords(parts.root).ReadAll())) {
    if (!record.snapshot.is_ready && record.source.settings.volume == source)
      return refusal("snapshot", record.snapshot.name);
  }
  return {};
}

}  // namespace csi_shim
