// Finding out, by trying, which volumes the driver accepts.
#pragma once

#include <functional>
#include <vector>

#include "conformance/trial.h"

namespace csi_shim::conformance {

class Kinds {
 public:
  // `finish` cleans up after a trial.
  Kinds(Session& session, std::function<void(Trial&)> finish);

  const std::vector<VolumeKind>& all() const { return kinds_; }
  // For a report, with the filesystem that the driver has chosen.
  std::string NameOf(const VolumeKind& kind) const;

  // For after a plain volume was refused. Tries it without a claim's names, and as a raw block
  // volume. True if that has changed what checks ask for. Only the first call tries.
  bool AskForSomethingElse();
  // For once a volume has come up. Only the first call tries.
  void AddTheOthers();

 private:
  struct Tried {
    Verdict verdict;
    std::string fs_type;  // Empty unless the volume has a filesystem of its own.
  };
  Tried Try(const VolumeKind& kind);

  Session& session_;
  std::function<void(Trial&)> finish_;
  std::vector<VolumeKind> kinds_;
  std::string default_fs_type_;
  bool is_pinned_;
  bool has_asked_ = false;
  bool has_added_ = false;
};

}  // namespace csi_shim::conformance
