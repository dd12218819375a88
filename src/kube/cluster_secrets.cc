#include "kube/cluster_secrets.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "kube/wire.h"
#include "volume/cluster_marks.h"

namespace csi_shim::kube {

std::optional<std::string> SecretsReferenceOf(const Json& csi) {
  const auto spell = [&](std::string_view field) {
    const Json& secret = At(csi, field);
    return secret.is_null() ? "" : TextAt(secret, "namespace") + "/" + TextAt(secret, "name");
  };
  const std::string stage = spell("nodeStageSecretRef");
  const std::string publish = spell("nodePublishSecretRef");
  if (stage.empty() && publish.empty()) return std::nullopt;
  return fmt::format("{}{},{}", kClusterSecretsPrefix, stage, publish);
}

Result<Secrets> FetchSecrets(ApiClient& api, std::string_view reference, SecretsUse use,
                             const Call& call) {
  if (use != SecretsUse::kStage && use != SecretsUse::kPublish) return Secrets();
  const auto both = Split(reference.substr(kClusterSecretsPrefix.size()), ',');
  const std::string_view name = use == SecretsUse::kStage ? both.front() : both.back();
  if (name.empty()) return Secrets();
  const auto parts = Split(name, '/');
  const auto secret = api.Get(PathOf(kCoreApi, "secrets", parts.back(), parts.front()), call);
  if (!secret) return secret.error().While(fmt::format("reading the Secret {}", name));
  StringMap values;
  for (const auto& [key, encoded] : MapAt(*secret, "data")) {
    const auto value = DecodeBase64(encoded);
    if (!value || !IsUtf8(*value)) {
      return Usage("the key {} of the Secret {} is not UTF-8, which CSI requires", Quoted(key),
                   name);
    }
    values[key] = *value;
  }
  return Secrets(std::move(values));
}

}  // namespace csi_shim::kube
