// What the kernel and the data must show after the calls and the writes so far. Every trial keeps
// one, and compare.h holds the machine against it. It looks at nothing itself.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "conformance/driver_socket.h"

namespace csi_shim::conformance {

// What a copy must keep of a file, beside its bytes.
struct FileAttributes {
  time_t modified = 0;
  mode_t mode = 0;
  uid_t owner = 0;

  friend bool operator==(const FileAttributes&, const FileAttributes&) = default;
};

// A volume's last write.
struct Content {
  int write = 0;  // Counted through the run. Zero for a volume that is blank.
  // Of a raw block volume: where the write's second sector is, and a hash of how the volume starts.
  off_t far_offset = 0;
  std::size_t digest = 0;
  std::optional<FileAttributes> attributes;
};

class Model {
 public:
  // A volume, or a snapshot of one.
  struct Volume {
    std::optional<Content> content;   // Unset until the first write to one that we did not create.
    std::string_view copy_check;      // The check about how it came by its content, if by a copy.
    std::int64_t capacity = 0;        // The most that was asked for, or that the driver has given.
    std::int64_t promised_bytes = 0;  // What a workload must see.
    std::string_view size_check;      // The check about that promise.
    bool shows_size = false;          // A directory of a shared disk does not.
    bool exists = false;
  };

  enum class State {
    kLive,
    kGone,
    kUnknown,  // A call has failed, or we have taken the mount away.
    kDead,     // Its FUSE server has died with the driver, and it is still wanted.
  };

  // A staging path or a target.
  struct Place {
    Subject subject;
    bool is_target = false;
    State state = State::kUnknown;
    // How many mounts a step makes is the driver's choice, and no later call may change that.
    std::optional<std::size_t> mounts;
  };

  void Note(const Subject& subject, const Reply& reply);
  // For the volume's places that are live. An empty id stands for every volume.
  void Mark(const std::string& id, State state);

  // How a repeat's reply has differed from the first. Empty if none has. It is told once.
  std::string TakeInconsistency() { return std::exchange(inconsistency_, ""); }

  Volume& volume(const std::string& id) { return volumes_[id]; }
  std::map<AbsolutePath, Place>& places() { return places_; }

 private:
  void NoteCreated(const Subject& subject, const Reply& reply);
  void NoteMountCall(const Subject& subject, const Reply& reply);

  void NoteLasting(const std::string& what, const std::string& said);

  std::map<std::string, std::string> first_said_;
  std::string inconsistency_;
  std::map<std::string, Volume> volumes_;
  std::map<std::string, Volume> snapshots_;
  std::map<AbsolutePath, Place> places_;
};

}  // namespace csi_shim::conformance
