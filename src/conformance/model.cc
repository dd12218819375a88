#include "conformance/model.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/encoding.h"
#include "csi.pb.h"
#include "model/grpc_status.h"

namespace csi_shim::conformance {
// For what a caller keeps from whichever reply it gets.
void Model::NoteLasting(const std::string& what, const std::string& said) {
  const std::string& first = first_said_.try_emplace(what, said).first->second;
  if (first != said) inconsistency_ = fmt::format("the {} was {}, and is {}", what, first, said);
}

void Model::NoteCreated(const Subject& subject, const Reply& reply) {
  const csi::v1::Volume& made = reply.As<csi::v1::CreateVolumeResponse>().volume();
  const std::string context = "context of " + made.volume_id();
  if (!volumes_[made.volume_id()].exists) first_said_.erase(context);
  // It can hold credentials.
  const StringMap entries(made.volume_context().begin(), made.volume_context().end());
  NoteLasting(context, fmt::format("{} entries with the hash {:.8}", entries.size(),
                                   Sha256Hex(fmt::format("{}", entries))));
  if (volumes_[made.volume_id()].exists) return;
  const bool is_clone = !subject.source_volumes.empty();
  Volume volume = {.content = Content(), .size_check = "create.size"};
  if (is_clone || !subject.snapshots.empty()) {
    volume =
        is_clone ? volumes_[subject.source_volumes.front()] : snapshots_[subject.snapshots.front()];
    volume.copy_check = is_clone ? "clone.copies" : "snapshot.restores";
    if (subject.bytes > volume.capacity)
      volume.size_check = is_clone ? "clone.bigger" : "snapshot.bigger";
  }
  if (subject.omitted_field.empty() && subject.bytes > volume.capacity)
    volume.promised_bytes = subject.bytes;
  volume.capacity = std::max({volume.capacity, volume.promised_bytes, made.capacity_bytes()});
  volume.exists = true;
  volumes_[made.volume_id()] = volume;
}

void Model::NoteMountCall(const Subject& subject, const Reply& reply) {
  // What the driver has turned down, it has not touched.
  if (IsTurnedDown(reply.code) && IsForward(reply.rpc)) return;
  const bool is_target = reply.rpc == Rpc::kPublish || reply.rpc == Rpc::kUnpublish;
  Place& place = places_[is_target ? subject.target : subject.staging.value_or(AbsolutePath())];
  const State state = !reply.ok() || !subject.omitted_field.empty() ? State::kUnknown
                      : IsForward(reply.rpc)                        ? State::kLive
                                                                    : State::kGone;
  if (state == place.state && state != State::kUnknown) return;
  place = {subject, is_target, state};
  // Some drivers mount at the staging path only for the first target, or for each.
  if (is_target && subject.staging && places_.contains(*subject.staging))
    places_[*subject.staging].mounts.reset();
}

void Model::Note(const Subject& subject, const Reply& reply) {
  namespace v1 = csi::v1;
  if (reply.rpc >= Rpc::kStage && reply.rpc <= Rpc::kUnstage) return NoteMountCall(subject, reply);
  if (!reply.ok()) return;
  const auto note_snapshot = [&](const v1::Snapshot& snapshot, const std::string& source) {
    const auto [entry, is_new] = snapshots_.try_emplace(snapshot.snapshot_id(), volumes_[source]);
    entry->second.capacity = std::max(entry->second.capacity, snapshot.size_bytes());
    const std::string size = "size of the ready snapshot " + snapshot.snapshot_id();
    if (is_new) first_said_.erase(size);
    if (snapshot.ready_to_use()) NoteLasting(size, std::to_string(snapshot.size_bytes()));
  };
  if (reply.rpc == Rpc::kCreate) NoteCreated(subject, reply);
  if (reply.rpc == Rpc::kDelete) volumes_[subject.id()] = {.content = Content()};
  if (reply.rpc == Rpc::kDeleteSnapshot) snapshots_.erase(subject.id());
  if (reply.rpc == Rpc::kSnapshot && !subject.source_volumes.empty())
    note_snapshot(reply.As<v1::CreateSnapshotResponse>().snapshot(),
                  subject.source_volumes.front());
  if (reply.rpc == Rpc::kGroupSnapshot) {
    for (const v1::Snapshot& member :
         reply.As<v1::CreateVolumeGroupSnapshotResponse>().group_snapshot().snapshots())
      note_snapshot(member, member.source_volume_id());
  }
  if (reply.rpc == Rpc::kExpandStorage) {
    std::int64_t& capacity = volumes_[subject.id()].capacity;
    capacity = std::max(
        {capacity, subject.bytes, reply.As<v1::ControllerExpandVolumeResponse>().capacity_bytes()});
  }
}

void Model::Mark(const std::string& id, State state) {
  for (auto& [path, place] : places_) {
    if (place.state == State::kLive && (id.empty() || place.subject.id() == id))
      place.state = state;
  }
}

}  // namespace csi_shim::conformance
