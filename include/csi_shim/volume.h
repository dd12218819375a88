// How a volume is named and asked for.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace csi_shim {

using StringMap = std::map<std::string, std::string>;

struct VolumeId {
  std::string driver;  // Such as "ebs.csi.aws.com".
  std::string handle;  // The driver's id for the volume: UTF-8 text of at most 4 KiB.

  friend std::strong_ordering operator<=>(const VolumeId&, const VolumeId&) = default;
};

enum class AccessMode {
  // The CSI modes, which are sent as they are.
  kSingleNodeWriter = 1,
  kSingleNodeReaderOnly,
  kMultiNodeReaderOnly,
  kMultiNodeSingleWriter,
  kMultiNodeMultiWriter,
  kSingleNodeSingleWriter,
  kSingleNodeMultiWriter,
  // The Kubernetes modes whose CSI mode depends on the driver. They are mapped as kubelet does.
  kReadWriteOnce,
  kReadWriteOncePod,
};

// What all users of a volume share. An option left unset is inherited from earlier requests for
// the volume; one that differs from them is refused.
struct VolumeOptions {
  std::optional<bool> block;  // A raw device instead of a filesystem.
  std::optional<std::string> fs_type;
  std::optional<std::vector<std::string>> mount_flags;
  std::optional<AccessMode> access_mode;  // kReadWriteOnce by default.
  std::optional<std::uint32_t> fs_group;  // The group that is given the volume's files.
  std::optional<StringMap> context;
  std::optional<StringMap> publish_context;  // From an attach layer other than ours.
  std::optional<bool> attach;                // False leaves attaching to someone else.

  // Files or directories of secrets. Only the path is stored, and a later one replaces it.
  std::optional<std::string> secrets_path;
  std::optional<std::string> controller_secrets_path;  // When it differs from secrets_path.

  friend bool operator==(const VolumeOptions&, const VolumeOptions&) = default;
};

// What each user of a volume chooses alone.
struct TargetOptions {
  bool read_only = false;
  bool verify = true;  // False for a driver that publishes without mounting.
  StringMap context;   // Added to the volume's context for this publish, such as pod details.
  // Whether a write to the target fails while its mount is missing. Unset, it does, unless an
  // earlier Mount of this target said false.
  std::optional<bool> seal = std::nullopt;
  // For this target's publish, in place of the volume's secrets. No other target gets them.
  std::optional<std::string> publish_secrets_path = std::nullopt;

  friend bool operator==(const TargetOptions&, const TargetOptions&) = default;
};

// Which call secrets are needed for. kController covers attach, detach and the storage itself.
enum class SecretsUse { kStage, kPublish, kNodeExpand, kController };

// The driver's sockets, as "unix:///path", "unix:/path" or a plain path.
struct Endpoints {
  std::string node;        // Empty: find the driver by its name.
  std::string controller;  // Empty: the same as `node`.

  friend bool operator==(const Endpoints&, const Endpoints&) = default;
};

struct InUseReport {
  // Sorted unique names, such as "kubernetes.io/csi/<driver>^<handle>".
  std::vector<std::string> volumes;
  // Staging paths in use by a volume that cannot be named. While there are any, `volumes` is not
  // the whole truth.
  std::vector<std::string> unidentified;
};

}  // namespace csi_shim
