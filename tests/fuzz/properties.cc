#include "fuzz/properties.h"

#include <algorithm>

#include "base/document.h"
#include "base/text.h"

namespace csi_shim::test {
namespace {

bool HoldsSecret(std::string_view text) { return text.find(kSecret) != std::string_view::npos; }

bool HasSecretInTheOpen(const DocumentNode& node,
                        std::initializer_list<std::string_view> secret_keys) {
  if (std::ranges::count(secret_keys, node.key) > 0) return false;
  return HoldsSecret(node.key) || HoldsSecret(node.text) ||
         std::ranges::any_of(node.children, [&](const DocumentNode& child) {
           return HasSecretInTheOpen(child, secret_keys);
         });
}

}  // namespace

void Require(bool holds, std::string_view property) {
  if (!holds) throw BrokenProperty(fmt::format("it is not true that {}", property));
}

void RequireClear(const Error& error) {
  const std::string said = Describe(error);
  Require(!error.message.empty(), "an error has a message");
  Require(Printable(said) == said, "an error is printable: " + Printable(said));
}

void RequireDiscreet(const Error& error) {
  RequireClear(error);
  Require(!HoldsSecret(Describe(error)), "an error shows no secret: " + Describe(error));
}

void RequireDiscreet(const Error& error, std::string_view input,
                     std::initializer_list<std::string_view> secret_keys) {
  RequireClear(error);
  if (!HoldsSecret(Describe(error))) return;
  const auto document = ParseYamlOrJson(input);
  const bool may_show = document ? HasSecretInTheOpen(*document, secret_keys)
                                 : error.message.find("duplicate key") != std::string::npos;
  if (!may_show) RequireDiscreet(error);
}

}  // namespace csi_shim::test
