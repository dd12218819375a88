// What a file of Kubernetes objects says of one volume, with no cluster. Values in, values out.
// Errors are kUsage, and quote no value that could be a credential.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/document.h"
#include "model/driver.h"

namespace csi_shim::kube {

struct Translation {
  VolumeId volume;  // A StorageClass gives no handle.
  VolumeOptions options;
  TargetOptions target_options;
  StorageRequest storage;
  StringMap snapshot_parameters;
  std::string data_source;              // What a claim is to be a copy of. Or empty.
  std::vector<std::string> unhonoured;  // Each names a field, and says what becomes of it.
};

struct Manifest {
  std::vector<DocumentNode> objects;
  // The paths of its secrets are this, "#" and a Secret's name. Unset leaves them to the caller.
  std::optional<std::string> path;
};

// Of the PersistentVolume that has that name or handle, or is bound to the claim of that name.
Result<Translation> TranslateVolume(const Manifest& manifest, std::string_view name);

// Of the StorageClass, and of the claim of that name or the only claim, if there is one.
Result<Translation> TranslateClass(const Manifest& manifest, std::string_view name);

}  // namespace csi_shim::kube
