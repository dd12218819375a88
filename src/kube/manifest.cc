#include "kube/manifest.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "base/units.h"
#include "kube/pod_mounts.h"
#include "model/identity.h"
#include "store/manifest_file.h"

namespace csi_shim::kube {
namespace {

using Objects = std::vector<const DocumentNode*>;
using Keys = std::initializer_list<std::string_view>;

constexpr std::string_view kProvisionersPrefix = "csi.storage.k8s.io/";

// Every value is text as it was typed, but for the few that the API has as booleans.
Json AsApiObject(const DocumentNode* node) {
  if (node == nullptr || node->kind == DocumentNode::Kind::kNull) return nullptr;
  if (node->kind == DocumentNode::Kind::kText) {
    const auto flag = ParseBoolean(node->text);
    return flag && (node->key == "attachRequired" || node->key == "podInfoOnMount" ||
                    node->key == "requiresRepublish")
               ? Json(*flag)
               : Json(node->text);
  }
  Json json = node->kind == DocumentNode::Kind::kMap ? Json::object() : Json::array();
  for (const DocumentNode& child : node->children)
    (json.is_object() ? json[child.key] : json.emplace_back()) = AsApiObject(&child);
  return json;
}

// Reading it as empty would mount without what it says.
Result<void> CheckShape(const DocumentNode& object, std::string_view path,
                        DocumentNode::Kind kind) {
  const DocumentNode* field = FieldAt(object, path);
  const auto is_text = [](const DocumentNode& child) {
    return child.kind == DocumentNode::Kind::kText;
  };
  if (field == nullptr || (field->kind == kind && std::ranges::all_of(field->children, is_text)))
    return {};
  return Usage("line {}: {} must be {}", field->line, path,
               kind == DocumentNode::Kind::kMap    ? "a map with text for each key"
               : kind == DocumentNode::Kind::kList ? "a list of texts"
                                                   : "text");
}

Result<void> CheckUse(const DocumentNode& object) {
  CSI_TRY(CheckShape(object, "spec.accessModes", DocumentNode::Kind::kList));
  const DocumentNode* mode = FieldAt(object, "spec.volumeMode");
  if (mode == nullptr || mode->text == "Block" || mode->text == "Filesystem") return {};
  return Usage("line {}: volumeMode is Block or Filesystem", mode->line);
}

Objects OfKind(const Manifest& manifest, std::string_view kind, std::string_view path = "",
               std::string_view value = "") {
  Objects found;
  for (const DocumentNode& object : manifest.objects) {
    if (TextIn(object, "kind") == kind && (path.empty() || TextIn(object, path) == value))
      found.push_back(&object);
  }
  return found;
}

Error NoneOrSeveral(const Manifest& manifest, std::string_view kind, std::string_view name) {
  std::vector<std::string> names;
  for (const DocumentNode* object : OfKind(manifest, kind))
    names.push_back(Quoted(TextIn(*object, "metadata.name")));
  if (names.empty()) return Usage("it has no {}", kind);
  names.resize(std::min<std::size_t>(names.size(), 10));
  return Usage("it has no one {} for {}", kind, Quoted(name))
      .WithHint("it has " + Join(names, ", "));
}

class Translator {
 public:
  Translator(const Manifest& manifest, std::string_view name) : manifest_(manifest), name_(name) {}

  Result<Translation> OfVolume(const DocumentNode& volume) && {
    if (FieldAt(volume, "spec.csi") == nullptr)
      return Usage("line {}: the PersistentVolume is not a CSI volume", volume.line);
    CSI_TRY(CheckUse(volume));
    CSI_TRY(CheckShape(volume, "spec.mountOptions", DocumentNode::Kind::kList));
    CSI_TRY(CheckShape(volume, "spec.csi.volumeAttributes", DocumentNode::Kind::kMap));
    result_.volume = {TextIn(volume, "spec.csi.driver"), TextIn(volume, "spec.csi.volumeHandle")};
    if (result_.volume.handle.empty())
      return Usage("line {}: spec.csi has no volumeHandle", volume.line);
    CSI_TRY(TakeOptions(volume, AsApiObject(&volume)));
    if (const DocumentNode* flag = FieldAt(volume, "spec.csi.readOnly")) {
      const auto read_only = ParseBoolean(flag->text);
      if (!read_only) return Usage("line {}: readOnly is true or false", flag->line);
      result_.target_options.read_only = *read_only;
    }
    NameOthers(volume, "spec",
               {"accessModes", "capacity", "claimRef", "csi", "mountOptions",
                "persistentVolumeReclaimPolicy", "storageClassName", "volumeMode"});
    NameOthers(volume, "spec.csi",
               {"driver", "volumeHandle", "fsType", "readOnly", "volumeAttributes",
                "nodeStageSecretRef", "nodePublishSecretRef", "nodeExpandSecretRef",
                "controllerPublishSecretRef", "controllerExpandSecretRef"});
    const auto secret = [&](std::string_view use) {
      const std::string field = fmt::format("spec.csi.{}SecretRef", use);
      return NamedSecret{field, TextIn(volume, field + ".namespace"),
                         TextIn(volume, field + ".name")};
    };
    result_.options.secrets_path = CSI_TRY(OnePath({secret("nodeStage"), secret("nodeExpand")}));
    result_.target_options.publish_secrets_path = CSI_TRY(OnePath({secret("nodePublish")}));
    result_.options.controller_secrets_path =
        CSI_TRY(OnePath({secret("controllerPublish"), secret("controllerExpand")}));
    return std::move(result_);
  }

