#include "simulated/sim_machine.h"

namespace csi_shim::test {

SimMachine::SimMachine(std::uint64_t seed) : dice(seed) {
  disk.mount_at = [this](const AbsolutePath& path) {
    return kernel.MountAt(path).value_or(MountEntry()).id;
  };
}

void SimMachine::Reboot() {
  disk.CutPower(dice);
  kernel.Reboot();
  driver.Reboot();
}

VolumeId SimMachine::IdOf(const std::string& handle) {
  return {std::string(SimDriver::kName), handle};
}

AbsolutePath SimMachine::StagingOf(const std::string& handle) const {
  return layout.StagingPath(*VolumeKey::Of(IdOf(handle)));
}

SimProcess::SimProcess(SimMachine& machine, MounterHooks hooks)
    : root_(machine.layout, machine.disk, machine.clock, *machine.kernel.BootId()),
      mounter_({root_, machine.kernel, machine.kernel, machine.driver, *this, std::move(hooks)}) {}

Result<Secrets> SimProcess::Read(const VolumeId& /*volume*/, SecretsUse /*use*/,
                                 std::string_view /*path*/) {
  return Secrets();
}

}  // namespace csi_shim::test
