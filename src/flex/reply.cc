#include "flex/reply.h"

#include <array>
#include <set>

#include "base/document.h"
#include "base/text.h"

namespace csi_shim::flex {
namespace {

using Kind = DocumentNode::Kind;

struct CapabilityKey {
  std::string_view name;
  bool Capabilities::* field;
};

constexpr auto kCapabilityKeys = std::to_array<CapabilityKey>({
    {"attach", &Capabilities::attach},
    {"fsGroup", &Capabilities::fs_group},
    {"requiresFSResize", &Capabilities::requires_fs_resize},
    {"supportsMetrics", &Capabilities::supports_metrics},
});

// Kubelet would take the last of "status" and "Status". Which one the driver meant is a guess.
Result<void> CheckKeysDiffer(const DocumentNode& object) {
  std::set<std::string> keys;
  for (const DocumentNode& field : object.children) {
    if (!keys.insert(ToLower(field.key)).second)
      return Failed("line {}: duplicate key", field.line);
  }
  return {};
}

// A null counts as absent.
const DocumentNode* FieldOf(const DocumentNode& object, std::string_view key) {
  for (const DocumentNode& field : object.children) {
    if (field.kind != Kind::kNull && ToLower(field.key) == ToLower(key)) return &field;
  }
  return nullptr;
}

Result<void> ReadField(const DocumentNode& object, std::string_view key, std::string& value) {
  const DocumentNode* field = FieldOf(object, key);
  if (field == nullptr) return {};
  if (field->kind != Kind::kText || !field->quoted) return Failed("its {} is not a string", key);
  value = field->text;
  return {};
}

Result<void> ReadField(const DocumentNode& object, std::string_view key, bool& value) {
  const DocumentNode* field = FieldOf(object, key);
  if (field == nullptr) return {};
  if (field->quoted || (field->text != "true" && field->text != "false")) {
    return Failed("its {} is not true or false, without quotes", key);
  }
  value = field->text == "true";
  return {};
}

}  // namespace

std::vector<std::string> Capabilities::Names() const {
  std::vector<std::string> names;
  for (const auto& [name, field] : kCapabilityKeys) {
    if (this->*field) names.emplace_back(name);
  }
  return names;
}

Result<Reply> ParseReply(std::string_view text) {
  const DocumentNode object = CSI_TRY(ParseJson(text));
  if (object.kind != Kind::kMap) return Failed("it is not a JSON object");
  CSI_TRY(CheckKeysDiffer(object));
  Reply reply;
  CSI_TRY(ReadField(object, "status", reply.status));
  CSI_TRY(ReadField(object, "message", reply.message));
  CSI_TRY(ReadField(object, "device", reply.device));
  CSI_TRY(ReadField(object, "attached", reply.attached));
  if (reply.status.empty()) return Failed("it has no status");
  if (reply.device.find('\0') != std::string::npos) return Failed("its device has a NUL in it");
  if (const DocumentNode* offered = FieldOf(object, "capabilities")) {
    if (offered->kind != Kind::kMap) return Failed("its capabilities are not a JSON object");
    CSI_TRY(CheckKeysDiffer(*offered));
    for (const auto& [name, field] : kCapabilityKeys) {
      CSI_TRY(ReadField(*offered, name, reply.capabilities.*field));
    }
  }
  return reply;
}

}  // namespace csi_shim::flex
