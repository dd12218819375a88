#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "doctor/checks.h"
#include "doctor/fixes.h"
#include "doctor/wording.h"
#include "store/kubelet_layout.h"

namespace csi_shim::doctor {
namespace {

// Evidence short of proof for which volume a lost record named.
class Likelihoods {
 public:
  explicit Likelihoods(const Survey& survey) {
    for (const Site& site : survey.sites) {
      const auto volume = site.volume == nullptr ? std::nullopt : site.volume->Identify();
      if (!volume) continue;
      if (site.pod != nullptr && !site.pod->is_inline) by_name_[site.pod->name].insert(*volume);
      if (!site.mounts.empty()) by_filesystem_[site.Shown()].insert(*volume);
    }
  }

  struct Guess {
    std::optional<VolumeId> volume;
    std::string grounds;
  };

  Guess Of(const Site& site, const std::optional<std::string>& name) const {
    if (!site.mounts.empty()) {
      if (const auto volume = OnlyOne(by_filesystem_, site.Shown())) {
        return {volume, fmt::format("it shows the same filesystem as {}", DisplayName(*volume))};
      }
    }
    if (const auto volume = name ? OnlyOne(by_name_, *name) : std::nullopt) {
      return {volume,
              fmt::format("a pod's record of the same name is for {}", DisplayName(*volume))};
    }
    return {.grounds = "which volume it is, is unknown: its PV gives the driver and the handle"};
  }

 private:
  template <typename Key>
  static std::optional<VolumeId> OnlyOne(const std::map<Key, std::set<VolumeId>>& index,
                                         const Key& key) {
    const auto found = index.find(key);
    if (found == index.end() || found->second.size() != 1) return std::nullopt;
    return *found->second.begin();
  }

