#include "daemon_simulation/daemon_life.h"

#include <algorithm>
#include <array>

#include "base/encoding.h"
#include "base/text.h"
#include "simulated/format_1.h"
#include "simulated/promises.h"
#include "store/target_links.h"
#include "store/volume_reader.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

constexpr std::array kHandles = {"red", "blue"};
constexpr std::array kDeclaredTargets = {"srv/a", "srv/b", "mnt/c"};

AbsolutePath ManualTarget() { return AbsolutePath() / "mnt/manual"; }

VolumeKey KeyOf(const std::string& handle) { return *VolumeKey::Of(SimMachine::IdOf(handle)); }

}  // namespace

DaemonLife::DaemonLife(std::uint64_t seed) : machine_(seed) {
  machine_.disk.copies_on_write = dice_.OneIn(3);
  machine_.disk.before_change = [this] {
    CrashOneIn(150);
    if (!calm_ && dice_.OneIn(500)) machine_.disk.full = true;
  };
  machine_.driver.before_reply = [this] {
    CrashOneIn(20);
    if (!calm_ && has_visitors_ && !command_runs_ && dice_.OneIn(10)) RunAnyCommand();
  };
  machine_.driver.on_call = [this](const SimCall& call) { return OnCall(call); };
}

void DaemonLife::Run() {
  for (int step = 0; step < 60; ++step) {
    Survive([this] { TakeAnyStep(); });
    CheckRecords(machine_);
    CheckReport(machine_);
  }
  story_.emplace_back("all trouble ends");
  calm_ = true;
  machine_.disk.full = false;
  machine_.driver.Upgrade(true, true);
  if (has_visitors_) {
    MendDamagedRecords();
    unanswered_ = unanswered_.value_or(acknowledged_);
  }
  // With no damage nobody asks again: what was acknowledged must come true from the disk alone.
  Survive([this] { AwaitConvergence(); });
  Survive([this] { TearDown(); });
}

void DaemonLife::CrashOneIn(std::size_t odds) {
  if (!calm_ && dice_.OneIn(odds)) throw Crash();
}

void DaemonLife::Survive(const std::function<void()>& step) {
  try {
    if (!daemon_) daemon_.emplace(machine_);
    if (unanswered_) Apply(*unanswered_);
    step();
  } catch (const Crash&) {
    story_.emplace_back("the daemon crashes");
    daemon_.reset();
  }
}

void DaemonLife::Apply(Desired desired) {
  unanswered_ = desired;
  std::vector<DesiredMount> mounts;
  story_.emplace_back("apply");
  for (const auto& [target, handle] : desired) {
    mounts.push_back({{SimMachine::IdOf(handle), target}, {}, "default"});
    story_.back() += fmt::format(" {}={}", target, handle);
  }
  const auto applied = daemon_->desired().Apply("default", mounts, /*prune=*/true);
  if (!applied && machine_.disk.full) return;
  Must(applied);
  acknowledged_ = std::move(desired);
  unanswered_.reset();
}

Fault DaemonLife::OnCall(const SimCall& call) {
  const Fault fault = calm_ || !dice_.OneIn(6) ? Fault::kNone : dice_.Pick(kEveryFault);
  story_.push_back(SimDriver::Describe(call, fault));
  CheckCall(machine_, call);
  const auto asks_for_it = [&](const auto& entry) {
    return entry.second == call.handle && (call.step != Step::kPublish || entry.first == call.path);
  };
  if (IsForwardCall(call.step) && !command_runs_ &&
      std::ranges::none_of(acknowledged_, asks_for_it) &&
      std::ranges::none_of(unanswered_.value_or(Desired()), asks_for_it)) {
    throw BrokenPromise(8, "a withdrawn mount came back");
  }
  // The last unmount repeats the unpublish of a target that a command has already given up.
  const bool is_repeat = call.step == Step::kUnpublish && !machine_.kernel.MountAt(call.path) &&
                         !Must(VolumeUsingPath(SimProcess(machine_).root(), call.path));
  if (!command_runs_ && call.path == ManualTarget() && !is_repeat) {
    throw BrokenPromise(7, "the daemon touched a command's mount");
  }
  return fault;
}

