#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "fakes/disk_driver.h"

namespace csi_shim::test {

struct ChaosVolume {
  std::string handle;
  DiskDriver* driver = nullptr;
  Storage storage;
  AbsolutePath directory;  // All paths at which it is ever mounted for a user lie in here.
};

// Writes without pause wherever it was told that a volume is, and judges what became of the writes
// and the devices. It reads none of csi-shim's records. Thread-safe.
class Oracle {
 public:
  Oracle();

  // csi-shim has confirmed `volume` at `path`, or a container has taken it from such a path.
  void Admit(const AbsolutePath& path, const ChaosVolume& volume);
  // Returns once no write to it is under way.
  void Dismiss(const AbsolutePath& path);
  bool IsAdmitted(const AbsolutePath& path) const;

  // For when the driver is told to detach it.
  void JudgeDetach(const ChaosVolume& volume);
  // For when nothing is mounted or admitted. It mounts the volume at `scratch`.
  void Audit(const ChaosVolume& volume, const AbsolutePath& scratch);

  std::vector<std::string> violations() const;
  std::size_t writes() const;

 private:
  void WriteUntil(const std::stop_token& stop);
  // These two need the mutex.
  void Write(const AbsolutePath& path, const ChaosVolume& volume);
  bool ShowsAnother(const AbsolutePath& path, const ChaosVolume& volume);

  mutable std::mutex mutex_;
  std::map<AbsolutePath, const ChaosVolume*> admitted_;
  std::map<std::string, std::set<std::string>> acknowledged_;  // Lines, by handle.
  std::set<std::string> violations_;
  std::jthread writer_;
};

}  // namespace csi_shim::test
