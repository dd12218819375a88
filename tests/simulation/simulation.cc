#include "simulation/simulation.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "simulated/format_1.h"
#include "store/target_links.h"
#include "store/volume_reader.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

// Few, so that they collide often.
std::vector<std::string> Handles() { return {"red", "blue"}; }

std::vector<AbsolutePath> Targets() {
  return {AbsolutePath() / "srv/a", AbsolutePath() / "srv/b", AbsolutePath() / "mnt/pod/c"};
}

VolumeState StateOf(SimMachine& machine, const std::string& handle) {
  return Must(ReadVolume(SimProcess(machine).root(), *VolumeKey::Of(SimMachine::IdOf(handle))));
}

void Require(bool condition, int promise, std::string_view otherwise) {
  if (!condition) throw BrokenPromise(promise, otherwise);
}

}  // namespace

Simulation::Simulation(std::uint64_t seed) : machine_(seed), scheduler_({.seed = seed}) {
  machine_.driver.attaches = !dice_.OneIn(5);
  machine_.driver.stages = !dice_.OneIn(5);
  machine_.disk.copies_on_write = dice_.OneIn(3);
  machine_.disk.before_change = [this] { Meddle(); };
  machine_.driver.before_reply = [this] {
    if (!calm_ && dice_.OneIn(15)) throw Crash();
    Meddle();
  };
  machine_.driver.on_call = [this](const SimCall& call) { return ChooseFault(call); };
  machine_.kernel.table_is_unreadable = [this] { return !calm_ && dice_.OneIn(200); };
  machine_.kernel.device_is_unreadable = [this] { return !calm_ && dice_.OneIn(40); };
}

void Simulation::Run(int steps) {
  for (int step = 0; step < steps; ++step) {
    const std::size_t roll = dice_.Below(20);
    if (roll < 8) {
      RunAnyCommand();
    } else if (roll < 10) {
      ChangeDesiredState();
    } else if (roll < 14) {
      RunNextDue();
    } else if (roll < 15) {
      UndoFromTheRecordAlone(dice_.Pick(Handles()));
    } else {
      HaveAnAccident();
    }
    CheckEverything();
  }
  EndTheTrouble();
  ReconcileEveryTarget();
  TearDown();
}

void Simulation::Meddle() {
  if (calm_) return;
  if (dice_.OneIn(120)) throw Crash();
  if (dice_.OneIn(400)) machine_.disk.full = true;
  if (processes_ == 1 && dice_.OneIn(100)) RunAnyCommand();
}

Fault Simulation::ChooseFault(const SimCall& call) {
  const Fault fault = !calm_ && dice_.OneIn(5) ? dice_.Pick(kEveryFault) : Fault::kNone;
  story_.push_back(SimDriver::Describe(call, fault));
  CheckCall(machine_, call);
  return fault;
}

bool Simulation::Execute(const std::string& title, const Command& command) {
  story_.push_back((processes_ > 0 ? "  meanwhile, " : "") + title);
  ++processes_;
  ++started_;
  std::optional<Result<Outcome>> result;
  try {
    result = command(SimProcess(machine_).mounter(), {.call = {.timeout = Duration(10)}});
    story_.push_back("    " + testing::PrintToString(*result));
  } catch (const Crash&) {
    story_.emplace_back("    crashed");
  }
  --processes_;
  last_error_ = result && !*result ? std::optional(result->error()) : std::nullopt;
  CheckRecords(machine_);
  return result && *result;
}