void DaemonLife::TakeAnyStep() {
  const std::size_t roll = dice_.Below(24);
  if (roll < 5 && !unanswered_) {
    Desired desired = acknowledged_;
    const AbsolutePath target = AbsolutePath() / dice_.Pick(kDeclaredTargets);
    if (desired.erase(target) == 0 || dice_.OneIn(3)) desired[target] = dice_.Pick(kHandles);
    Apply(std::move(desired));
  } else if (roll < 14) {
    daemon_->RunNextDue();
  } else if (roll < 16) {
    daemon_->RunTimers();
  } else if (roll < 19) {
    story_.emplace_back("late calls finish, and the disk has room");
    machine_.driver.FinishLateCalls();
    machine_.disk.full = false;
  } else if (roll < 21 && has_visitors_) {
    RunAnyCommand();
  } else {
    HaveAnAccident();
  }
}

void DaemonLife::HaveAnAccident() {
  const std::size_t roll = dice_.Below(9);
  if (roll < 3) {
    const AbsolutePath path = roll == 0 ? machine_.StagingOf(dice_.Pick(kHandles))
                                        : AbsolutePath() / dice_.Pick(kDeclaredTargets);
    story_.push_back(fmt::format("someone unmounts {}", path));
    machine_.kernel.Unmount(path);
  } else if (roll == 3) {
    story_.emplace_back("the power fails");
    daemon_.reset();
    machine_.Reboot();
    lost_power_ = true;
  } else if (roll == 4) {
    story_.emplace_back("the disk fills");
    machine_.disk.full = true;
  } else if (roll == 5) {
    const bool attaches = dice_.OneIn(2);
    machine_.driver.Upgrade(attaches, dice_.OneIn(2));
    story_.push_back(fmt::format("the driver restarts; it attaches: {}, it stages: {}", attaches,
                                 machine_.driver.stages));
  } else if (roll == 6) {
    story_.emplace_back("the daemon is upgraded from format 1");
    daemon_.reset();
    RewriteAsFormat1(machine_);
  } else if (has_visitors_) {
    DamageARecord();
  }
}

void DaemonLife::DamageARecord() {
  const std::string handle = dice_.Pick(kHandles);
  const AbsolutePath own = machine_.layout.VolumeDirectory(KeyOf(handle));
  const std::string hash = Sha256Hex(fmt::format("/{}", dice_.Pick(kDeclaredTargets)));
  const AbsolutePath file =
      dice_.Pick(std::array{RecordBeside(machine_.StagingOf(handle)), own / kStageName,
                            own / kAttachmentName, own / hash, machine_.layout.Wanted() / hash});
  if (!machine_.disk.IsDurable(file)) return;
  story_.push_back(fmt::format("{} of {} is damaged", file.Name(), handle));
  machine_.disk.PutFile(file, kDamagedRecord);
}

bool DaemonLife::RunCommand(const std::string& title, const Command& command) {
  story_.push_back("  a command: " + title);
  command_runs_ = true;
  bool is_done = false;
  try {
    const auto result =
        command(SimProcess(machine_).mounter(), {.call = {.timeout = Duration(10)}});
    story_.push_back("    " + testing::PrintToString(result));
    is_done = static_cast<bool>(result);
  } catch (const Crash&) {
    story_.emplace_back("    crashed");
  }
  command_runs_ = false;
  return is_done;
}

