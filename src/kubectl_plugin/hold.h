#pragma once

#include <optional>
#include <set>

#include "kubectl_plugin/commands.h"

namespace csi_shim::kubectl_plugin {

// Keeps a volume's next pods from being made, whoever owns them.
// It is a ValidatingAdmissionPolicy, which also carries the journal from which any later run can
// put everything back. Destroying it does that.
class Hold {
 public:
  struct Journal {
    std::string command;  // The one that finishes this heal.
    std::string node;
    std::string pv;
    std::string claim;  // "<namespace>/<name>". Empty if only Jobs are held.
    Words jobs;         // Likewise. Those that we suspend.
    // In the claim's namespace, such as "ReplicaSet.apps/db". Those that the hold turns away.
    std::set<std::string> controllers;
    Json subject;  // The pod that heal was asked about, without its containers.
  };

  Hold(const Kubectl& kubectl, const std::string& heal_id)
      : kubectl_(kubectl), name_("csi-shim-heal-" + heal_id) {}
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;
  ~Hold() { Release(); }  // NOLINT(bugprone-exception-escape): only if memory runs out.

  // Of every heal in the cluster. None if we may not look.
  static std::vector<Json> JournalsLeft(const Kubectl& kubectl);
  // What a run that was killed has left, if anything.
  std::optional<Journal> FindJournal() const;

  // It returns once the cluster refuses a copy of `user`, a pod with the claim or null. May be
  // repeated for a journal that was found.
  Result<void> Place(const Journal& journal, const Json& user);
  // Takes over the duty to put back.
  void Adopt(const Journal& journal) { journal_ = journal; }
  // False if something is left, which it has then said.
  bool Release();

 private:
  Json Manifests() const;

  const Kubectl& kubectl_;
  std::string name_;
  std::optional<Journal> journal_;
};

}  // namespace csi_shim::kubectl_plugin
