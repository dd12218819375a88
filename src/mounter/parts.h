// What the mounter works with, and what an operation takes and gives.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kernel_view/health.h"
#include "kernel_view/node_scan.h"
#include "model/driver.h"
#include "model/host.h"
#include "model/owner.h"
#include "planner/step.h"
#include "store/state_root.h"

namespace csi_shim {

struct VolumeState;

// Each may be empty. The first three run under the volume's lock.
struct MounterHooks {
  // After the record is durable and before the driver is called. An error aborts the stage.
  std::function<Result<void>(const VolumeId&, const VolumeState&)> on_in_use;
  // Once the record's removal is durable.
  std::function<void(const VolumeId&, const VolumeState&)> on_free;
  // After each of the six volume calls, whatever came of it.
  std::function<void(const VolumeKey&, Step)> on_step;
  // After every call of a driver. `error` is null if it succeeded.
  std::function<void(const std::string& driver, std::string_view name,
                     std::chrono::nanoseconds took, const Error* error)>
      on_call;
  // Whether a running kubelet may yet read this record of its own. A stage's has no `pod_uid`.
  std::function<bool(const AbsolutePath& record, const std::string& pod_uid, const Call&)>
      kubelet_needs;
  // A path as a kubelet spells it, which differs when its root is behind a symlink.
  std::function<AbsolutePath(const AbsolutePath&)> kubelets_spelling;
};

// All of them outlive the mounter.
struct MounterParts {
  StateRoot& root;
  const MountTable& mounts;
  Host& host;
  DriverSource& drivers;
  SecretsSource& secrets;
  MounterHooks hooks;
  std::shared_ptr<NodeScanner> scanner = std::make_shared<NodeScanner>();

  Kernel kernel() const { return {mounts, host}; }
  Result<std::shared_ptr<const NodeScan>> ScanNode() const { return scanner->Scan(kernel()); }
};

// What the daemon has learnt in the background. It can start a repair, which then looks for itself.
struct Suspicions {
  std::map<AbsolutePath, MountHealth> sick_mounts;
  bool seems_detached = false;
  // How the latest attempt failed, by target. Under "" if it failed for all.
  std::map<std::string, std::string> errors;
};

// How to go about a goal.
struct Operation {
  Call call;
  Endpoints endpoints;
  bool dry_run = false;
  bool force = false;
  bool reveals = false;             // Whether errors may show context values and mount flags.
  std::string owner{kManualOwner};  // Of a command or the library.
  // In a teardown: the secrets for the detach, when they are no longer where they were.
  std::optional<std::string> detach_secrets_path;
  Suspicions suspicions;
  // Asked under the volume's lock before each call. False ends the operation there, with kRetry.
  std::function<bool()> is_still_desired;
};

struct Outcome {
  std::optional<VolumeId> volume;  // Unset when no record names one.
  std::optional<AbsolutePath> staging_path;
  std::vector<Step> steps;         // The volume calls taken, or in a dry run those planned.
  std::vector<std::string> notes;  // What the user should know although it worked.
  bool is_waiting = false;         // Only for a declared goal, which is then not reached.
};

}  // namespace csi_shim
