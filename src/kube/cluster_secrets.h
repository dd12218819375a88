// Secrets that are kept in the cluster. Records hold only their names.
#pragma once

#include <optional>
#include <string>

#include "kube/api_client.h"
#include "model/secrets.h"

namespace csi_shim::kube {

// What stands for the path of the secrets of a PersistentVolume's spec.csi, if it has any:
// "kubernetes:<namespace>/<stage secret>,<namespace>/<publish secret>".
std::optional<std::string> SecretsReferenceOf(const Json& csi);

// Fetches them afresh. No error quotes a value.
Result<Secrets> FetchSecrets(ApiClient& api, std::string_view reference, SecretsUse use,
                             const Call& call);

}  // namespace csi_shim::kube
