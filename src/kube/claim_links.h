// A path for each claim that outlasts its pods: <root>/claims/<namespace>/<claim>.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "model/request.h"
#include "store/state_root.h"

namespace csi_shim::kube {

AbsolutePath LinkOfClaim(const Layout& layout, const PodClaim& names);

// Keeps each link at a published mount of its claim, and never at a bare directory. Of several
// pods with one claim it prefers a writer, and then the one it has. For one thread at a time.
class ClaimLinks {
 public:
  explicit ClaimLinks(const StateRoot& root) : root_(root) {}

  // These are now all that are published of the volume. Follow it with Update.
  void Note(const VolumeKey& key, const std::vector<DesiredMount>& published);
  // The next Update then looks at every link on the disk, such as an earlier daemon's.
  void ForgetAll();
  Result<void> Update();

 private:
  Result<void> DoubtAll();
  Result<void> UpdateLink(const AbsolutePath& link);

  const StateRoot& root_;
  std::map<AbsolutePath, std::map<AbsolutePath, bool>> targets_;  // By link: whether each writes.
  std::multimap<VolumeKey, std::pair<AbsolutePath, AbsolutePath>> noted_;  // Links and targets.
  std::set<AbsolutePath> doubted_;
  bool doubts_all_ = false;
};

}  // namespace csi_shim::kube
