// Faults that only a simulated machine can have.
#include <tuple>

#include "mounter/inventory.h"
#include "simulated/format_1.h"
#include "simulated/promises.h"
#include "store/volume_reader.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

TEST(UnreadableMountTable, ReleasesNothing) {
  SimMachine machine(1);
  machine.driver.attaches = false;
  const SimProcess process(machine);
  const Mounter& mounter = process.mounter();
  for (const char* handle : {"recorded", "forgotten"}) {
    ASSERT_THAT(mounter.Stage(SimMachine::IdOf(handle), {}, {}), Succeeds());
  }
  machine.disk.Erase(RecordBeside(machine.StagingOf("forgotten")));
  machine.kernel.table_is_unreadable = [] { return true; };

  for (const char* handle : {"recorded", "forgotten"}) {
    EXPECT_THAT(mounter.Unstage(SimMachine::IdOf(handle), {.force = true}),
                FailsWith(ErrorCode::kRetry, "mount table"));
  }
  const InUseReport report = ReportInUse(Must(ListVolumes(mounter.parts())));
  EXPECT_THAT(report.volumes, Contains(UniqueName(SimMachine::IdOf("recorded"))));
  EXPECT_THAT(report.unidentified, ElementsAre(machine.StagingOf("forgotten").str()));
}

// One look fails, each in its turn, while a mount that was taken away is made again and undone.
void FailEachLookAfter(const std::function<void(SimMachine&, const AbsolutePath&)>& loss,
                       std::uint64_t seed = 1) {
  const MountRequest request = {SimMachine::IdOf("v"), AbsolutePath() / "srv/a"};
  for (int moment = 0, failures = 1; failures > 0; ++moment) {
    SCOPED_TRACE(moment);
    SimMachine machine(seed);
    Must(SimProcess(machine).mounter().Mount(request, {}));
    loss(machine, request.target);
    failures = 0;
    const auto fail_and_repeat = [&](const std::function<Result<Outcome>(const Mounter&)>& run) {
      int looks = 0;
      machine.kernel.table_is_unreadable = [&] { return looks++ == moment; };
      std::ignore = run(SimProcess(machine).mounter());
      failures += looks > moment ? 1 : 0;
      machine.kernel.table_is_unreadable = [] { return false; };
      return run(SimProcess(machine).mounter());
    };
    ASSERT_THAT(fail_and_repeat([&](const Mounter& m) { return m.Mount(request, {}); }),
                Succeeds());
    ASSERT_THAT(fail_and_repeat([&](const Mounter& m) { return m.Unmount(request.target, {}); }),
                Succeeds());
    ASSERT_THAT(LeftoversOf(machine), IsEmpty());
  }
}

TEST(UnreadableMountTable, LeavesNoMisjudgementAfterAReboot) {
  // The seed decides which of the notes that were not synced outlast the power cut.
  for (std::uint64_t seed = 1; seed <= 4; ++seed) {
    FailEachLookAfter([](SimMachine& machine, const AbsolutePath&) { machine.Reboot(); }, seed);
  }
}

TEST(UnreadableMountTable, LeavesNoMisjudgementAfterALostTarget) {
  FailEachLookAfter(
      [](SimMachine& machine, const AbsolutePath& target) { machine.kernel.Unmount(target); });
}

TEST(UnreadableMountTable, LeavesNoMisjudgementAfterALostStage) {
  FailEachLookAfter([](SimMachine& machine, const AbsolutePath& target) {
    machine.kernel.Unmount(target);
    machine.kernel.Unmount(machine.StagingOf("v"));
  });
}

