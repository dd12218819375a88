#include "doctor/objects.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <istream>
#include <memory>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "base/units.h"
#include "kube/json.h"
#include "model/identity.h"
#include "os/descriptor_io.h"

namespace csi_shim::doctor {
namespace {

using kube::At;
using kube::Json;
using kube::ListAt;
using kube::TextAt;

constexpr std::size_t kLargestObject = std::size_t{8} << 20U;
constexpr std::size_t kMostObjects = 500'000;
constexpr int kDeepestObject = 100;
// The parser looks through all of a map's siblings at its end.
constexpr std::size_t kMostSiblingMaps = 10'000;
constexpr std::size_t kLargestUtf16File = std::size_t{256} << 20U;

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

// A file's bytes, a block at a time.
class JsonInput : public std::streambuf {
 public:
  explicit JsonInput(std::FILE* file) : file_(file) {}

  std::size_t total() const { return total_; }
  bool has_ended() const { return has_ended_; }
  void StartObject() { object_start_ = total_; }

 private:
  int_type underflow() override {
    if (total_ - object_start_ > kLargestObject) {
      throw std::length_error("one of its objects is over " + FormatSize(kLargestObject));
    }
    block_.resize(std::size_t{64} << 10U);
    block_.resize(std::fread(block_.data(), 1, block_.size(), file_));
    total_ += block_.size();
    has_ended_ = block_.empty();
    setg(block_.data(), block_.data(), block_.data() + block_.size());
    return has_ended_ ? traits_type::eof() : traits_type::to_int_type(block_.front());
  }

