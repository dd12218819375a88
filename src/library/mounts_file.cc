#include "library/mounts_file.h"

#include <algorithm>
#include <map>

#include "base/document.h"
#include "base/text.h"
#include "library/user_input.h"
#include "model/options.h"
#include "reconcile/desired_rules.h"

namespace csi_shim {
namespace {

using NodeKind = DocumentNode::Kind;

Error AtLine(const DocumentNode& node, const Error& error) {
  if (error.message.starts_with("line ")) return error;
  return error.While(fmt::format("line {}", node.line)).As(ErrorCode::kUsage);
}

Result<std::string> TextOf(const DocumentNode& node, std::string_view name) {
  if (node.kind == NodeKind::kText) return node.text;
  if (node.kind != NodeKind::kNull) return AtLine(node, Usage("{} must be text", name));
  return AtLine(node,
                Usage("{} has no value", name).WithHint("if it is the text null or ~, quote it"));
}

Result<bool> BooleanOf(const DocumentNode& node) {
  if (const auto value = ParseBoolean(CSI_TRY(TextOf(node, node.key)))) return *value;
  return Usage("{} must be true or false", node.key);
}

Result<std::vector<std::string>> ListOf(const DocumentNode& node) {
  if (node.kind != NodeKind::kList) return Usage("{} must be a list, such as [a, b]", node.key);
  std::vector<std::string> items;
  items.reserve(node.children.size());
  for (const DocumentNode& item : node.children) items.push_back(CSI_TRY(TextOf(item, node.key)));
  return items;
}

Result<StringMap> MapOf(const DocumentNode& node) {
  if (node.kind != NodeKind::kMap)
    return Usage("{} must be a map, such as {{key: value}}", node.key);
  StringMap entries;
  for (const DocumentNode& entry : node.children) {
    // Not named, since {password:secret} is all key.
    if (entry.kind == NodeKind::kNull) {
      return AtLine(entry, Usage("a key of {} has no value", node.key))
          .WithHint("put a space after the colon, and quote the text null or ~");
    }
    std::string value = CSI_TRY(TextOf(entry, "a value of " + node.key));
    entries[entry.key] = std::move(value);
  }
  return entries;
}

Error UnknownKey(const DocumentNode& node, const std::vector<std::string_view>& known) {
  const Error error = AtLine(node, Usage("unknown key {}", Quoted(node.key)));
  if (const auto nearest = Nearest(node.key, known)) {
    return error.WithHint(fmt::format("did you mean {}?", *nearest));
  }
  return error.WithHint("the keys here are " + Join({known.begin(), known.end()}, ", "));
}

class EntryReader {
 public:
  EntryReader(const AbsolutePath& directory, DesiredMount& mount)
      : directory_(directory), mount_(mount) {}

  Result<void> ReadField(const DocumentNode& field) {
    MountRequest& request = mount_.request;
    const std::string& key = field.key;
    if (std::ranges::count(MountKeys(), key) == 0) return UnknownKey(field, MountKeys());
    CSI_TRY(CheckIsOneLine(field));
    if (std::ranges::count(kTargetOptions, key, &TargetOption::key) > 0) {
      return ForEachTargetOption(
          request.target_options, [&](const TargetOption& option, auto& value) {
            return option.key == key ? ReadOption(option, field, value) : Result<void>();
          });
    }
    if (key == "thisBootOnly") {
      if (CSI_TRY(BooleanOf(field))) mount_.only_in_boot.emplace();
      return {};
    }
    for (const VolumeOption& option : kVolumeOptions) {
      const auto read = [&](auto member) {
        return ReadOption(option, field, request.options.*member);
      };
      if (option.key == key) return std::visit(read, option.member);
    }
    const std::string text = CSI_TRY(TextOf(field, key));
    if (key == "driver") {
      request.volume.driver = FullDriverName(text);
      return CheckDriverName(text);
    }
    if (key == "volume") {
      request.volume.handle = text;
      return CheckHandle(text);
    }
    if (key == "target") return Assign(request.target, AbsolutePath::Parse(text));
    std::string& endpoint = key == "endpoint" ? mount_.endpoints.node : mount_.endpoints.controller;
    if (!text.empty()) endpoint = CSI_TRY(Anchored(text));
    return {};
  }