// Crashes a mount and then an unmount at each change of the disk. Another process then carries on
// from the unsynced state, and the power fails.
TEST(CrashThenPowerCut, WhatTheNextProcessReliedOnIsDurable) {
  const AbsolutePath target = AbsolutePath() / "srv/a";
  for (int moment = 0, crashes = 1; crashes > 0; ++moment) {
    SCOPED_TRACE(moment);
    SimMachine machine(moment);
    machine.driver.on_call = [&](const SimCall& call) {
      CheckCall(machine, call);
      return Fault::kNone;
    };
    crashes = 0;
    const auto crash_and_repeat = [&](const std::function<Result<Outcome>(const Mounter&)>& run) {
      machine.disk.before_change = [left = moment]() mutable {
        if (left-- == 0) throw Crash();
      };
      try {
        Must(run(SimProcess(machine).mounter()));
      } catch (const Crash&) {
        ++crashes;
      }
      machine.disk.before_change = [] {};
      Must(run(SimProcess(machine).mounter()));
    };
    // The second target finds all else done, so no other step syncs for it.
    for (const AbsolutePath& path : {AbsolutePath() / "srv/first", target}) {
      crash_and_repeat(
          [&](const Mounter& m) { return m.Mount({SimMachine::IdOf("v"), path}, {}); });
    }
    crash_and_repeat([&](const Mounter& m) { return m.Unmount(target, {}); });
    machine.Reboot();

    const SimProcess next(machine);
    for (const AbsolutePath& path : {AbsolutePath() / "srv/first", target}) {
      Must(next.mounter().Unmount(path, {}));
    }
    ASSERT_THAT(LeftoversOf(machine), IsEmpty());
  }
}

// Stops a conversion at each change of the disk: by a crash, or because the disk has filled.
void InterruptEachChangeOfAnUpgrade(bool fills) {
  const VolumeId volume = SimMachine::IdOf("v");
  const AbsolutePath first = AbsolutePath() / "srv/a";
  const AbsolutePath second = AbsolutePath() / "srv/b";
  bool was_stopped = true;
  for (int moment = 0; was_stopped; ++moment) {
    SCOPED_TRACE(moment);
    SimMachine machine(moment);
    for (const AbsolutePath& path : {first, second})
      Must(SimProcess(machine).mounter().Mount({volume, path}, {}));
    const auto read = [&] {
      return Must(ReadVolume(SimProcess(machine).root(), *VolumeKey::Of(volume)));
    };
    const VolumeState before = read();
    RewriteAsFormat1(machine);
    const std::size_t calls = machine.driver.journal().size();
    was_stopped = false;
    machine.disk.before_change = [&, left = moment]() mutable {
      if (left-- != 0) return;
      was_stopped = true;
      machine.disk.full = fills;
      if (!fills) throw Crash();
    };
    try {
      ASSERT_THAT(SimProcess(machine).mounter().Mount({volume, first}, {}), Succeeds());
    } catch (const Crash&) {
      ASSERT_FALSE(fills);
    }
    machine.disk.before_change = [] {};
    ASSERT_EQ(machine.driver.journal().size(), calls);
    const VolumeState after = read();
    ASSERT_TRUE(after.attachment == before.attachment &&
                after.attachment.body == before.attachment.body);
    ASSERT_TRUE(after.stage == before.stage && after.stage.body == before.stage.body);
    for (const AbsolutePath& path : {first, second}) {
      ASSERT_TRUE(*after.FindUser(path) == *before.FindUser(path));
      ASSERT_TRUE(after.FindUser(path)->body == before.FindUser(path)->body);
    }
    if (!was_stopped) {
      ASSERT_THAT(Must(machine.disk.List(machine.layout.VolumeDirectory(after.key))), SizeIs(4));
    }
    if (!fills) machine.Reboot();
    CheckRecords(machine);
    for (const AbsolutePath& path : {first, second})
      Must(SimProcess(machine).mounter().Unmount(path, {}));
    ASSERT_THAT(LeftoversOf(machine), IsEmpty());
  }
}

TEST(UpgradeFromFormat1, SendsNoCallAndLosesNothingWhereverItIsKilled) {
  InterruptEachChangeOfAnUpgrade(/*fills=*/false);
}
TEST(UpgradeFromFormat1, SendsNoCallAndLosesNothingWhereverTheDiskFills) {
  InterruptEachChangeOfAnUpgrade(/*fills=*/true);
}

}  // namespace
}  // namespace csi_shim::test
