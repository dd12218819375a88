#include "conformance/killing.h"

#include <thread>

#include "conformance/clean_up.h"
#include "conformance/discovery.h"
#include "conformance/procedures.h"
#include "conformance/tripwire.h"

namespace csi_shim::conformance {
Verdict RestartDriver(Trial& trial, const std::function<Result<void>()>& while_down) {
  constexpr std::string_view kStart = "starting the driver";
  Session& session = trial.session();
  const auto call = trial.CallFor(kStart);
  if (!call) return trial.mishap();
  trial.Note("(kill the driver and start it again)");
  session.process->Kill();
  const Result<void> meanwhile = while_down ? while_down() : Result<void>();
  if (const auto started = session.RestartDriver(*call); !started) {
    session.driver_lost = fmt::format("the driver did not come back in {}", trial.check());
    if (call->stop.stop_requested()) return started.error();
    session.broke_driver = trial.check();
    return Verdict::Fail("a driver that starts again, with whatever it left when it was killed",
                         started.error().message + session.LastWords())
        .PreventedBy("restart.comes-back");
  }
  CSI_TRY(meanwhile);
  if (trial.AvoidsFaultOf("identity.probe")) {
    session.waited_until_ready = true;
  } else {
    CSI_TRY(WaitUntilReady(trial).When("after a restart").PreventedBy("restart.comes-back"));
  }
  return RemountWhatDied(trial);
}

Verdict Reboot(Trial& trial) {
  trial.Note("(drop every mount and helper, as a reboot does)");
  trial.model().Mark("", Model::State::kUnknown);
  return RestartDriver(trial, [&]() -> Result<void> {
    CSI_TRY(trial.session().process->KillHelpersNaming({trial.directory().str() + "/"}));
    return UnmountAll(trial.session().mounts, trial.directory());
  });
}

Verdict KillHelpersOf(Trial& trial, const Subject& volume) {
  // The paths are ours alone. The id of a volume that the user has named is not.
  std::set<std::string> names;
  if (trial.footprint().traces().names.contains(volume.id())) names.insert(volume.id());
  for (const auto& [path, place] : trial.model().places()) {
    if (place.subject.id() == volume.id()) names.insert(path.str());
  }
  const std::size_t killed = CSI_TRY(trial.session().process->KillHelpersNaming(names));
  if (killed == 0) return Verdict::Skip("the driver runs no helper for a volume");
  trial.Note(fmt::format("(kill {} of the driver's helpers)", killed));
  trial.model().Mark(volume.id(), Model::State::kUnknown);
  return {};
}

std::string Describe(const Moment& moment) {
  return moment.change != 0 ? fmt::format("killed at change {}", moment.change)
                            : fmt::format("killed after {} us", moment.delay.count());
}

Verdict KillInCall(Trial& trial, Rpc rpc, const Subject& subject, const Moment& moment,
                   bool& was_cut) {
  Session& session = trial.session();
  const Endpoint& endpoint = session.SocketFor(rpc).endpoint();
  const pid_t server = session.process->ServerOf(endpoint);
  if (server == 0) return {};
  const auto kill = [&] { session.process->KillServerOf(endpoint); };
  const auto send = [&] {
    return trial.SendOnce(rpc, subject, Duration::max(), ", " + Describe(moment));
  };
  if (moment.change != 0) {
    const auto wire = CSI_TRY(Tripwire::Set(server, moment.change, kill));
    send();
    auto [has_tripped, new_files] = wire->Finish();
    was_cut |= has_tripped;
    std::erase_if(new_files, [&](const AbsolutePath& file) {
      return file.IsAtOrUnder(session.work_directory);
    });
    trial.footprint().NoteDriversFiles(new_files);
  } else {
    const std::jthread killer([&] {
      std::this_thread::sleep_for(moment.delay);
      kill();
    });
    was_cut |= !send().ok();
  }
  return RestartDriver(trial);
}

}  // namespace csi_shim::conformance
