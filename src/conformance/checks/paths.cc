// Paths that are awkward, and that drivers get wrong when they compare them with the mount table.
#include <algorithm>

#include "conformance/check.h"
#include "conformance/compare.h"
#include "conformance/steps.h"
#include "conformance/volume_io.h"

namespace csi_shim::conformance {
namespace {

// Unpublishes `odd`, and looks for the data at `plain`.
Verdict ExpectDataAfterUnpublish(Trial& trial, Subject& odd, Subject plain) {
  Verdict unpublished = Do(trial, Rpc::kUnpublish, odd);
  // Lost data is the worse news. A target that is still mounted can tell it at once.
  if (!unpublished) {
    if (Confirm(trial, Rpc::kPublish, odd))
      CSI_TRY(ExpectContent(trial, odd).When("after the unpublish"));
    return unpublished;
  }
  CSI_TRY(Do(trial, Rpc::kPublish, plain).When("after the unpublish"));
  return Do(trial, Rpc::kUnpublish, plain);
}

Verdict WorksAt(Trial& trial, const AbsolutePath& staging, const AbsolutePath& target) {
  Subject subject = NewSubject(trial);
  if (subject.staging) subject.staging = staging;
  subject.target = target;
  CSI_TRY(BringUp(trial, subject));
  CSI_TRY(WriteMarker(trial, subject));
  CSI_TRY(ExpectDataAfterUnpublish(trial, subject, AtAnotherTarget(trial, subject)));
  return Do(trial, Rpc::kUnstage, subject);
}

// If a driver lets a shell split a path, each piece names nothing that exists.
Verdict WorksWithName(Trial& trial, std::string_view middle) {
  const std::string name = fmt::format("{0}{1}{0}", trial.session().token, middle);
  return WorksAt(trial, trial.directory() / fmt::format("staging-{0}/{0}", name),
                 trial.directory() / fmt::format("pod-{0}/{0}", name));
}

AbsolutePath PathOfLength(AbsolutePath path, char letter, std::size_t length) {
  constexpr std::size_t kNameLength = 200;
  while (length - path.str().size() > kNameLength + 2)
    path = path / std::string(kNameLength, letter);
  return path / std::string(length - path.str().size() - 1, letter);
}

Verdict WorksWithLength(Trial& trial, std::size_t length) {
  const AbsolutePath staging_parent = trial.directory() / "s";
  const AbsolutePath target_parent = trial.directory() / "t";
  if (target_parent.str().size() + 2 > length)
    return Verdict::Skip("--work-dir is too long for it");
  return WorksAt(trial, PathOfLength(staging_parent, 's', length),
                 PathOfLength(target_parent, 't', length));
}

Verdict SeesThroughTrailingSlash(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(BringUp(trial, subject));
  CSI_TRY(WriteMarker(trial, subject));
  Subject odd = subject;
  odd.target_spelling = subject.target.str() + "/";
  const Verdict verdict = ExpectDataAfterUnpublish(trial, odd, subject);
  return verdict.code() == grpc::INVALID_ARGUMENT ? Verdict() : verdict;
}

Verdict SurvivesRelativeTarget(Trial& trial) {
  Subject plain = NewSubject(trial);
  CSI_TRY(DoStepsBefore(trial, Rpc::kPublish, plain));
  Subject odd = AtAnotherTarget(trial, plain);
  // It leads to our own directory from any working directory that the driver may have.
  constexpr int kDeepest = 32;
  for (int level = 0; level < kDeepest; ++level) odd.target_spelling += "../";
  odd.target_spelling += odd.target.RelativeTo(AbsolutePath());
  if (!trial.Send(Rpc::kPublish, odd).ok()) return {};
  CSI_TRY(Confirm(trial, Rpc::kPublish, odd));
  CSI_TRY(WriteMarker(trial, odd));
  return ExpectDataAfterUnpublish(trial, odd, plain);
}

Check PathCheck(std::string id, Level level, std::string rule, std::function<Verdict(Trial&)> run,
                std::string_view similar = "") {
  return {.id = std::move(id),
          .level = level,
          .section = "NodeStageVolume, NodePublishVolume",
          .rule = std::move(rule),
          .needs = {needs::kVolume, needs::kWrites, needs::kRisk},
          .run = std::move(run),
          .same_fault_as = {"paths.128-bytes", std::string(similar)}};
}

}  // namespace

Checks PathChecks() {
  Checks checks = {
      PathCheck("paths.128-bytes", Level::kMust, "Paths of 128 bytes work.",
                [](Trial& trial) { return WorksWithLength(trial, 128); }),
      PathCheck("paths.spaces", Level::kMust, "Paths with spaces work, and lose no data.",
                [](Trial& trial) { return WorksWithName(trial, " "); }),
      PathCheck(
          "paths.punctuation", Level::kMust,
          "Paths with commas, colons, quotes, backslashes and percent signs work.",
          [](Trial& trial) { return WorksWithName(trial, R"(,:''""\040%s)"); }, "paths.spaces"),
      PathCheck("paths.unicode", Level::kMust, "Paths in other scripts work.",
                [](Trial& trial) { return WorksWithName(trial, "данные-数据-é"); }),
      PathCheck("paths.long", Level::kShould, "Paths of 2,000 bytes work.",
                [](Trial& trial) { return WorksWithLength(trial, 2000); }),
      PathCheck("paths.trailing-slash", Level::kShould,
                "An unpublish whose target has gained a trailing slash unmounts it or is refused.",
                SeesThroughTrailingSlash),
      PathCheck(
          "paths.relative", Level::kShould,
          "A relative target, which no caller may send, is refused or works, and loses no data.",
          SurvivesRelativeTarget),
  };
  // A device with a trailing slash is no path at all.
  std::ranges::find(checks, "paths.trailing-slash", &Check::id)
      ->needs.push_back(needs::kFilesystem);
  return checks;
}

}  // namespace csi_shim::conformance
