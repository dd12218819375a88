#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/path.h"
#include "fakes/driver_script.h"

namespace csi_shim::test {

// The file that every volume of a ScriptedDriver starts with. It holds the volume's handle.
inline constexpr std::string_view kCanary = "canary";

struct DriverSetup {
  std::string name = "scripted.example";
  std::string node_id = "node-1";
  std::int64_t max_volumes = 0;
  // False touches no file at all, for thousands of volumes with --no-verify.
  bool mounts = true;

  bool has_node = true;
  bool stages = true;
  bool reports_stats = true;
  bool has_health_call = false;  // In place of the condition in the stats.
  bool expands = true;
  bool has_multi_writer = false;
  bool applies_group = false;

  bool has_controller = true;
  bool attaches = true;
  bool attaches_read_only = false;
  bool lists_volumes = true;
  bool gets_volumes = true;
  bool lists_published_nodes = true;
  int largest_page = 1000;

  std::optional<Rpc> garbled;  // Its reply does not parse.
  std::string ailment;         // If set, every volume is reported abnormal, with this message.
  int health_status = 1;       // Of that ailment, in the health call.
  StringMap volume_context;    // What CreateVolume answers.
  StringMap publish_context = {{"slot", "seven"}};  // What ControllerPublishVolume answers.

  StringMap topology;  // This node's. With one, the driver demands a topology to create in.
  bool controller_has_multi_writer = false;
  bool expands_only_offline = false;
  bool asks_for_node_expansion = true;
  int probes_until_ready = 0;
  bool copies = false;  // It takes snapshots and clones, which hold no data.
  int snapshot_calls_until_ready = 0;
  std::string handle_prefix;  // Stands before the name in a new volume's handle.
};

class DriverServer;

// A CSI driver on a real socket inside the test's process. Each volume is a directory, which it
// binds; a raw block volume is that directory's canary. It takes any handle, is idempotent, and
// leaves the order of calls to the test to judge. Thread-safe, but for Start, Stop and Register.
class ScriptedDriver {
 public:
  // Starts it. The volumes are kept under `storage`.
  ScriptedDriver(AbsolutePath socket, AbsolutePath storage, DriverSetup setup = {});
  ~ScriptedDriver();

  const DriverSetup& setup() const { return setup_; }
  const std::string& name() const { return setup_.name; }
  const AbsolutePath& socket() const { return socket_; }
  std::string endpoint() const { return "unix://" + socket_.str(); }

  // Removes its sockets and ends the calls under way. Mounts, state, journal and scripts stay.
  void Stop();
  void Start();
  // Also serves <name>-reg.sock in `directory`, now and after each Start.
  void Register(const AbsolutePath& directory);
  // Whether it has been told since its last start that it is registered.
  bool IsRegistered() const { return registered_; }

  // A script for one call, or for all. With a `volume` it is for that volume only. Those for one
  // call go first, oldest first; of those for all, the newest counts.
  void Next(Rpc rpc, Script script, const std::optional<std::string>& volume = std::nullopt);
  void Always(Rpc rpc, Script script, const std::optional<std::string>& volume = std::nullopt);
  void ClearScripts();

  // In order of arrival.
  std::vector<DriverCall> Journal() const;
  std::vector<DriverCall> Calls(Rpc rpc) const;
  std::size_t Count(Rpc rpc) const;
  // The methods of the calls that change something, for one volume or for all.
  std::vector<Rpc> Changes(const std::optional<std::string>& volume = std::nullopt) const;
  void ClearJournal();

  // The calls that change something and arrived while another such ran for the same volume.
  std::vector<DriverCall> Overlaps() const;
  // Throws unless every call under way ends.
  void AwaitIdle() const;

  // Makes the volume's directory and its canary, if they are missing.
  AbsolutePath DirectoryOf(const std::string& volume);
  bool IsAttached(const std::string& volume) const;
  // Behind the caller's back.
  void SetAttached(const std::string& volume, bool attached);
  // By handle, whether each volume that was ever created or attached is attached now.
  std::map<std::string, bool> Attachments() const;

 private:
  friend class DriverServer;

  struct Rule {
    Rpc rpc;
    std::optional<std::string> volume;
    Script script;
  };

  Reply Answer(const DriverCall& call, const std::function<bool()>& caller_has_left);
  Script Admit(const DriverCall& call);
  Reply Perform(const DriverCall& call);
  void PerformMounts(const DriverCall& call);

  AbsolutePath socket_;
  AbsolutePath storage_;
  DriverSetup setup_;
  std::optional<AbsolutePath> registry_;
  std::atomic<bool> registered_ = false;
  std::atomic<bool> stopping_ = false;

  mutable std::mutex mutex_;  // Guards all below but server_.
  std::list<Rule> once_;
  std::list<Rule> always_;
  std::vector<DriverCall> journal_;
  std::vector<DriverCall> overlaps_;
  std::multiset<std::string> changing_;
  int running_ = 0;
  std::map<std::string, bool> attachments_;
  std::set<std::string> with_directory_;

  std::unique_ptr<DriverServer> server_;
};

}  // namespace csi_shim::test