bool Simulation::Mount(const std::string& handle, const AbsolutePath& target, bool is_whole) {
  const bool was_unknown = !StateOf(machine_, handle).HasRecords();
  const int started_before = started_;
  const MountRequest request = {.volume = SimMachine::IdOf(handle),
                                .target = target,
                                .target_options = {.read_only = target.Name() == "b"}};
  const bool done = Execute(fmt::format("{} {} {}", is_whole ? "mount" : "publish", handle, target),
                            [&](const Mounter& mounter, const Operation& operation) {
                              return is_whole ? mounter.Mount(request, operation)
                                              : mounter.Publish(request, operation);
                            });
  if (done) {
    const auto mount = machine_.kernel.MountAt(target);
    Require(mount && mount->device == machine_.driver.volume(handle).device, 5,
            "a mount succeeded, and the volume is not there");
  } else if (was_unknown && started_ == started_before + 1 && last_error_ &&
             last_error_->code != ErrorCode::kRetry) {
    Require(!StateOf(machine_, handle).HasRecords(), 3, "a final failure left records");
  }
  return done;
}

bool Simulation::Unmount(const AbsolutePath& target, bool is_whole) {
  const int started_before = started_;
  const bool done = Execute(fmt::format("{} {}", is_whole ? "umount" : "unpublish", target),
                            [&](const Mounter& mounter, const Operation& operation) {
                              return is_whole ? mounter.Unmount(target, operation)
                                              : mounter.Unpublish(target, operation);
                            });
  const bool was_alone = started_ == started_before + 1;
  Require(!done || !was_alone || !machine_.kernel.MountAt(target), 5, "an unmount left the mount");
  return done;
}

bool Simulation::Stage(const std::string& handle) {
  const bool was_free = !StateOf(machine_, handle).vol_data.Exists();
  const int started_before = started_;
  const bool done = Execute("stage " + handle, [&](const Mounter& mounter, const Operation& how) {
    return mounter.Stage(SimMachine::IdOf(handle), {}, how);
  });
  Require(!done || !machine_.driver.stages || machine_.kernel.MountAt(machine_.StagingOf(handle)) ||
              machine_.driver.volume(handle).has_feigned_a_stage,
          5, "a stage succeeded, and the volume is not there");
  if (was_free && started_ == started_before + 1 && last_error_ &&
      last_error_->code != ErrorCode::kRetry) {
    Require(!machine_.driver.volume(handle).staged, 3, "a final failure left the volume staged");
  }
  return done;
}

bool Simulation::Unstage(const std::string& handle) {
  const bool by_path = dice_.OneIn(2);
  const bool done = Execute("unstage " + handle, [&](const Mounter& mounter, const Operation& how) {
    return by_path ? mounter.UnstagePath(machine_.StagingOf(handle), how)
                   : mounter.Unstage(SimMachine::IdOf(handle), how);
  });
  Require(!done || !machine_.driver.volume(handle).staged, 5, "an unstage left the volume staged");
  return done;
}

bool Simulation::Attach(const std::string& handle) {
  return Execute("attach " + handle, [&](const Mounter& mounter, const Operation& how) {
    return mounter.Attach(SimMachine::IdOf(handle), {}, /*read_only=*/false, how);
  });
}

bool Simulation::Detach(const std::string& handle) {
  const bool done = Execute("detach " + handle, [&](const Mounter& mounter, const Operation& how) {
    return mounter.Detach(SimMachine::IdOf(handle), how);
  });
  Require(!done || !machine_.driver.volume(handle).attached, 5, "a detach left it attached");
  return done;
}

void Simulation::RunAnyCommand() {
  const std::string handle = dice_.Pick(Handles());
  const AbsolutePath target = dice_.Pick(Targets());
  const std::size_t roll = dice_.Below(16);
  if (roll < 6) {
    Mount(handle, target, /*is_whole=*/roll > 0);
  } else if (roll < 11) {
    Unmount(target, /*is_whole=*/roll > 6);
  } else {
    constexpr std::array kByName = {&Simulation::Attach, &Simulation::Stage, &Simulation::Unstage,
                                    &Simulation::Unstage, &Simulation::Detach};
    (this->*kByName.at(roll - 11))(handle);
  }
}

void Simulation::ChangeDesiredState() {
  const AbsolutePath target = dice_.Pick(Targets());
  if (desired_.erase(target) == 0) desired_[target] = dice_.Pick(Handles());
  scheduler_.Mark(target.str(), "driver", machine_.clock.Now(), OnBackoff::kReset);
}

