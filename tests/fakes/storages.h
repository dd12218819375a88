// The kinds of storage that real volumes are, for the storage matrix, the sweep and the chaos test.
#pragma once

#include <ostream>
#include <string>
#include <vector>

namespace csi_shim::test {

// The scripts are for a shell. $HANDLE is the volume's, $ID names it on the whole machine,
// $DISK and $DISK2 are its loop devices, $SHARE is a directory that all volumes have in common, and
// $1 is a mount point.
struct Storage {
  std::string name;
  int disks = 1;
  int mebibytes = 16;
  std::string connect = "true";  // After the loop devices are attached. It may be run again.
  std::string format = "true";
  std::string mount;
  std::string disconnect = "true";
  // Makes its backend die or hang. By default its last disk goes; empty if nothing can fail.
  std::string fail =
      R"(d=${DISK2:-$DISK}; truncate -s 0 $(losetup -nO BACK-FILE $d); losetup -c $d)";
  std::string recover = "true";
  bool is_raw = false;
  bool keeps_data = true;
  // It changes the whole machine, or needs modules, so it runs only under packaging/dev/guest.
  bool needs_guest = false;
};

inline void PrintTo(const Storage& storage, std::ostream* out) { *out << storage.name; }

// Those that can run here.
std::vector<Storage> Storages();
Storage StorageNamed(std::string_view name);

}  // namespace csi_shim::test
