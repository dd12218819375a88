#include "conformance/model.h"

#include <algorithm>

#include "csi.pb.h"
#include "model/grpc_status.h"

namespace csi_shim::conformance {
void Model::NoteCreated(const Subject& subject, const Reply& reply) {
  const csi::v1::Volume& made = reply.As<csi::v1::CreateVolumeResponse>().volume();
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