void Simulation::MarkEveryTarget() {
  for (const AbsolutePath& target : Targets()) {
    scheduler_.Mark(target.str(), "driver", machine_.clock.Now(), OnBackoff::kRespect);
  }
}

bool Simulation::Reconcile(const AbsolutePath& target) {
  const auto entry = desired_.find(target);
  if (entry == desired_.end()) return Unmount(target, /*is_whole=*/true);
  const auto holder = Must(ReadTargetLink(SimProcess(machine_).root(), target));
  const bool is_anothers = holder && holder != *VolumeKey::Of(SimMachine::IdOf(entry->second));
  if (is_anothers && !Unmount(target, /*is_whole=*/true)) return false;
  return Mount(entry->second, target, /*is_whole=*/true);
}

void Simulation::RunNextDue() {
  const auto due = scheduler_.NextDue();
  if (!due) return;
  machine_.clock.AdvanceTo(*due);
  const std::string key = scheduler_.Take(machine_.clock.Now()).value();
  const bool is_done = Reconcile(Must(AbsolutePath::Parse(key)));
  scheduler_.Finish(key, is_done ? RunOutcome::kDone : RunOutcome::kFailed, machine_.clock.Now());
}

void Simulation::Reboot() {
  story_.emplace_back("the power fails");
  machine_.Reboot();
  scheduler_ = Scheduler();
  MarkEveryTarget();
}

void Simulation::HaveAnAccident() {
  const std::string handle = dice_.Pick(Handles());
  const AbsolutePath target = dice_.Pick(Targets());
  const AbsolutePath staging = machine_.StagingOf(handle);
  SimKernel& kernel = machine_.kernel;
  const auto mount = kernel.MountAt(target);
  const auto is_late = [&](const auto& entry) { return entry.second.late_step.has_value(); };
  const std::size_t roll = dice_.Below(20);
  if (roll < 3) {
    Reboot();
  } else if (roll < 5) {
    const AbsolutePath& path = roll == 3 ? target : staging;
    story_.push_back(fmt::format("someone unmounts {}", path));
    kernel.Unmount(path);
  } else if (roll == 5 && mount) {
    story_.push_back(
        fmt::format("a process opens a file in {}, which is unmounted lazily", target));
    kernel.open_elsewhere.insert(mount->device);
    kernel.Unmount(target);
  } else if (roll < 8 && mount) {
    story_.push_back(fmt::format("a container takes its own copy of {}", target));
    kernel.held_elsewhere.insert(mount->device);
  } else if (roll == 8 && mount) {
    story_.push_back(fmt::format("the filesystem at {} breaks", target));
    kernel.broken.insert(mount->device);
  } else if (roll == 9 && machine_.disk.IsDurable(RecordBeside(staging))) {
    story_.push_back(fmt::format("the record of {} is damaged", handle));
    machine_.disk.PutFile(RecordBeside(staging), kDamagedRecord);
  } else if (roll == 10 && !mount && !machine_.disk.IsSealed(target) &&
             machine_.disk.IsDurable(target.Parent()) &&
             std::ranges::none_of(machine_.driver.volumes(), is_late)) {
    story_.push_back(fmt::format("a user writes into {}", target));
    machine_.disk.PutFile(target / "notes", "precious");
    user_files_.insert(target / "notes");
  } else if (const dev_t disk = machine_.driver.volume(handle).device;
             roll == 12 && std::ranges::count(kernel.mounts(), disk, &MountEntry::device) == 0) {
    story_.push_back(fmt::format("the disk of {} vanishes", handle));
    kernel.Vanish(disk);
  } else if (roll == 13) {
    story_.emplace_back("the root turns out to be in format 1");
    RewriteAsFormat1(machine_);
  } else if (roll == 11) {
    story_.emplace_back("the driver stops");
    machine_.driver.reachable = false;
  } else {
    story_.emplace_back("late calls finish, the driver is up and the disk has room");
    machine_.driver.FinishLateCalls();
    machine_.driver.reachable = true;
    machine_.disk.full = false;
    if (roll > 17) EndTheTrouble();
    calm_ = false;
  }
}