 private:
  template <typename T>
  Result<void> ReadOption(const auto& option, const DocumentNode& field,
                          std::optional<T>& value) const {
    if constexpr (std::is_same_v<T, bool>) {
      return Assign(value, BooleanOf(field));
    } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
      return Assign(value, ListOf(field));
    } else if constexpr (std::is_same_v<T, StringMap>) {
      return Assign(value, MapOf(field));
    } else {
      const std::string text = CSI_TRY(TextOf(field, field.key));
      if (!option.IsPath()) return ParseOption(text, value);
      return text.empty() ? Result<void>() : ParseOption(CSI_TRY(Anchored(text)), value);
    }
  }

  template <typename Field, typename Value>
  static Result<void> Assign(Field& field, Result<Value> value) {
    field = CSI_TRY(std::move(value));
    return {};
  }

  Result<std::string> Anchored(const std::string& path) const {
    CSI_TRY(CheckNeedsNoShell(path));
    const bool is_address = path.starts_with("unix:") || path.find("://") != std::string::npos;
    return path.starts_with('/') || is_address ? path : fmt::format("{}/{}", directory_, path);
  }

  const AbsolutePath& directory_;
  DesiredMount& mount_;
};

Result<DesiredMount> ReadEntry(const DocumentNode& entry, const AbsolutePath& directory) {
  if (entry.kind != NodeKind::kMap) return Usage("a mount must have driver, volume and target");
  DesiredMount mount;
  for (const DocumentNode& field : entry.children) {
    if (const auto read = ReadMountKey(field, directory, mount); !read)
      return AtLine(field, read.error());
  }
  for (const char* required : {"driver", "volume", "target"}) {
    if (entry.Find(required) == nullptr) return Usage("this mount has no {}", required);
  }
  return Normalize(std::move(mount));
}

Result<const DocumentNode*> FindMountList(const DocumentNode& document) {
  const auto none = [](const Error& error) {
    return error.WithHint("to want no mounts, write: mounts: []");
  };
  if (document.kind == NodeKind::kNull) return none(Usage("line 1: it is empty"));
  if (document.kind != NodeKind::kMap) return AtLine(document, Usage("it must start with mounts:"));
  for (const DocumentNode& field : document.children) {
    // As in a Compose file, such a key holds what anchors share.
    if (field.key != "mounts" && !field.key.starts_with("x-")) return UnknownKey(field, {"mounts"});
  }
  const DocumentNode* list = document.Find("mounts");
  if (list == nullptr || list->kind != NodeKind::kList) {
    return none(AtLine(list != nullptr ? *list : document, Usage("mounts must be a list")));
  }
  if (list->children.size() > kMostMounts) {
    return AtLine(list->children[kMostMounts], Usage("there are over 100,000 mounts"));
  }
  return list;
}

}  // namespace

const std::vector<std::string_view>& MountKeys() {
  static const auto keys = [] {
    std::vector<std::string_view> all = {
        "driver", "volume", "target", "endpoint", "controllerEndpoint", "thisBootOnly"};
    for (const VolumeOption& option : kVolumeOptions) all.push_back(option.key);
    for (const TargetOption& option : kTargetOptions) all.push_back(option.key);
    return all;
  }();
  return keys;
}

Result<void> ReadMountKey(const DocumentNode& field, const AbsolutePath& directory,
                          DesiredMount& mount) {
  return EntryReader(directory, mount).ReadField(field);
}

Result<std::vector<DesiredMount>> ParseMountsFile(std::string_view bytes,
                                                  const AbsolutePath& directory) {
  const DocumentNode document = CSI_TRY(ParseYamlOrJson(bytes));
  const DocumentNode* list = CSI_TRY(FindMountList(document));
  std::vector<DesiredMount> mounts;
  std::map<AbsolutePath, int> lines;
  for (const DocumentNode& entry : list->children) {
    auto mount = ReadEntry(entry, directory);
    if (!mount) return AtLine(entry, mount.error());
    const DocumentNode& target = *entry.Find("target");
    if (const auto [first, is_new] = lines.emplace(mount->request.target, target.line); !is_new) {
      return AtLine(target, Usage("duplicate target {}, which line {} has too",
                                  Printable(first->first.str()), first->second));
    }
    mounts.push_back(std::move(*mount));
  }
  return mounts;
}

}  // namespace csi_shim