  // It is read as the PersistentVolume that a provisioner would make of the two.
  Result<Translation> OfClass(const DocumentNode& storage_class, const DocumentNode* claim) && {
    CSI_TRY(CheckShape(storage_class, "parameters", DocumentNode::Kind::kMap));
    CSI_TRY(CheckShape(storage_class, "mountOptions", DocumentNode::Kind::kList));
    result_.volume.driver = TextIn(storage_class, "provisioner");
    const Json fields = AsApiObject(&storage_class);
    StringMap& parameters = result_.storage.parameters = MapAt(fields, "parameters");
    Json volume = {{"spec",
                    {{"mountOptions", At(fields, "mountOptions")},
                     {"csi", {{"fsType", TakeReserved(parameters, "fstype")}}}}}};
    if (claim != nullptr) CSI_TRY(TakeClaim(*claim, volume["spec"]));
    CSI_TRY(TakeOptions(storage_class, volume));
    if (claim == nullptr) result_.options.block.reset();
    TakeTopology(storage_class, fields);
    NameOthers(storage_class, "",
               {"apiVersion", "kind", "metadata", "provisioner", "parameters", "mountOptions",
                "allowedTopologies", "allowVolumeExpansion", "volumeBindingMode", "reclaimPolicy"});
    if (TextIn(storage_class, "reclaimPolicy") == "Retain")
      Name(*storage_class.Find("reclaimPolicy"), "reclaimPolicy",
           "`delete` deletes the data unless the volume is protected");
    const auto secret = [&](std::string_view use) {
      const std::string key = fmt::format("{}-secret-name", use);
      return NamedSecret{key, TakeReserved(parameters, key + "space"),
                         TakeReserved(parameters, key)};
    };
    result_.options.secrets_path =
        CSI_TRY(OnePath({secret("node-stage"), secret("node-publish"), secret("node-expand")}));
    result_.options.controller_secrets_path =
        CSI_TRY(OnePath({secret("provisioner"), secret("controller-publish"),
                         secret("controller-expand"), secret("controller-modify")}));
    for (const DocumentNode* of_snapshots :
         OfKind(manifest_, "VolumeSnapshotClass", "driver", result_.volume.driver)) {
      result_.snapshot_parameters = MapAt(AsApiObject(of_snapshots), "parameters");
      std::erase_if(result_.snapshot_parameters,
                    [](const auto& one) { return one.first.starts_with(kProvisionersPrefix); });
    }
    return std::move(result_);
  }

 private:
  struct NamedSecret {
    std::string field;
    std::string space;
    std::string name;
  };

  static std::string TakeReserved(StringMap& parameters, std::string_view key) {
    const auto entry = parameters.extract(fmt::format("{}{}", kProvisionersPrefix, key));
    return entry ? entry.mapped() : "";
  }

  void Name(const DocumentNode& field, std::string_view path, std::string_view instead = "") {
    result_.unhonoured.push_back(fmt::format("line {}: {} is not honoured{}{}", field.line,
                                             Printable(path), instead.empty() ? "" : ": ",
                                             instead));
  }

  void NameOthers(const DocumentNode& object, std::string_view path, Keys known) {
    const DocumentNode* map = path.empty() ? &object : FieldAt(object, path);
    for (const DocumentNode& field : map == nullptr ? std::vector<DocumentNode>() : map->children) {
      if (std::ranges::count(known, field.key) == 0 && field.kind != DocumentNode::Kind::kNull)
        Name(field, fmt::format("{}{}{}", path, path.empty() ? "" : ".", field.key));
    }
  }

  Result<void> TakeOptions(const DocumentNode& object, const Json& volume) {
    const auto at_line = [&](const Error& error) {
      return error.While(fmt::format("line {}", object.line));
    };
    if (result_.volume.driver.starts_with("kubernetes.io/"))
      return at_line(
          Usage("{} is built into Kubernetes, and no CSI driver", Quoted(result_.volume.driver)));
    if (const auto valid = CheckDriverName(result_.volume.driver); !valid)
      return at_line(valid.error());
    const Objects drivers = OfKind(manifest_, "CSIDriver", "metadata.name", result_.volume.driver);
    const Json driver = drivers.empty() ? Json() : AsApiObject(drivers.front());
    const auto options = OptionsOfVolume(volume, driver);
    if (!options) return at_line(options.error());
    result_.options = *options;
    for (const char* field :
         {"spec.podInfoOnMount", "spec.requiresRepublish", "spec.tokenRequests"}) {
      if (FlagAt(driver, field) || !ListAt(driver, field).empty())
        Name(*FieldAt(*drivers.front(), field), field, "there is no pod");
    }
    return {};
  }