void DaemonLife::RunAnyCommand() {
  const VolumeId volume = SimMachine::IdOf(dice_.Pick(kHandles));
  const char* name =
      dice_.Pick(std::array{"mount", "mount", "umount", "stage", "unstage", "detach"});
  RunCommand(fmt::format("{} {}", name, volume.handle),
             [&, word = std::string_view(name)](const Mounter& mounter, const Operation& how) {
               if (word == "mount") return mounter.Mount({volume, ManualTarget()}, how);
               if (word == "umount") return mounter.Unmount(ManualTarget(), how);
               if (word == "stage") return mounter.Stage(volume, {}, how);
               return word == "unstage" ? mounter.Unstage(volume, how)
                                        : mounter.Detach(volume, how);
             });
}

// As the hints say.
void DaemonLife::MendDamagedRecords() {
  for (const std::string handle : kHandles) {
    const VolumeState state = Must(ReadVolume(SimProcess(machine_).root(), KeyOf(handle)));
    const auto mend = [&](const Mounter& mounter, const Operation& how) -> Result<Outcome> {
      CSI_TRY(mounter.Attach(SimMachine::IdOf(handle), {}, /*read_only=*/false, how));
      CSI_TRY(mounter.Stage(SimMachine::IdOf(handle), {}, how));
      for (const char* name : kDeclaredTargets) {
        const Target* target = state.FindUser(AbsolutePath() / name);
        if (target != nullptr && !target->body &&
            Must(ReadTargetLink(mounter.parts().root, AbsolutePath() / name)) == state.key) {
          CSI_TRY(mounter.Unmount(AbsolutePath() / name, {.force = true}));
        }
      }
      return Outcome();
    };
    const auto has_damaged_user = [&] {
      const VolumeState now = Must(ReadVolume(SimProcess(machine_).root(), KeyOf(handle)));
      return std::ranges::any_of(now.Users(), [](auto* user) { return !user->body; });
    };
    const bool is_damaged =
        !state.vol_data.damage.empty() || !state.attachment.damage.empty() || has_damaged_user();
    if (is_damaged && (!RunCommand("mend " + handle, mend) || has_damaged_user())) {
      throw BrokenPromise(11, "the advice did not mend a damaged record");
    }
  }
}

void DaemonLife::AwaitConvergence() {
  daemon_->RunTimers();
  for (int runs = 0; daemon_->RunNextDue(); ++runs) {
    if (runs > 20) throw BrokenPromise(8, "the daemon never comes to rest: " + daemon_->Errors());
  }
  for (const auto& [target, handle] : acknowledged_) {
    const auto mount = machine_.kernel.MountAt(target);
    if (!mount || mount->device != machine_.driver.volume(handle).device) {
      throw BrokenPromise(8, fmt::format("{} is not as it is desired", target));
    }
  }
}

void DaemonLife::TearDown() {
  machine_.disk.full = !has_visitors_ && dice_.OneIn(2);
  Apply({});
  AwaitConvergence();
  const auto undo_commands = [](const Mounter& mounter, const Operation& how) -> Result<Outcome> {
    CSI_TRY(mounter.Unmount(ManualTarget(), how));
    for (const char* handle : kHandles) {
      CSI_TRY(mounter.Unstage(SimMachine::IdOf(handle), how));
      CSI_TRY(mounter.Detach(SimMachine::IdOf(handle), how));
    }
    return Outcome();
  };
  if (has_visitors_) {
    if (!RunCommand("teardown", undo_commands)) throw BrokenPromise(7, "a teardown failed");
    AwaitConvergence();
  }
  auto left = LeftoversOf(machine_);
  // Removing what no longer means anything is not synced, so a power cut can bring that back.
  if (lost_power_ && Must(ListVolumes(SimProcess(machine_).mounter().parts())).empty()) {
    std::erase_if(left, [](const std::string& what) { return what.starts_with('/'); });
  }
  if (!left.empty()) throw BrokenPromise(7, "a teardown left " + Join(left, ", "));
  if (!daemon_->feed().All().empty()) throw BrokenPromise(8, "a removed volume is still reported");
}

}  // namespace csi_shim::test