  std::map<std::string, std::set<VolumeId>> by_name_;
  std::map<Place, std::set<VolumeId>> by_filesystem_;
};

FileKind KindOrOther(const Survey& survey, const AbsolutePath& path) {
  const auto kind = survey.disk().KindOf(path);
  return kind ? *kind : FileKind::kOther;
}

bool IsMissingOrRegular(FileKind kind) {
  return kind == FileKind::kMissing || kind == FileKind::kEmptyFile || kind == FileKind::kFile;
}

// The volume that the cluster's objects have for a site.
std::optional<VolumeId> NamedByCluster(const Survey& survey, const Site& site) {
  const ClusterObjects& objects = survey.clues.objects;
  if (site.pod != nullptr) {
    if (const auto pod = objects.pods.find(site.pod->pod_uid);
        pod != objects.pods.end() && pod->second.inline_drivers.contains(site.pod->name)) {
      return VolumeId{pod->second.inline_drivers.at(site.pod->name), InlineHandleOf(*site.pod)};
    }
  }
  if (const auto name = site.pod != nullptr ? site.pod->name : site.volume->place.pv_name) {
    const auto found = objects.volumes.find(*name);
    return found == objects.volumes.end() ? std::nullopt : std::optional(found->second.volume);
  }
  for (const auto& [name, pv] : objects.volumes) {
    if (pv.volume.driver == site.volume->place.driver &&
        *VolumeKey::Of(pv.volume) == site.volume->key)
      return pv.volume;
  }
  return std::nullopt;
}

// A raw device's pods, or our own volume record, show a stage that may have mounted nothing.
bool StagingRecordIsLost(const Site& site) {
  const VolumeState& volume = *site.volume;
  if (volume.vol_data.Exists()) return !volume.vol_data.body;
  return !site.mounts.empty() || std::ranges::any_of(volume.Users(), [&](const Target* user) {
    return user->pod ? !user->body : user->phase != Phase::kUnsent;
  });
}

Likelihoods::Guess GuessAt(const Survey& survey, const Likelihoods& likelihoods, const Site& site) {
  if (const auto volume = NamedByCluster(survey, site)) {
    return {volume, fmt::format("the cluster says that it is {}", DisplayName(*volume))};
  }
  if (site.pod != nullptr) return likelihoods.Of(site, site.pod->name);
  if (const auto volume = site.volume->Identify()) return {volume, "it is " + VolumeAt(site)};
  if (const auto& name = site.volume->place.pv_name) return likelihoods.Of(site, name);
  return {.grounds =
              "its handle is unknown: it is the one whose SHA-256 is the directory's name, which "
              "--objects finds"};
}

Finding LostStagingRecord(const Survey& survey, const Likelihoods& likelihoods, const Site& site) {
  const VolumeState& volume = *site.volume;
  Finding finding = {Kind::kRecordUnreadable, Severity::kError, site.path, volume.vol_data.damage,
                     "the volume cannot be unstaged, so it stays in use and is never detached"};
  if (!volume.vol_data.Exists()) {
    finding.kind = Kind::kRecordMissing;
    finding.evidence =
        fmt::format("{}, but there is no {}",
                    site.mounts.empty() ? "it has a target"
                                        : DescribeMount(site.mounts.front()) + " is mounted",
                    kStagingRecordName);
    finding.consequence =
        "kubelet takes a missing record for a finished unstage, and lets the volume be detached "
        "while it is mounted; csi-shim refuses to unstage it";
  }
  if (const auto proven = ProvenOwnerOfLostRecord(survey, site); proven && volume.Identify()) {
    finding.evidence += fmt::format("; another record proves that it is {}", DisplayName(*proven));
    finding.fix = RepairWith(survey, "rebuild the record");
    return finding;
  }
  const auto guess = GuessAt(survey, likelihoods, site);
  finding.evidence += "; " + guess.grounds;
  finding.volume = guess.volume;
  finding.fix = WriteRecord(survey, finding.kind, site,
                            guess.volume.value_or(VolumeId{.driver = volume.place.driver}));
  return finding;
}

Finding MisplacedRecord(const Survey& survey, const Site& site) {
  const VolumeState& volume = *site.volume;
  const VolumeId& named = volume.vol_data.body.value();
  const VolumeId rightful = volume.Identify().value_or(
      NamedByCluster(survey, site).value_or(VolumeId{.driver = volume.place.driver}));
  const bool hash_fits = VolumeKey::Of(named)->volume_directory() == volume.key.volume_directory();
  return {
      Kind::kRecordMismatch,
      Severity::kError,
      site.path,
      fmt::format("its record names {}, whose {} does not fit the path; the directory is for {}",
                  DisplayName(named), hash_fits ? "driver" : "hash",
                  hash_fits ? DisplayName({rightful.driver, named.handle}) : VolumeAt(site)),
      "an unstage would name the wrong volume to the driver",
      WriteRecord(survey, Kind::kRecordMismatch, site,
                  hash_fits ? VolumeId{rightful.driver, named.handle} : rightful)};
}

Finding LostPodRecord(const Survey& survey, const Likelihoods& likelihoods, const Site& site) {
  const PodUse& pod = *site.pod;
  const bool is_missing =
      KindOrOther(survey, pod.record_file) == FileKind::kMissing && !site.mounts.empty();
  Finding finding = {
      is_missing ? Kind::kRecordMissing : Kind::kRecordUnreadable, Severity::kError, site.path,
      is_missing ? fmt::format("{} is mounted, but there is no {}",
                               DescribeMount(site.mounts.front()), kStagingRecordName)
                 : site.target->damage,
      "kubelet cannot unpublish it, so the pod stays Terminating; after a restart kubelet lets "
      "the volume be detached while it is mounted"};
  if (site.IsUnmountedEverywhere() && !survey.IsBlind()) {
    finding.evidence += "; nothing is mounted";
    finding.consequence = "kubelet cannot unpublish it, so the pod stays Terminating";
    if (!survey.pods.kubelet_runs()) {
      finding.fix = ChangeWith(survey, "drop the record", CommandOn("umount --force", site.path));
      return finding;
    }
  }
  const auto guess = GuessAt(survey, likelihoods, site);
  finding.evidence += "; " + guess.grounds;
  finding.volume = guess.volume;
  finding.fix = WriteRecord(survey, finding.kind, site, guess.volume.value_or(VolumeId()));
  return finding;
}

void CheckRootIsWritable(const Survey& survey, Findings& findings) {
  std::set<const MountEntry*> reported;
  for (const AbsolutePath& directory :
       {survey.layout().Volumes(), survey.layout().CsiStaging(), survey.layout().Pods()}) {
    const MountEntry* carrier = survey.mounts.Around(directory / "*");
    if (carrier == nullptr || !carrier->read_only || !reported.insert(carrier).second) continue;
    // A read-only bind that was made for doctor says nothing of what a kubelet can write.
    const bool is_whole_filesystem =
        carrier->has_gone_read_only || std::ranges::count(Split(carrier->options, ','), "ro") > 1;
    if (!is_whole_filesystem &&
        KindOrOther(survey, survey.layout().Volumes()) == FileKind::kMissing)
      continue;
    const std::string remount = CommandOn("mount -o remount,rw", carrier->mount_point);
    // A filesystem that has turned read-only by itself has errors, and must not simply be written
    // again.
    const Fix fix = carrier->has_gone_read_only
                        ? Fix{"see what the kernel says of it; after errors, drain the node and "
                              "check that filesystem",
                              "dmesg --level=err,crit"}
                        : Fix{.action = "make it writable, unless it was meant to be read-only",
                              .command = remount,
                              .needs_check = true};
    findings.push_back(
        {Kind::kRootReadOnly, Severity::kError, carrier->mount_point,
         fmt::format("the filesystem that holds {} is read-only", directory),
         "no record can be written or removed, so no volume can be mounted or released", fix});
  }
}

void CheckOwnRecords(const Survey& survey, const VolumeState& volume, Findings& findings) {
  const auto add = [&](const std::string& damage, std::string consequence, std::string action,
                       std::string_view words) {
    if (damage.empty()) return;
    findings.push_back({Kind::kRecordUnreadable, Severity::kError,
                        survey.layout().VolumeDirectory(volume.key), damage, std::move(consequence),
                        ChangeWith(survey, std::move(action), words)});
  };
  const auto name = volume.Identify();
  add(volume.attachment.damage, "the volume cannot be detached", "drop the record",
      "detach --force " + (name ? AsArguments(*name) : R"("${HANDLE:?}")"));
  if (name && volume.vol_data.Exists()) {
    add(volume.stage.damage,
        "its options are unknown, and its stage counts as asked for by name, so no umount undoes "
        "it",
        "stage it again", "stage " + AsArguments(*name));
  }
  for (const Target* user : volume.Users()) {
    if (user->pod) continue;
    add(user->damage, "that target counts as a user, so the volume is never unstaged",
        "drop the record", R"(umount --force "${TARGET:?}")");
  }
}

}  // namespace

std::optional<VolumeId> ProvenOwnerOfLostRecord(const Survey& survey, const Site& site) {
  if (!site.IsStaging() || !StagingRecordIsLost(site)) return std::nullopt;
  auto volume = site.volume->Identify();
  if (!volume) volume = NamedByCluster(survey, site);
  if (!volume || survey.layout().StagingPath(*VolumeKey::Of(*volume)) != site.path)
    return std::nullopt;
  // Only a regular file can be kept as a copy.
  if (!IsMissingOrRegular(KindOrOther(survey, RecordBeside(site.path)))) return std::nullopt;
  return volume;
}

void CheckRecords(const Survey& survey, Findings& findings) {
  CheckRootIsWritable(survey, findings);
  const Likelihoods likelihoods(survey);
  for (const Site& site : survey.sites) {
    if (site.IsStaging()) {
      if (StagingRecordIsLost(site))
        findings.push_back(LostStagingRecord(survey, likelihoods, site));
      if (site.volume->StagingIsMisplaced()) findings.push_back(MisplacedRecord(survey, site));
      CheckOwnRecords(survey, *site.volume, findings);
    } else if (site.target != nullptr && !site.target->body && !site.pod->block_link) {
      findings.push_back(LostPodRecord(survey, likelihoods, site));
    }
  }
  for (const StoredDesired& entry : survey.damaged_desired) {
    findings.push_back({Kind::kRecordUnreadable, Severity::kError, survey.layout().Wanted(),
                        entry.damage, "the daemon neither restores nor removes that mount",
                        ChangeWith(survey, "apply its owner's file again",
                                   R"(apply --owner "${OWNER:?}" "${FILE:?}")")});
  }
}

}  // namespace csi_shim::doctor
