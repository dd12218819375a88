#pragma once

#include <set>
#include <string_view>
#include <vector>

#include "conformance/driver_socket.h"
#include "model/host.h"

namespace csi_shim::conformance {

// What one check has brought about, or may have, and so has to undo.
class Footprint {
 public:
  Result<void> MakeDirectories(const AbsolutePath& path);
  Result<void> WriteFile(const AbsolutePath& path, std::string_view content);
  // Makes the staging directory, or the target's parent, as a caller must.
  Result<void> PrepareFor(Rpc rpc, const Subject& subject);

  void Note(const Subject& subject, const Reply& reply);

  void NoteDisks(const std::vector<BlockDevice>& disks);
  // The driver has made these, by the names that it has for them.
  void NoteDriversFiles(const std::vector<AbsolutePath>& files);
  void Merge(const Footprint& other);

  // By what one can tell, once all is undone, that something was left of it.
  struct Traces {
    std::set<std::string> names;  // And ids, of what was made.
    std::vector<BlockDevice> disks;
    std::set<AbsolutePath> drivers_files;
  };
  const Traces& traces() const { return traces_; }

  // A call that may be in effect. What was made by a call that got no answer has no id.
  struct Effect {
    Rpc step;
    std::string key;
    Subject subject;
  };
  // In the order in which to undo them: publishes, stages, attachments, and what was made, since
  // each of those can depend on an earlier one, from the newest.
  std::vector<Effect> Outstanding() const;
  const std::set<AbsolutePath>& targets() const { return targets_; }

  // Unlinks the files that we wrote, and removes targets and our directories if they are empty.
  void RemoveOwnFiles() const;

 private:
  std::vector<Effect> effects_;
  std::set<AbsolutePath> targets_;
  std::set<AbsolutePath> paths_;
  Traces traces_;
};

}  // namespace csi_shim::conformance
