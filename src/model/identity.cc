#include "model/identity.h"

#include <algorithm>
#include <cctype>

#include "base/encoding.h"
#include "base/text.h"

namespace csi_shim {
namespace {

constexpr std::size_t kMaxNameLength = 63;

bool IsAlphanumeric(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0; }

bool IsDomainLike(std::string_view name, std::string_view punctuation) {
  const auto is_allowed = [&](char letter) {
    return IsAlphanumeric(letter) || punctuation.find(letter) != std::string_view::npos;
  };
  return !name.empty() && name.size() <= kMaxNameLength && IsAlphanumeric(name.front()) &&
         IsAlphanumeric(name.back()) && std::ranges::all_of(name, is_allowed);
}

}  // namespace

Result<void> CheckDriverName(std::string_view name) {
  const auto parts = Split(name, '/');
  if (parts.size() == 1 && IsDomainLike(name, "-.")) return {};
  if (parts.size() == 2 && IsDomainLike(parts[0], "-.") && IsDomainLike(parts[1], "-._")) return {};
  return Usage("{} is not a driver name", Quoted(name))
      .WithHint(fmt::format("a name is up to {} letters, digits, dots and dashes, with a letter or "
                            "digit at each end",
                            kMaxNameLength));
}

Result<void> CheckHandle(std::string_view handle) {
  if (handle.empty()) return Usage("the volume handle is empty");
  if (handle.size() > kMaxHandleBytes) {
    return Usage("the volume handle is {} bytes long; the limit is {} (4 KiB)", handle.size(),
                 kMaxHandleBytes);
  }
  if (!IsUtf8(handle)) return Usage("the volume handle {} is not UTF-8", Quoted(handle));
  return {};
}

bool IsFlexDriver(std::string_view name) { return name.find('/') != std::string_view::npos; }

std::string FullDriverName(std::string_view name) {
  return std::string(name == "loop" ? kLoopDriverName : name);
}

std::string UniqueName(const VolumeId& volume) {
  if (IsFlexDriver(volume.driver)) return fmt::format("{}/{}", volume.driver, volume.handle);
  return fmt::format("kubernetes.io/csi/{}^{}", volume.driver, volume.handle);
}

std::optional<VolumeId> ParseUniqueName(std::string_view text) {
  constexpr std::string_view kPlugin = "kubernetes.io/csi/";
  const std::size_t caret = text.find('^');
  if (!text.starts_with(kPlugin) || caret == std::string_view::npos) return std::nullopt;
  return VolumeId{std::string(text.substr(kPlugin.size(), caret - kPlugin.size())),
                  std::string(text.substr(caret + 1))};
}

std::string DisplayName(const VolumeId& volume) {
  return Printable(fmt::format("{}/{}", volume.driver, volume.handle));
}

std::string AsArguments(const VolumeId& volume) {
  return fmt::format("--driver {} {}{}", ShellQuoted(volume.driver),
                     volume.handle.starts_with('-') ? "-- " : "", ShellQuoted(volume.handle));
}

Result<VolumeKey> VolumeKey::Of(const VolumeId& volume) {
  CSI_TRY(CheckDriverName(volume.driver));
  CSI_TRY(CheckHandle(volume.handle));
  return FromDirectories(ReplaceAll(volume.driver, "/", "~"), Sha256Hex(volume.handle));
}

VolumeKey VolumeKey::FromDirectories(std::string_view driver, std::string_view volume) {
  VolumeKey key;
  key.driver_ = driver;
  key.volume_ = volume;
  return key;
}

std::string VolumeKey::DriverName() const { return ReplaceAll(driver_, "~", "/"); }

std::string VolumeKey::str() const { return fmt::format("{}/{}", driver_, volume_); }

}  // namespace csi_shim
