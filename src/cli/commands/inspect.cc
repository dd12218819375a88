#include <algorithm>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/invocation.h"
#include "cli/options.h"
#include "cli/volume_listing.h"
#include "cli/volume_tree.h"
#include "doctor/lookup.h"

namespace csi_shim::cli {
namespace {

constexpr Option kClue = {
    "VOLUME", "", "A handle, NAMESPACE/POD, claim, PV, uid, hash, path or device", kRequired};

// One of ours that is called so, which spares reading the others.
Result<std::optional<VolumeStatus>> FindOwn(Invocation& invocation, const std::string& clue) {
  const auto called =
      VolumesCalled(invocation.engine().parts(), clue, std::nullopt, /*handle_wins=*/true);
  if (!called || called->size() != 1 || invocation.arguments().Has(kDriver)) return std::nullopt;
  return GatherOwnVolume(invocation, called->front());
}

// A handle comes first, and then a name.
Result<std::vector<VolumeStatus>> FindInspected(Invocation& invocation, const std::string& clue,
                                                const PodNames& pods,
                                                const doctor::ClusterObjects& objects) {
  const MounterParts& parts = invocation.engine().parts();
  std::vector<VolumeStatus> listed = CSI_TRY(GatherVolumes(invocation, /*all=*/true));
  const auto has_handle = [&](const VolumeStatus& one) {
    return one.volume && one.volume->handle == clue;
  };
  if (std::ranges::count_if(listed, has_handle) == 1)
    return std::vector{*std::ranges::find_if(listed, has_handle)};
  if (const auto volume = CSI_TRY(invocation.FindVolumeToUndo(clue))) {
    const VolumeKey key = CSI_TRY(VolumeKey::Of(*volume));
    for (VolumeStatus& status : listed) {
      if (status.state.key != key) continue;
      status.volume = volume;
      return std::vector{status};
    }
  }
  return doctor::LookUp(parts, pods, objects, std::move(listed), clue);
}

Result<int> RunInspect(Invocation& invocation) {
  const MountTable& table = invocation.engine().parts().mounts;
  const std::string clue = invocation.arguments().Get(kClue);
  doctor::ClusterObjects objects;
  if (const auto file = invocation.arguments().Find(kObjects))
    objects = CSI_TRY(doctor::ReadClusterObjects(*file));
  const auto own = CSI_TRY(FindOwn(invocation, clue));
  const PodNamer nameless = {invocation.engine().layout()};
  const auto is_pods = [&](const TargetStatus& status) {
    return nameless.UseOf(status.target).has_value();
  };
  PodNamer pods = own && std::ranges::none_of(own->targets, is_pods)
                      ? nameless
                      : CSI_TRY(PodNamer::Read(invocation.engine()));
  objects.volume_of_claim.insert(pods.volume_of_claim.begin(), pods.volume_of_claim.end());
  for (const auto& [uid, pod] : objects.pods) pods.names[uid] = pod.name;
  const std::vector<VolumeStatus> volumes =
      own ? std::vector{*own} : CSI_TRY(FindInspected(invocation, clue, pods.names, objects));
  if (volumes.empty()) {
    return Failed("no record names the volume {}", Quoted(clue))
        .WithHint("a claim's name needs --objects; see which volumes this root has",
                  {.operation = "list"});
  }
  const bool reveals = invocation.arguments().Has(kReveal);
  std::vector<std::string> documents;
  std::vector<std::string> texts;
  for (const VolumeStatus& volume : volumes) {
    documents.push_back(InspectDocument(volume, CSI_TRY(table.AtOrUnder(volume.state.staging_path)),
                                        pods, reveals));
    const std::string tree = CSI_TRY(VolumeTree(table, volume, pods));
    texts.push_back(fmt::format("{}\n{}", InspectText(volume, reveals), tree));
  }
  return invocation.Print(documents.size() == 1
                              ? documents.front()
                              : fmt::format(R"({{"volumes":[{}]}})", Join(documents, ",")),
                          Join(texts, "\n"));
}

}  // namespace

Command InspectCommand() {
  return {"inspect",
          kLookingGroup,
          "Show all that is known about a volume, from its driver down to each target",
          {kClue, kObjects},
          {"inspect data", "inspect --root /var/lib/kubelet shop/orders-0"},
          RunInspect};
}

}  // namespace csi_shim::cli
