// Short histories that every run takes, each under the id of the fault that it shows best. A script
// names only the actions that matter: the steps that lead to each are filled in, and the model
// judges.
#include "conformance/check.h"
#include "conformance/history/player.h"
#include "conformance/steps.h"

namespace csi_shim::conformance {
namespace {

Verdict PlayScript(Trial& trial, std::string_view script) {
  const history::Played played = history::Play(trial, history::Script(script), "");
  if (!played.verdict)
    return played.verdict.When(fmt::format("at \"{}\",", Describe(played.taken.back())));
  return played.refusal.empty() ? Verdict() : Verdict::Skip(played.refusal);
}

Check Scripted(std::string id, std::string_view section, std::string rule, std::vector<Need> needs,
               std::string script, std::vector<std::string> same_fault_as = {}) {
  return {.id = std::move(id),
          .section = std::string(section),
          .rule = std::move(rule),
          .needs = std::move(needs),
          .run = [script = std::move(script)](Trial& trial) { return PlayScript(trial, script); },
          .same_fault_as = std::move(same_fault_as),
          .is_for_each_kind = true};
}

Check Should(Check check) {
  check.level = Level::kShould;
  return check;
}

// With a raw block volume, whatever kind the run has.
Check OnRawBlock(Check check) {
  check.is_for_each_kind = false;
  check.run = [run = check.run](Trial& trial) {
    trial.kind() = {.block = true};
    Subject probe = NewSubject(trial, "probe");
    CSI_TRY(BringUpIfSupported(trial, probe));
    CSI_TRY(TakeDown(trial, probe));
    return run(trial);
  };
  return check;
}

Check DataSurvives(Rpc step, std::string script) {
  return Scripted(fmt::format("data.survives-{}", InfoOf(step).step), "Volume Lifecycle",
                  fmt::format("Data is still there after {} and the way back.", MethodOf(step)),
                  NeedsOfStep(step, {needs::kWrites}), std::move(script));
}

Check Repeats(Rpc step, std::string script) {
  return Scripted(fmt::format("repeat.{}", InfoOf(step).step), MethodOf(step),
                  fmt::format("An identical {} answers OK and changes nothing, at once and later.",
                              MethodOf(step)),
                  NeedsOfStep(step), std::move(script));
}

// `copy` makes v2 of v1, and `prepare` lets it.
void AddCopyScripts(const std::string& group, const std::string& noun, const Need& capability,
                    const std::string& prepare, const std::string& copy, Checks& checks) {
  const std::string plain = group == "clone" ? "clone.copies" : "snapshot.restores";
  const auto add = [&](std::string id, std::string_view rule, std::string_view script,
                       std::vector<Need> needs = {}) {
    needs.insert(needs.begin(), {capability, needs::kOwnVolume, needs::kWrites});
    checks.push_back(Scripted(
        std::move(id), "CreateVolume (VolumeContentSource)", fmt::format(fmt::runtime(rule), noun),
        std::move(needs),
        fmt::format(fmt::runtime(script), fmt::arg("prepare", prepare), fmt::arg("copy", copy)),
        {plain}));
  };
  // The source is mounted twice, which shows whether any volume keeps its files' attributes.
  add(plain,
      "A {} names its source, and has the data and the attributes of the moment that was copied.",
      "write to v1/t1; unstage v1; publish v1/t1; detach v1{prepare}; {copy}; publish v2/t1");
  add(group + ".beside", "A {} can be mounted beside its source.",
      "write to v1/t1; detach v1{prepare}; {copy}; publish v1/t1; publish v2/t1",
      {needs::kTwoVolumes});
  add(group + ".independent", "A write to a {} or to its source reaches no other.",
      "write to v1/t1; detach v1{prepare}; {copy}; write to v1/t1; detach v1; write to v2/t1; "
      "detach v2; " +
          std::string(group == "clone"
                          ? "publish v1/t1"
                          : "restore v3 from s1; publish v3/t1; detach v3; publish v1/t1"));
  add(group + ".bigger", "A {} that is bigger than its source is refused, or has the new size.",
      "write to v1/t1; detach v1{prepare}; {copy}, bigger; write to v2/t1");
  add(group + ".live", "A {} of a volume in use is refused, or has all that was synced.",
      "write to v1/t1{prepare}; {copy}; write to v1/t1; detach v1; publish v2/t1");
  add(group + ".outlives-source", "Deleting what a {} is made from is refused, or loses nothing.",
      group == "clone"
          ? "write to v1/t1; detach v1; {copy}; delete v1; publish v2/t1"
          : "write to v1/t1; detach v1{prepare}; delete v1; {copy}; delete s1; publish v2/t1");
  add("repeat." + noun,
      "The request for a {} can be repeated after newer writes, and changes nothing.",
      "write to v1/t1; detach v1{prepare}; {copy}; create v2; write to v2/t1; create v2; detach "
      "v2; create v2; publish v2/t1");
}

}  // namespace

Checks DataScripts() {
  return {
      Scripted("publish.writable", "NodePublishVolume",
               "What is written to a target that is not read-only can be read back.",
               {needs::kVolume, needs::kWrites}, "write to v1/t1"),
      DataSurvives(Rpc::kUnpublish, "write to v1/t1; unpublish v1/t1; publish v1/t2"),
      DataSurvives(Rpc::kUnstage, "write to v1/t1; relocate v1; publish v1/t1"),
      DataSurvives(Rpc::kDetach, "write to v1/t1; detach v1; relocate v1; publish v1/t1"),
      Scripted("data.volumes-distinct", "CreateVolume", "Two volumes do not share their data.",
               {needs::kOwnVolume, needs::kTwoVolumes, needs::kWrites},
               "write to v1/t1; write to v3/t1; detach v1"),
      Scripted("data.targets-independent", "NodePublishVolume",
               "Two targets of a volume show the same data, and one outlives the other.",
               {needs::kVolume, needs::kWrites},
               "write to v1/t1; publish v1/t2; unpublish v1/t1; write to v1/t2"),
      Should(Scripted("data.read-only-apart", "NodePublishVolume",
                      "Publishing one target read-only leaves another writable.",
                      {needs::kVolume, needs::kFilesystem, needs::kWrites},
                      "write to v1/t1; publish read-only v1/t2; write to v1/t1",
                      {"data.targets-independent"})),
  };
}

Checks RepeatScripts() {
  return {
      Repeats(Rpc::kCreate, "create v1; create v1; create v2; create v2; publish v2/t1; create v2"),
      Repeats(Rpc::kAttach, "attach v1; attach v1; publish v1/t1; attach v1"),
      Repeats(Rpc::kStage, "stage v1; stage v1; publish v1/t1; stage v1"),
      Repeats(Rpc::kPublish, "publish v1/t1; publish v1/t1"),
      Repeats(Rpc::kUnpublish,
              "publish v1/t1; unpublish v1/t1; unpublish v1/t1; publish v1/t2; unpublish v1/t1"),
      Repeats(Rpc::kUnstage, "stage v1; unstage v1; unstage v1"),
      Repeats(Rpc::kDetach, "attach v1; detach v1; detach v1"),
      Repeats(Rpc::kDelete, "delete v1; delete v1"),
  };
}

Checks ExpansionScripts() {
  constexpr std::string_view kSection = "ControllerExpandVolume, NodeExpandVolume";
  const std::vector<Need> all = {needs::kVolume, needs::kExpansion, needs::kWrites, needs::kRisk};
  return {
      Scripted("expand.grows", kSection,
               "After an expansion the workload sees the new size, and its data.", all,
               "write to v1/t1; expand v1/t1; ask about v1/t1", {"expand.capacity"}),
      Scripted("expand.offline", kSection,
               "So it does if the storage grew while the volume was detached.",
               NeedsOfStep(Rpc::kExpandStorage, {needs::kWrites, needs::kRisk}),
               "write to v1/t1; expand offline v1/t1", {"expand.capacity", "expand.grows"}),
      Scripted("expand.listed-twice", kSection,
               "So it does if the mount table has the target twice.", all,
               "write to v1/t1; expand v1/t1 (listed twice); ask about v1/t1 (listed twice)",
               {"expand.grows"}),
      Scripted("repeat.expand", kSection,
               "Expanding again to the same size answers OK and changes nothing.", all,
               "write to v1/t1; expand v1/t1; expand v1/t1; create v1", {"expand.grows"}),
  };
}

Checks BlockScripts() {
  const std::vector<Need> all = {needs::kVolume, needs::kBlock, needs::kWrites, needs::kRisk};
  return {
      OnRawBlock(
          Scripted("block.data", "Volume Lifecycle",
                   "What is written to a raw block volume survives a detach and the way back.", all,
                   "write to v1/t1; detach v1; publish v1/t1", {"block.device"})),
      OnRawBlock(Scripted(
          "block.own-filesystem", "NodeExpandVolume",
          "A filesystem that the user has put on a raw block volume is neither grown nor touched.",
          {needs::kVolume, needs::kBlock, needs::kExpansion, needs::kWrites, needs::kRisk},
          "format v1/t1; expand v1/t1; detach v1; publish v1/t1",
          {"block.device", "block.data", "expand.grows"})),
  };
}

Checks CopyScripts() {
  Checks checks;
  const Need snapshots = needs::Capability("CREATE_DELETE_SNAPSHOT");
  AddCopyScripts("snapshot", "restore", snapshots, "; snapshot v1", "restore v2 from s1", checks);
  checks.push_back(Scripted("repeat.snapshot", "CreateSnapshot",
                            "The same request gives the same snapshot, after newer writes too.",
                            {snapshots, needs::kOwnVolume, needs::kWrites},
                            "write to v1/t1; detach v1; snapshot v1; write to v1/t1; detach v1; "
                            "snapshot v1; restore v2 from s1; publish v2/t1",
                            {"snapshot.restores"}));
  AddCopyScripts("clone", "clone", needs::Capability("CLONE_VOLUME"), "", "clone v2 from v1",
                 checks);
  return checks;
}

Checks RestartScripts() {
  constexpr std::string_view kUp = "NodeStageVolume, NodePublishVolume";
  constexpr std::string_view kDown = "NodeUnpublishVolume, NodeUnstageVolume";
  const std::vector<Need> to_restart = {needs::kDriverCommand, needs::kVolume, needs::kRisk};
  const std::vector<Need> with_data = {needs::kDriverCommand, needs::kVolume, needs::kWrites,
                                       needs::kRisk};
  Check comes_back = Should(
      Scripted("restart.comes-back", "Supervised Lifecycle Management",
               "A driver that was killed starts again, although its old socket is still there.",
               {needs::kDriverCommand}, "restart"));
  comes_back.is_for_each_kind = false;
  return {
      comes_back,
      Scripted(
          "restart.between-steps", "Volume Lifecycle",
          "Killed between any two steps, the driver takes the next, and mounts and data stay.",
          with_data,
          "create v1; restart; attach v1; restart; stage v1; restart; write to v1/t1; restart; "
          "unpublish v1/t1; restart; unstage v1; restart; detach v1; restart; publish v1/t1"),
      Scripted("restart.repeat", kUp,
               "Calls that are repeated after a restart answer OK and mount nothing more.",
               to_restart, "publish v1/t1; restart; create v1; attach v1; stage v1; publish v1/t1",
               {"restart.between-steps", "repeat.create", "repeat.attach", "repeat.stage",
                "repeat.publish"}),
      Scripted("restart.reboot", kUp,
               "When the mounts are lost as in a reboot, stage and publish bring the data back, "
               "and can be undone.",
               with_data, "write to v1/t1; reboot; publish v1/t1; unstage v1",
               {"restart.between-steps", "repeat.stage", "repeat.publish"}),
      Scripted("restart.reboot-teardown", kDown,
               "When the mounts are lost as in a reboot, the reverse calls answer OK.", to_restart,
               "publish v1/t1; reboot; detach v1",
               {"restart.between-steps", "repeat.unpublish", "repeat.unstage",
                "nothing-to-undo.unpublish", "nothing-to-undo.unstage"}),
      Scripted("helper.teardown", kDown,
               "When a volume's helper, such as a FUSE server, has died, the reverse calls work, "
               "and the data comes back.",
               {needs::kVolume, needs::kWrites, needs::kRisk},
               "write to v1/t1; kill the helpers of v1; detach v1; publish v1/t1"),
      Scripted("helper.repeat", kUp,
               "When a volume's helper has died, a repeated stage and publish bring the data back.",
               {needs::kVolume, needs::kWrites, needs::kRisk},
               "write to v1/t1; kill the helpers of v1; publish v1/t1; write to v1/t1; detach v1",
               {"helper.teardown"}),
  };
}

}  // namespace csi_shim::conformance
