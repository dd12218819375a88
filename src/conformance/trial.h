#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "conformance/footprint.h"
#include "conformance/model.h"
#include "conformance/session.h"
#include "conformance/verdict.h"

namespace csi_shim::conformance {

// A call that a check made, or something that it did by itself.
struct Deed {
  std::string text;
  std::optional<Rpc> rpc;
  Subject subject;
};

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
  Model& model() { return model_; }
  VolumeKind& kind() { return kind_; }
  const VolumeKind& kind() const { return kind_; }
  bool is_cleaning_up() const { return cleaning_up_; }
  const std::vector<Deed>& deeds() const { return deeds_; }
  // What the driver has printed meanwhile, secrets and all.
  std::string Output() const {
    return adopted_output_ ? *adopted_output_ : session_.Output(output_start_);
  }
  const Verdict& mishap() const { return mishap_; }

  // Makes the directories that are the caller's to make, and waits out ABORTED.
  Reply Send(Rpc rpc, const Subject& subject = {});
  Reply SendOn(DriverSocket& socket, Rpc rpc, const Subject& subject = {});
  // Each on a thread of its own, and `stagger` after the one before. Nothing is waited out.
  std::vector<Reply> SendTogether(const std::vector<Rpc>& calls, const Subject& subject,
                                  std::chrono::microseconds stagger = {});
  // One try, which may end in any way: without an answer by `deadline`, or by our killing the
  // driver. `manner` says so in the list of calls.
  Reply SendOnce(Rpc rpc, const Subject& subject, Duration deadline, std::string_view manner);

  // Stands in for Send until it is replaced. Its own calls are sent as usual.
  using Interference = std::function<Reply(Rpc, const Subject&)>;
  void Interfere(Interference interference) { interference_ = std::move(interference); }

  // For trials on several threads. They share the session, so only the one with the lock runs, and
  // it lets go while it waits for the driver. Their calls go into the load report.
  void TakeTurns(std::unique_lock<std::mutex>* turn) { turn_ = turn; }

  // Adds what the check itself did to the list of calls.
  void Note(std::string action);
  // Takes over the calls and the mishap of another run of the same check.
  void Adopt(const Trial& other);
  // Whether that check has failed. If so, this one goes the same way again only together with it.
  bool AvoidsFaultOf(const std::string& check);
  // Whether the model applies a rule that `owner` is about. That check names a breach best, and
  // every other would only find it again.
  bool Enforces(std::string_view owner);
  std::set<std::string>& companions() { return companions_; }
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
  VolumeKind kind_;
  Footprint footprint_;
  Model model_;
  Interference interference_;
  std::unique_lock<std::mutex>* turn_ = nullptr;
  std::vector<Deed> deeds_;
  std::uint64_t output_start_;
  std::optional<std::string> adopted_output_;
  std::set<std::string> companions_;
  Verdict mishap_;
  bool cleaning_up_ = false;
};

// Such as "NodeStageVolume answered INTERNAL: no such device".
std::string DescribeReply(const Reply& reply);

}  // namespace csi_shim::conformance
