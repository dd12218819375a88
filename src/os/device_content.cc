#include "os/device_content.h"

#include <blkid.h>
#include <fcntl.h>

#include <memory>

#include "base/unique_fd.h"

namespace csi_shim {

Result<DeviceContent> ProbeDeviceContent(const std::string& device) {
  const UniqueFd fd(open(device.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!fd) return OsError("opening", device);
  char first_byte = 0;
  const ssize_t count = pread(fd.get(), &first_byte, 1, 0);
  if (count < 0) return OsError("reading", device);
  if (count == 0) return Failed("probing {}: its size is zero", device);

  const std::unique_ptr<blkid_struct_probe, void (*)(blkid_probe)> probe(blkid_new_probe(),
                                                                         blkid_free_probe);
  if (!probe || blkid_probe_set_device(probe.get(), fd.get(), 0, 0) != 0) {
    return Failed("probing {}: libblkid cannot use it", device);
  }
  // A superblock with a bad checksum is still somebody's data.
  blkid_probe_set_superblocks_flags(probe.get(),
                                    BLKID_SUBLKS_TYPE | BLKID_SUBLKS_USAGE | BLKID_SUBLKS_BADCSUM);
  blkid_probe_enable_partitions(probe.get(), 1);

  constexpr int kNothingFound = 1;
  constexpr int kAmbivalent = -2;
  const int outcome = blkid_do_safeprobe(probe.get());
  if (outcome == kNothingFound) return DeviceContent{.kind = DeviceContent::Kind::kBlank};
  if (outcome == kAmbivalent) {
    return Refused("{} has the signatures of several filesystems", device)
        .WithHint("wipefs lists them");
  }
  if (outcome != 0) return Failed("probing {}: libblkid could not read it", device);

  const auto value_of = [&](const char* name) -> std::string {
    const char* value = nullptr;
    return blkid_probe_lookup_value(probe.get(), name, &value, nullptr) == 0 ? value : "";
  };
  const std::string type = value_of("TYPE");
  if (value_of("USAGE") == "filesystem") {
    return DeviceContent{DeviceContent::Kind::kFilesystem, type};
  }
  return DeviceContent{DeviceContent::Kind::kOther, type.empty() ? value_of("PTTYPE") : type};
}

}  // namespace csi_shim