  Result<void> TakeClaim(const DocumentNode& claim, Json& spec) {
    CSI_TRY(CheckUse(claim));
    for (const char* key : {"accessModes", "volumeMode"})
      spec[key] = AsApiObject(FieldAt(claim, fmt::format("spec.{}", key)));
    if (const DocumentNode* size = FieldAt(claim, "spec.resources.requests.storage")) {
      const auto bytes = ParseQuantity(size->text);
      if (!bytes) return bytes.error().While(fmt::format("line {}", size->line));
      result_.storage.bytes = *bytes;
    }
    result_.data_source = TextIn(claim, "spec.dataSourceRef.name");
    if (result_.data_source.empty()) result_.data_source = TextIn(claim, "spec.dataSource.name");
    NameOthers(claim, "spec",
               {"accessModes", "volumeMode", "resources", "storageClassName", "dataSource",
                "dataSourceRef"});
    NameOthers(claim, "spec.resources", {"requests"});
    return {};
  }

  void TakeTopology(const DocumentNode& storage_class, const Json& fields) {
    const Json& terms = ListAt(fields, "allowedTopologies");
    if (terms.empty()) return;
    bool is_one_place = terms.size() == 1;
    for (const Json& segment : ListAt(terms.front(), "matchLabelExpressions")) {
      const auto values = TextsAt(segment, "values");
      is_one_place &= values.size() == 1;
      if (is_one_place) result_.storage.topology[TextAt(segment, "key")] = values.front();
    }
    if (is_one_place) return;
    result_.storage.topology.clear();
    Name(*storage_class.Find("allowedTopologies"), "allowedTopologies",
         "it allows several places, so the volume is made for this node");
  }

  // A volume has one set of secrets for its node, and one for its controller.
  Result<std::optional<std::string>> OnePath(const std::vector<NamedSecret>& named) {
    std::optional<std::string> path;
    for (auto [field, space, name] : named) {
      if (name.empty() || !manifest_.path) continue;
      name = ReplaceAll(ReplaceAll(name, "${pvc.name}", name_), "${pv.name}", name_);
      const std::string reference = space.empty() || space.find('$') != std::string::npos
                                        ? name
                                        : fmt::format("{}/{}", space, name);
      const std::string own = *manifest_.path + "#" + reference;
      if (path && path != own) {
        result_.unhonoured.push_back(fmt::format("{} is not honoured: that call gets the Secret {}",
                                                 field,
                                                 Printable(path->substr(path->rfind('#') + 1))));
      } else if (CSI_TRY(FindSecret(manifest_.objects, reference)) == nullptr) {
        return Usage("it has no Secret {}, which {} names", Quoted(reference), field)
            .WithHint("add that to the file, or give the secrets apart", {.option = "secrets"});
      } else {
        path = own;
      }
    }
    return path;
  }

  const Manifest& manifest_;
  std::string name_;
  Translation result_;
};

}  // namespace

Result<Translation> TranslateVolume(const Manifest& manifest, std::string_view name) {
  Objects found;
  for (const char* path : {"metadata.name", "spec.csi.volumeHandle", "spec.claimRef.name"}) {
    if (found.empty()) found = OfKind(manifest, "PersistentVolume", path, name);
  }
  if (found.size() != 1) return NoneOrSeveral(manifest, "PersistentVolume", name);
  return Translator(manifest, name).OfVolume(*found.front());
}

Result<Translation> TranslateClass(const Manifest& manifest, std::string_view name) {
  Objects claims = OfKind(manifest, "PersistentVolumeClaim", "metadata.name", name);
  if (claims.empty()) claims = OfKind(manifest, "PersistentVolumeClaim");
  if (claims.size() > 1 && !name.empty())
    return NoneOrSeveral(manifest, "PersistentVolumeClaim", name);
  const DocumentNode* claim = claims.empty() || name.empty() ? nullptr : claims.front();

  const std::string wanted = claim == nullptr ? "" : TextIn(*claim, "spec.storageClassName");
  Objects classes = wanted.empty() ? OfKind(manifest, "StorageClass")
                                   : OfKind(manifest, "StorageClass", "metadata.name", wanted);
  if (classes.size() > 1) {
    std::erase_if(classes, [](const DocumentNode* one) {
      return MapAt(AsApiObject(one),
                   "metadata.annotations")["storageclass.kubernetes.io/is-default-class"] != "true";
    });
  }
  if (classes.size() != 1)
    return NoneOrSeveral(manifest, "StorageClass", wanted.empty() ? name : wanted);
  return Translator(manifest, name).OfClass(*classes.front(), claim);
}

}  // namespace csi_shim::kube
