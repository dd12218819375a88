#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "conformance/footprint.h"
#include "conformance/session.h"
#include "conformance/verdict.h"

namespace csi_shim::conformance {

// One run of one check: its own directory, the calls that it made, and what they left to undo.
//
// A hang, a dead driver or an interruption is a mishap. It overrules the check's own verdict, and
// from then on calls are not sent and answer CANCELLED, so checks need not look out for it.
class Trial {
 public:
  Trial(Session& session, std::string_view check);

  Session& session() { return session_; }
  const Options& options() const { return session_.options; }
  const Abilities& abilities() const { return session_.abilities.value(); }
  const std::string& check() const { return check_; }
  const AbsolutePath& directory() const { return directory_; }
  Footprint& footprint() { return footprint_; }
  const std::vector<std::string>& calls() const { return calls_; }
  const Verdict& mishap() const { return mishap_; }

  // Makes the directories that are the caller's to make, and waits out ABORTED.
  Reply Send(Rpc rpc, const Subject& subject = {});
  Reply SendOn(DriverSocket& socket, Rpc rpc, const Subject& subject = {});
  // The same request on several threads at once. Nothing is waited out.
  std::vector<Reply> SendTogether(Rpc rpc, const Subject& subject, int copies);
  // Gives up on the call after `deadline`.
  Reply SendAndAbandon(Rpc rpc, const Subject& subject, Duration deadline);

  // Adds what the check itself did to the list of calls.
  void Note(std::string action);
  void Pause(Duration duration) const;

  // The limit for any wait. Unset after a mishap, or if `what` has hung before.
  std::optional<Call> CallFor(std::string_view what);
  void NoteHang(std::string_view what, Duration limit);

  // Lets calls be sent again, whatever has happened so far, and deaf to the request to stop.
  void BeginCleanUp();

 private:
  std::optional<Call> Prepare(Rpc rpc, const Subject& subject);
  void Record(const Subject& subject, Reply& reply, std::string_view manner = "");
  void LookForMishap(const DriverSocket& socket, const Reply& reply, const Call& call);

  Session& session_;
  std::string check_;
  AbsolutePath directory_;
  Footprint footprint_;
  std::vector<std::string> calls_;
  Verdict mishap_;
  bool cleaning_up_ = false;
};

// Such as "NodeStageVolume answered INTERNAL: no such device".
std::string DescribeReply(const Reply& reply);

}  // namespace csi_shim::conformance
