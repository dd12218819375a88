#include "simulated/format_1.h"

#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "store/record_file.h"
#include "store/volume_reader.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

std::string IdentityLink(const MountIdentity& identity) {
  const BlockDevice device = identity.device.value_or(BlockDevice());
  return fmt::format("{} {} {} {} {} {} -{}{}{} {}", identity.boot_id, identity.seen_from,
                     identity.filesystem, device.number, device.sequence, identity.origin,
                     identity.is_raw ? "b" : "", identity.read_only ? "r" : "",
                     identity.shows_staging ? "s" : "", identity.root);
}

std::string PhaseLink(Phase phase, const std::string& boot_id) {
  if (phase == Phase::kLapsed) return "confirmed earlier";
  if (phase == Phase::kDone) return "confirmed " + boot_id;
  if (phase == Phase::kSkipped) return "skipped " + boot_id;
  return phase == Phase::kUnsent ? "unsent " + boot_id : "";
}

// `more` is the progress that format 1 kept in the body.
void RewriteRecord(SimMachine& machine, const VolumeKey& key, const Record& record,
                   const std::string& name, const std::string& stem, const nlohmann::json& more) {
  const AbsolutePath directory = machine.layout.VolumeDirectory(key);
  if (Must(machine.disk.KindOf(directory / record.name)) == FileKind::kMissing) return;
  for (const std::string& outdated : record.file.outdated) machine.disk.Erase(directory / outdated);
  machine.disk.Erase(directory / record.name);
  auto body = nlohmann::json::parse(record.file.body, nullptr, /*allow_exceptions=*/false);
  if (body.is_object()) {
    for (const char* earlier : {"staging", "targetDevices"}) body.erase(earlier);
    body.update(more);
  }
  machine.disk.PutFile(directory / name, body.is_object() ? body.dump() + "\n" : record.file.body);
  const std::string phase = PhaseLink(record.phase, SimProcess(machine).root().boot_id());
  if (!phase.empty()) machine.disk.PutFile(directory / (stem + ".phase"), phase, FileKind::kLink);
  if (record.identity)
    machine.disk.PutFile(directory / (stem + ".mount"), IdentityLink(*record.identity),
                         FileKind::kLink);
}

void RewriteVolume(SimMachine& machine, const VolumeState& state) {
  RewriteRecord(machine, state.key, state.attachment, "attachment.json", "attach",
                {{"publishContext", state.attachment.publish_context}});
  const auto cell =
      nlohmann::json::parse(EncodeJson(Cell{static_cast<const Progress&>(state.stage)}));
  const nlohmann::json unmounted = {{"mount", "nothing"}, {"readOnly", false}, {"device", 0}};
  RewriteRecord(machine, state.key, state.stage, "volume.json", "stage",
                {{"staging", cell.value("staging", unmounted)},
                 {"targetDevices", cell.value("footprints", nlohmann::json::array())}});
  for (const Target& target : state.targets) {
    RewriteRecord(machine, state.key, target,
                  target.name + (target.released ? ".released.json" : ".target.json"), target.name,
                  {{"republished", target.repeated_publishes > 0}});
  }
}

}  // namespace

void RewriteAsFormat1(SimMachine& machine) {
  SimProcess process(machine);
  for (const VolumeState& state : Must(ReadAllVolumes(process.root())))
    RewriteVolume(machine, state);
  const AbsolutePath wanted = machine.layout.Wanted();
  for (const std::string& name : Must(machine.disk.List(wanted))) {
    if (name.find('.') != std::string::npos) continue;
    const auto record = ReadRecord<DesiredMount>(process.root(), wanted / name);
    for (const char* suffix : {"", ".want.json"}) machine.disk.Erase(wanted / (name + suffix));
    std::string old_name = name + (record.released ? ".drop.json" : ".want.json");
    if (const auto& mount = record.body; mount && record.released) {
      old_name = Sha256Hex(mount->request.target.str() + '\0' + UniqueName(mount->request.volume)) +
                 ".drop.json";
    }
    machine.disk.PutFile(wanted / old_name, record.file.body + "\n");
  }
  if (machine.disk.IsDurable(machine.layout.FormatFile()))
    machine.disk.PutFile(machine.layout.FormatFile(), "1\n");
}

}  // namespace csi_shim::test
