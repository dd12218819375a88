#include "conformance/bench.h"

#include <algorithm>

#include "base/text.h"
#include "loop_driver/volume_store.h"
#include "os/system_disk.h"
#include "support/command.h"

namespace csi_shim::test {

Bench::Bench(std::string_view quirk, bool own_process) {
  const Quirk found = QuirkNamed(quirk);
  options.endpoint = sandbox / "csi.sock";
  options.work_parent =
      sandbox / "pods";  // As under a kubelet, where a driver must find its mounts.
  MakeDirectory(options.work_parent);
  options.bytes = 32 << 20;
  options.parameters = {
      {"backing", found.needs == Quirk::Needs::kLoopDevices ? "loop" : "directory"}};
  options.mutable_parameters = {{"tier", "gold"}};
  options.late_mount_watch = Duration();
  options.is_quick = true;
  options.command_line = "csi-shim conformance";
  if (own_process) {
    options.driver_command =
        fmt::format("exec {} {} {}", ShellQuoted(BuiltProgram("faulty-driver")),
                    ShellQuoted(sandbox.path().str()), quirk);
  } else {
    Serve(found.behaviour);
  }
}

void Bench::Serve(Behaviour behaviour) {
  driver.reset();
  driver = std::make_unique<FaultyDriver>(sandbox.path(), std::move(behaviour));
}

conformance::Report Bench::Run(const Call& call) const {
  return Must(conformance::Run(options, call));
}

Words Bench::Command(const Words& words) const {
  return ShimWords(sandbox / "root",
                   Words{"conformance", "--work-dir", options.work_parent.str(), "--endpoint",
                         options.endpoint.str(), "--parameter", "backing=directory", "--quick"} +
                       words);
}

AbsolutePath Bench::UseExistingVolume() {
  const loop::VolumeStore store(sandbox / "state");
  Must(store.Prepare());
  Must(store.Create("old", loop::Backing::kDirectory, {.bytes = options.bytes}));
  AbsolutePath data = Must(store.Get("old")).storage();
  WriteText(data / "canary", "alive");
  options.volume = "old";
  return data;
}

std::vector<std::string> Bench::Remains() const {
  std::vector<std::string> remains = MountsUnder(sandbox.path());
  std::erase(remains, sandbox.path().str());
  for (const auto& more : {sandbox.LoopDevices(), Must(SystemDisk().List(options.work_parent)),
                           Must(SystemDisk().List(sandbox / "state/volumes")),
                           Must(SystemDisk().List(sandbox / "state/snapshots"))}) {
    remains.insert(remains.end(), more.begin(), more.end());
  }
  return remains;
}

std::vector<std::string> IdsWith(conformance::Grade grade, const conformance::Report& report) {
  std::vector<std::string> ids;
  for (const conformance::Outcome& outcome : report.outcomes) {
    if (outcome.grade == grade) ids.push_back(outcome.check.id);
  }
  return ids;
}

std::vector<std::string> FirstFailuresOf(const conformance::Report& report) {
  std::vector<std::string> ids = IdsWith(conformance::Grade::kFail, report);
  std::erase_if(ids, [&](const std::string& id) { return !OutcomeOf(id, report).earlier.empty(); });
  return ids;
}

const conformance::Outcome& OutcomeOf(std::string_view id, const conformance::Report& report) {
  const auto found =
      std::ranges::find_if(report.outcomes, [&](const auto& one) { return one.check.id == id; });
  return report.outcomes.at(found - report.outcomes.begin());
}

}  // namespace csi_shim::test
