// What no mounter that keeps the promises could do without.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "model/layout.h"
#include "model/request.h"

namespace csi_shim::test {

// A bare client: the same calls on one open channel, the same directories, and one durable write
// (temporary file, fsync, rename, directory fsync) for each record. It takes no lock, reads nothing
// and checks nothing. Thread-safe.
class Floor {
 public:
  Floor(const AbsolutePath& root, const AbsolutePath& socket, const std::string& driver);
  Floor(const Floor&) = delete;
  Floor& operator=(const Floor&) = delete;
  ~Floor();

  // With the volume's record and vol_data.json. The removal of that is synced too.
  void Stage(const VolumeId& volume) const;
  void Unstage(const VolumeId& volume) const;

  // With those, the wish and the target's record.
  void Mount(const DesiredMount& mount) const;
  // The withdrawal and the release are each one synced write in place.
  void Unmount(const DesiredMount& mount) const;

 private:
  struct Link;

  AbsolutePath WishOf(const DesiredMount& mount) const;
  void CallUnstage(const VolumeId& volume) const;

  Layout layout_;
  std::unique_ptr<Link> link_;
};

// Runs `work` for each number below `count`, on that many threads.
void InParallel(int threads, int count, const std::function<void(int)>& work);

}  // namespace csi_shim::test