void Simulation::UndoFromTheRecordAlone(const std::string& handle) {
  const VolumeState state = StateOf(machine_, handle);
  const SimVolume& volume = machine_.driver.volume(handle);
  if (!state.vol_data.body || !state.Users().empty() || !machine_.driver.reachable ||
      volume.late_step || machine_.kernel.IsHeld(volume.device)) {
    return;
  }
  story_.push_back(fmt::format("only vol_data.json tells of the stage of {}", handle));
  for (const std::string_view name : {kStageName, std::string_view("volume.json")}) {
    machine_.disk.Erase(machine_.layout.VolumeDirectory(state.key) / name);
  }
  calm_ = true;
  Require(Unstage(handle), 2, "the record was not enough to undo a stage");
  const std::size_t calls = machine_.driver.journal().size();
  Require(Unstage(handle), 2, "a second unstage failed");
  Require(machine_.driver.journal().size() == calls, 2, "a second unstage called the driver");
  calm_ = false;
}

void Simulation::CheckEverything() {
  CheckRecords(machine_);
  CheckReport(machine_);
  for (const AbsolutePath& file : user_files_) {
    Require(Must(machine_.disk.KindOf(file)) == FileKind::kFile, 4, "a user's file was deleted");
    Require(!machine_.kernel.MountAt(file.Parent()), 4, "a user's file was hidden");
  }
}

void Simulation::EndTheTrouble() {
  story_.emplace_back("all trouble ends");
  calm_ = true;
  machine_.driver.FinishLateCalls();
  machine_.driver.reachable = true;
  machine_.disk.full = false;
  machine_.kernel.held_elsewhere.clear();
  machine_.kernel.open_elsewhere.clear();
  machine_.kernel.broken.clear();
  for (const AbsolutePath& file : std::exchange(user_files_, {})) machine_.disk.Erase(file);
  for (const std::string& handle : Handles()) {
    if (StateOf(machine_, handle).vol_data.damage.empty()) continue;
    Require(Attach(handle) && Stage(handle), 2, "a stage did not write a damaged record anew");
  }
}

void Simulation::ReconcileEveryTarget() {
  MarkEveryTarget();
  // It takes a publish to expose a feigned stage.
  const bool is_deceived =
      std::ranges::count(machine_.kernel.mounts(), kHostDisk, &MountEntry::device) > 0 ||
      std::ranges::any_of(machine_.driver.volumes(),
                          [](const auto& entry) { return entry.second.has_feigned_a_stage; });
  for (std::size_t runs = 0; scheduler_.NextDue(); ++runs) {
    Require(runs < Targets().size() * (is_deceived ? 2 : 1), 8,
            "a target needed a second try, although nothing is wrong");
    RunNextDue();
    CheckEverything();
  }
  for (const AbsolutePath& target : Targets()) {
    Require(machine_.kernel.MountAt(target).has_value() == desired_.contains(target), 8,
            fmt::format("{} is not as it is wanted", target));
  }
}

void Simulation::TearDown() {
  if (dice_.OneIn(4)) RewriteAsFormat1(machine_);
  machine_.disk.full = dice_.OneIn(2);
  story_.emplace_back(machine_.disk.full ? "teardown, on a full disk" : "teardown");
  for (const AbsolutePath& target : Targets()) {
    Require(Unmount(target, /*is_whole=*/true), 7, "a teardown failed");
    CheckEverything();
  }
  for (const std::string& handle : Handles()) {
    Require(Unstage(handle) && Detach(handle), 7, "a teardown failed");
  }
  const std::vector<std::string> left = LeftoversOf(machine_);
  Require(left.empty(), 7, "a teardown left " + Join(left, ", "));
}

}  // namespace csi_shim::test
