#pragma once

#include <stdexcept>

#include "mounter/mounter.h"
#include "simulated/dice.h"
#include "simulated/sim_disk.h"
#include "simulated/sim_driver.h"
#include "simulated/sim_kernel.h"

namespace csi_shim::test {

// Thrown from a fake's hook to end a SimProcess on the spot. Unwinding frees its locks.
struct Crash {};

// All that outlives a process. Nothing fails until a test sets the fakes' hooks.
struct SimMachine {
  explicit SimMachine(std::uint64_t seed);
  SimMachine(const SimMachine&) = delete;
  SimMachine& operator=(const SimMachine&) = delete;

  // A power cut. End every SimProcess first.
  void Reboot();

  static VolumeId IdOf(const std::string& handle);
  AbsolutePath StagingOf(const std::string& handle) const;

  Dice dice;
  Layout layout{AbsolutePath() / "var/lib/csi-shim"};
  SimClock clock;
  SimDisk disk;
  SimKernel kernel;
  SimDriver driver{disk, kernel};
};

// The real store and mounter, as one process on a SimMachine holds them.
class SimProcess final : private SecretsSource {
 public:
  explicit SimProcess(SimMachine& machine, MounterHooks hooks = {});

  StateRoot& root() { return root_; }
  const Mounter& mounter() const { return mounter_; }

 private:
  Result<Secrets> Read(const VolumeId& volume, SecretsUse use, std::string_view path) override;

  StateRoot root_;
  Mounter mounter_;
};

}  // namespace csi_shim::test
