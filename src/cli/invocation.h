#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <string_view>

#include "base/log.h"
#include "cli/command.h"
#include "cli/hosted_loop_driver.h"
#include "cli/progress.h"
#include "library/engine.h"

namespace csi_shim::cli {

// One run of a command: its arguments, the engine that they describe, and its output.
class Invocation {
 public:
  Invocation(Arguments arguments, std::stop_token stop);

  // Reads the global options and opens the root. Call it before all that follows.
  Result<void> Start(bool takes_tcp = false);
  // In place of the one that Start opened.
  Result<void> OpenRoot(const std::string& root);
  // On a cluster's node we have most likely never run, and kubelet's root is the one that is meant.
  Result<void> FallBackOnKubeletsRoot();
  const AbsolutePath& root_as_given() const { return root_as_given_; }
  bool is_root_given() const { return is_root_given_; }

  const Arguments& arguments() const { return arguments_; }
  Engine& engine() { return *engine_; }
  const Mounter& mounter() const { return engine_->mounter(); }
  // With --timeout, Ctrl-C and the progress line.
  const Call& call() const { return call_; }
  const Endpoints& endpoints() const { return endpoints_; }
  const std::optional<AbsolutePath>& flex_directory() const { return flex_directory_; }
  // "csi-shim", and the options with which another command sees the same root.
  // `via` is another program that runs ours in the host's mount namespace.
  std::string Program(const std::string& via = "") const;
  bool wants_json() const;
  LogLevel log_level() const;

  // For the daemon, which wires an engine of its own.
  EngineOptions DefaultEngineOptions();

  Result<void> CheckMayChange() const;
  // How to run an operation that changes something, as the options ask.
  Result<Operation> BeginChange() const;
  // The same for one that may detach, with the secrets that the options name.
  Result<Operation> BeginTeardown() const;

  // The driver that --driver or an endpoint names, if any does.
  Result<std::optional<std::string>> NamedDriver();
  // The volume with this handle or name: of the named driver, or else the only one that a record
  // names.
  Result<VolumeId> FindVolume(const std::string& text);
  // The same for undoing, which dials no socket that it does not need. Nothing if no record names
  // it.
  Result<std::optional<VolumeId>> FindVolumeToUndo(const std::string& text);

  // Prints `json` or `text`, as --json chooses, and gives exit code 0.
  int Print(std::string_view json, std::string_view text);
  // The same for a finished operation, with its notes. A dry run prints its steps in place of
  // `text`.
  int PrintOutcome(const Outcome& outcome, const std::optional<AbsolutePath>& target,
                   std::string_view text);
  void ClearProgress() { progress_.Clear(); }

 private:
  Arguments arguments_;
  Progress progress_;
  Call call_;
  Endpoints endpoints_;
  std::optional<AbsolutePath> flex_directory_;
  std::optional<AbsolutePath> pod_logs_;
  AbsolutePath root_as_given_;
  bool is_root_given_ = false;
  HostedLoopDriver loop_driver_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace csi_shim::cli