  std::FILE* file_;
  std::string block_;
  std::size_t total_ = 0;
  std::size_t object_start_ = 0;
  bool has_ended_ = false;
};

PodState StateOfPod(const Json& pod) {
  if (!At(pod, "metadata.deletionTimestamp").is_null()) return PodState::kTerminating;
  const std::string phase = TextAt(pod, "status.phase");
  if (phase == "Succeeded" || phase == "Failed") return PodState::kFinished;
  if (phase == "Pending") return PodState::kStarting;
  return phase == "Running" ? PodState::kRunning : PodState::kUnknown;
}

// Empty for a container that runs, or is merely on its way.
std::string FailureOf(const Json& status) {
  std::string waits = TextAt(status, "state.waiting.reason");
  if (waits != "ContainerCreating" && waits != "PodInitializing" && !waits.empty()) return waits;
  std::string ended = TextAt(status, "state.terminated.reason");
  return ended == "Error" || ended == "OOMKilled" || ended == "StartError" ? ended : "";
}

void AddPod(const Json& item, ClusterObjects& objects) {
  const std::string space = TextAt(item, "metadata.namespace") + "/";
  PodObject pod = {space + TextAt(item, "metadata.name"), TextAt(item, "spec.nodeName"),
                   StateOfPod(item)};
  for (const char* list : {"status.containerStatuses", "status.initContainerStatuses"}) {
    for (const Json& status : ListAt(item, list)) {
      pod.has_running_container |= !At(status, "state.running").is_null();
      if (FailureOf(status).empty()) continue;
      pod.failing_container = TextAt(status, "name");
      pod.failure = FailureOf(status);
    }
  }
  for (const Json& owner : ListAt(item, "metadata.ownerReferences")) {
    if (kube::FlagAt(owner, "controller") && TextAt(owner, "kind") != "Node")
      pod.controller = TextAt(owner, "kind");
  }
  for (const Json& volume : ListAt(item, "spec.volumes")) {
    const std::string name = TextAt(volume, "name");
    if (volume.contains("hostPath")) pod.host_paths.push_back(TextAt(volume, "hostPath.path"));
    if (volume.contains("csi")) pod.inline_drivers[name] = TextAt(volume, "csi.driver");
    if (volume.contains("ephemeral")) pod.claims.push_back(fmt::format("{}-{}", pod.name, name));
    if (volume.contains("persistentVolumeClaim")) {
      pod.claims.push_back(space + TextAt(volume, "persistentVolumeClaim.claimName"));
    }
  }
  // On its node a static pod goes by the hash of its manifest.
  const std::string hash = kube::MapAt(item, "metadata.annotations")["kubernetes.io/config.mirror"];
  objects.pods[hash.empty() ? TextAt(item, "metadata.uid") : hash] = std::move(pod);
}

void AddVolume(const Json& item, ClusterObjects& objects) {
  const std::string name = TextAt(item, "metadata.name");
  PersistentVolume volume = {
      {TextAt(item, "spec.csi.driver"), TextAt(item, "spec.csi.volumeHandle")}};
  if (const Json& claim = At(item, "spec.claimRef"); claim.is_object()) {
    volume.claim = fmt::format("{}/{}", TextAt(claim, "namespace"), TextAt(claim, "name"));
    // A released PV goes on naming its claim, and a new claim may have that name.
    if (TextAt(item, "status.phase") != "Released")
      objects.volume_of_claim.emplace(volume.claim, name);
  }
  volume.is_single_node =
      std::ranges::none_of(kube::TextsAt(item, "spec.accessModes"),
                           [](const auto& mode) { return mode.ends_with("Many"); });
  if (VolumeKey::Of(volume.volume)) objects.volumes[name] = std::move(volume);
}

void AddAttachment(const Json& item, ClusterObjects& objects) {
  VolumeAttachment attachment = {
      TextAt(item, "metadata.name"), TextAt(item, "spec.attacher"), TextAt(item, "spec.nodeName"),
      kube::FlagAt(item, "status.attached"), !At(item, "metadata.deletionTimestamp").is_null()};
  for (const char* path : {"status.attachError", "status.detachError"}) {
    if (const Json& error = At(item, path); !error.is_null())
      attachment.error = TextAt(error, "message");
  }
  objects.attachments.emplace(TextAt(item, "spec.source.persistentVolumeName"),
                              std::move(attachment));
}

void AddEvent(const Json& item, ClusterObjects& objects) {
  if (TextAt(item, "type") != "Warning" || TextAt(item, "involvedObject.kind") != "Pod") return;
  const std::string reason = TextAt(item, "reason");
  const Json& count = At(item, "count");
  PodWarning warning = {TextAt(item, "lastTimestamp"), TextAt(item, "message"),
                        count.is_number_integer() ? count.get<std::int64_t>() : 1};
  auto& warnings = reason == "FailedMount" || reason == "FailedMapVolume" ? objects.mount_warnings
                                                                          : objects.other_warnings;
  PodWarning& latest = warnings[TextAt(item, "involvedObject.uid")];
  // Errors that differ in a detail are Events of their own.
  warning.count += latest.count;
  latest.count = warning.count;
  if (latest.time <= warning.time) latest = std::move(warning);
}

void AddObject(const Json& item, ClusterObjects& objects) {
  const std::string kind = TextAt(item, "kind");
  const std::string name = TextAt(item, "metadata.name");
  if (kind == "Pod") {
    AddPod(item, objects);
  } else if (kind == "PersistentVolume") {
    AddVolume(item, objects);
  } else if (kind == "PersistentVolumeClaim" && !TextAt(item, "spec.volumeName").empty()) {
    objects.volume_of_claim[fmt::format("{}/{}", TextAt(item, "metadata.namespace"), name)] =
        TextAt(item, "spec.volumeName");
  } else if (kind == "VolumeAttachment") {
    AddAttachment(item, objects);
  } else if (kind == "Event") {
    AddEvent(item, objects);
  } else if (kind.empty()) {
    throw std::invalid_argument("one of its items has no kind");
  }
}

Result<ClusterObjects> ParseObjects(std::FILE* file) {
  JsonInput input(file);
  std::istream stream(&input);
  ClusterObjects objects;
  std::size_t count = 0;
  bool is_in_items = false;
  std::array<std::size_t, kDeepestObject + 2> siblings = {};
  const auto keep = [&](int depth, Json::parse_event_t event, Json& parsed) {
    using Event = Json::parse_event_t;
    if (depth > kDeepestObject) throw std::length_error("it is nested too deeply");
    if (depth == 1 && event == Event::key) is_in_items = parsed == "items";
    const auto level = static_cast<std::size_t>(depth);
    if (event == Event::object_start || event == Event::array_start) siblings.at(level + 1) = 0;
    if (event != Event::object_end) return true;
    if (depth != 2 || !is_in_items) {
      if (++siblings.at(level) <= kMostSiblingMaps) return true;
      throw std::length_error(
          fmt::format("one of its objects has over {} maps in one place", kMostSiblingMaps));
    }
    if (++count > kMostObjects)
      throw std::length_error(fmt::format("it has over {} objects", kMostObjects));
    AddObject(parsed, objects);
    input.StartObject();
    return false;
  };
  try {
    if (!At(Json::parse(stream, keep), "items").is_array())
      return Usage("it is no list of objects");
    return objects;
  } catch (const std::logic_error& problem) {
    return Usage("{}", problem.what());
  } catch (const Json::exception&) {
    if (std::ferror(file) != 0) return OsError("reading", "it");
    if (input.total() == 0) return Usage("it is empty");
    return input.has_ended() ? Usage("it is cut short")
                             : Usage("it is not one JSON document, after {} objects", count);
  }
}

// PowerShell saves what kubectl prints as UTF-16, whose mark starts with a byte that UTF-8 lacks.
Result<ClusterObjects> ParseAnyEncoding(std::FILE* file) {
  // So that the descriptor is just past the one byte that is looked at.
  if (std::setvbuf(file, nullptr, _IONBF, 0) != 0) return OsError("reading", "it");
  const int first = std::ungetc(std::getc(file), file);
  if (first < 0xFE) return ParseObjects(file);
  std::string text = CSI_TRY(DecodeTextFile(
      static_cast<char>(first) + CSI_TRY(ReadToEnd(fileno(file), kLargestUtf16File, "it"))));
  const File decoded(fmemopen(text.data(), text.size(), "r"), std::fclose);
  return decoded ? ParseObjects(decoded.get()) : OsError("reading", "it");
}

}  // namespace

std::vector<std::string> ClusterObjects::VolumesOf(const PodObject& pod) const {
  std::vector<std::string> names;
  for (const std::string& claim : pod.claims) {
    if (const auto name = volume_of_claim.find(claim); name != volume_of_claim.end())
      names.push_back(name->second);
  }
  return names;
}

Result<ClusterObjects> ReadClusterObjects(const std::string& file) {
  const File opened(file == "-" ? nullptr : std::fopen(file.c_str(), "re"), std::fclose);
  if (file != "-" && !opened) return OsError("opening", file).As(ErrorCode::kUsage);
  auto objects = ParseAnyEncoding(opened ? opened.get() : stdin);
  if (objects) return objects;
  return objects.error()
      .While(opened ? file : "standard input")
      .As(ErrorCode::kUsage)
      .WithHint(fmt::format("it must be the output of {}", kGetObjects));
}

}  // namespace csi_shim::doctor
