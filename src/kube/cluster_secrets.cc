#include "kube/cluster_secrets.h"

#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "base/text.h"
#include "kube/wire.h"
#include "model/cluster_marks.h"

namespace csi_shim::kube {

std::optional<std::string> SecretsReferenceOf(const Json& csi) {
  const auto spell = [&](std::string_view field) {
    const Json& secret = At(csi, field);
    return secret.is_null() ? "" : TextAt(secret, "namespace") + "/" + TextAt(secret, "name");
  };
  const std::string stage = spell("nodeStageSecretRef");
  const std::string publish = spell("nodePublishSecretRef");
  const std::string expand = spell("nodeExpandSecretRef");
  if (stage.empty() && publish.empty() && expand.empty()) return std::nullopt;
  return fmt::format("{}{},{}{}", kClusterSecretsPrefix, stage, publish,
                     expand.empty() ? "" : "," + expand);
}

Result<Secrets> FetchSecrets(ApiClient& api, std::string_view reference, SecretsUse use,
                             const Call& call) {
  // They are in the order of the uses.
  const auto names = Split(reference.substr(kClusterSecretsPrefix.size()), ',');
  const auto index = static_cast<std::size_t>(use);
  const std::string_view name = index < names.size() ? names[index] : "";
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
