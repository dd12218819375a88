#pragma once

#include <cstdint>

#include "support/sandbox.h"

namespace csi_shim::test {

// A real filesystem of its own in a sandbox, which can be filled, and can lose its power. It needs
// root.
class ScratchDisk {
 public:
  // Makes it, and mounts it at `path`.
  ScratchDisk(const Sandbox& sandbox, AbsolutePath path, const std::string& type,
              std::int64_t mebibytes);

  // Takes every block, for root too, but for about `bytes_left`.
  void Fill(std::int64_t bytes_left = 0) const;
  void MakeRoom() const;

  // What has not been synced is lost, and all later I/O fails.
  void CutPower() const;
  // For after the sandbox's reboot.
  void Mount() const;

 private:
  AbsolutePath image_;
  AbsolutePath path_;
};

}  // namespace csi_shim::test
