// Every command. Each is defined in commands/, beside its reverse if it has one.
#pragma once

#include <vector>

#include "cli/command.h"

namespace csi_shim::cli {

inline constexpr std::string_view kProgramSummary =
    "Mounts volumes through any CSI driver, with or without Kubernetes.";
inline constexpr std::string_view kExitCodes =
    "0 done, 1 failed, 2 bad usage, 3 refused to keep data safe, 4 try again.";

// The headings of the help.
inline constexpr std::string_view kEverydayGroup = "Volumes";
inline constexpr std::string_view kStepGroup = "One step at a time";
inline constexpr std::string_view kLookingGroup = "Looking";
inline constexpr std::string_view kDaemonGroup = "Daemon";
inline constexpr std::string_view kDriverGroup = "For drivers' authors";
inline constexpr std::string_view kSetUpGroup = "Setting up";

Command ApplyCommand();
Command AttachCommand();
Command CallCommand();
Command ConformanceCommand();
Command CreateCommand();
Command DeleteCommand();
Command DetachCommand();
Command DfCommand();
Command DoctorCommand();
Command DriversCommand();
Command ExpandCommand();
Command FixCommand();
Command GenerateCommand();
Command InspectCommand();
Command InUseCommand();
Command ListCommand();
Command LoopDriverCommand();
Command MountCommand();
Command ProtectCommand();
Command PublishCommand();
Command ServeCommand();
Command SnapshotCommand();
Command StageCommand();
Command StatsCommand();
Command UmountCommand();
Command UnpublishCommand();
Command UnstageCommand();
Command WatchCommand();
Command WithdrawCommand();

// In the order of the help.
inline std::vector<Command> AllCommands() {
  // clang-format off
  return {
      MountCommand(), UmountCommand(), CreateCommand(), DeleteCommand(), ExpandCommand(),
      SnapshotCommand(), ProtectCommand(),

      ListCommand(), InspectCommand(), InUseCommand(), StatsCommand(), DfCommand(),
      DriversCommand(),
      DoctorCommand(), FixCommand(),

      ServeCommand(), ApplyCommand(), WithdrawCommand(), WatchCommand(),

      AttachCommand(), StageCommand(), PublishCommand(),
      UnpublishCommand(), UnstageCommand(), DetachCommand(),

      ConformanceCommand(), CallCommand(), LoopDriverCommand(),

      GenerateCommand(),
  };
  // clang-format on
}

}  // namespace csi_shim::cli
