#include "kube/rig/stand_in_attacher.h"

#include <nlohmann/json.hpp>

#include "kube/wire.h"

namespace csi_shim::test {

using kube::Json;
using kube::kStorageApi;
using kube::PathOf;
using kube::TextAt;

StandInAttacher::StandInAttacher(kube::ApiClient& api, Controller controller)
    : api_(api),
      controller_(std::move(controller)),
      queue_(
          [this](const std::string& name, std::stop_token stop) {
            return Sync(name, {.stop = stop}) ? RunOutcome::kDone : RunOutcome::kFailed;
          },
          {.scheduling = {.max_running_per_group = 4, .backoff = {Duration(20), Duration(500)}}}),
      attachments_(api, {.collection = PathOf(kStorageApi, "volumeattachments"),
                         .on_change = [this](const std::string& name) {
                           queue_.Mark(name, "", OnBackoff::kReset);
                         }}) {
  attachments_.Start();
}

// Notes on the object what its detach will need.
Result<Json> StandInAttacher::Adopt(const std::string& path, const Json& attachment,
                                    const Call& call) {
  const Json volume =
      CSI_TRY(api_.Get(PathOf(kube::kCoreApi, "persistentvolumes",
                              TextAt(attachment, "spec.source.persistentVolumeName")),
                       call));
  const Json node =
      CSI_TRY(api_.Get(PathOf(kStorageApi, "csinodes", TextAt(attachment, "spec.nodeName")), call));
  for (const Json& driver : kube::ListAt(node, "spec.drivers")) {
    if (TextAt(driver, "name") != TextAt(attachment, "spec.attacher")) continue;
    Json adopted = attachment;
    adopted["metadata"]["finalizers"].push_back("test.example/attacher");
    adopted["metadata"]["annotations"] = {{"handle", TextAt(volume, "spec.csi.volumeHandle")},
                                          {"node", TextAt(driver, "nodeID")}};
    return api_.Replace(path, adopted, call);
  }
  return Retry("the CSINode lacks the driver");
}

Result<void> StandInAttacher::Sync(const std::string& name, const Call& call) {
  const std::string path = PathOf(kStorageApi, "volumeattachments", name);
  auto read = api_.Get(path, call);
  if (kube::FailedWith(read, kube::kNotFound)) return {};
  Json attachment = CSI_TRY(std::move(read));
  const bool attach = kube::At(attachment, "metadata.deletionTimestamp").is_null();
  if (attach && kube::FlagAt(attachment, "status.attached")) return {};
  if (kube::ListAt(attachment, "metadata.finalizers").empty()) {
    attachment = CSI_TRY(Adopt(path, attachment, call));
  }
  const std::string node_id = TextAt(attachment, "metadata.annotations.node");
  controller_(TextAt(attachment, "metadata.annotations.handle"), node_id, attach);
  if (attach) {
    attachment["status"] = {{"attached", true}, {"attachmentMetadata", {{kContextKey, node_id}}}};
  } else {
    attachment["metadata"].erase("finalizers");
  }
  CSI_TRY(api_.Replace(attach ? path + "/status" : path, attachment, call));
  return {};
}

}  // namespace csi_shim::test
