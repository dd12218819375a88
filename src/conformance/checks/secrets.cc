// Sensitive values do not come back. These run late, so they also cover the earlier calls.
#include <algorithm>
#include <tuple>

#include "conformance/check.h"
#include "conformance/discovery.h"
#include "conformance/steps.h"

namespace csi_shim::conformance {
namespace {

Secrets WithBait(const Secrets& secrets, const Bait& bait) {
  StringMap values = secrets.Reveal();
  values["conformance-bait"] = bait.value;
  return Secrets(std::move(values));
}

// Sends `bait` along a volume's life and in requests that fail. The answers do not matter here.
Verdict Provoke(Trial& trial, const std::function<void(Subject&)>& add_bait) {
  CSI_TRY(Discover(trial));
  const bool owns_volume = Takes(trial, Rpc::kCreate);
  Subject unknown = UnknownSubject(trial);
  add_bait(unknown);
  for (const Rpc rpc : {Rpc::kAttach, Rpc::kStage, Rpc::kPublish, Rpc::kExpandOnNode}) {
    // What has failed its own check may be what kills the driver.
    const auto is_safe = [&](std::string_view group) {
      return Takes(trial, rpc) &&
             !trial.AvoidsFaultOf(fmt::format("{}.{}", group, InfoOf(rpc).step));
    };
    Subject malformed = unknown;
    malformed.omitted_field = "volume_id";
    if (is_safe("arguments")) trial.Send(rpc, malformed);
    if (is_safe("unknown-volume") && trial.abilities().Has(needs::kOwnVolume.name))
      trial.Send(rpc, unknown);
  }
  if (!owns_volume && (!trial.options().volume || !trial.session().spare_volume.empty())) return {};

  Subject subject = NewSubject(trial);
  add_bait(subject);
  if (!Do(trial, Rpc::kCreate, subject)) {
    // It may be the bait that was refused, and the node calls should still get to see it.
    subject = NewSubject(trial, "plain");
    if (!Do(trial, Rpc::kCreate, subject)) return {};
    add_bait(subject);
  }
  if (!DoSteps(trial, Rpc::kAttach, Rpc::kPublish, subject) || !owns_volume) return {};
  subject.request.read_only = !subject.request.read_only;
  trial.Send(Rpc::kPublish, subject);
  if (!DoSteps(trial, Rpc::kUnpublish, Rpc::kUnstage, subject)) return {};
  // The error of a mount that fails tends to quote all its arguments.
  subject.request.mount_flags.emplace_back("no-such-flag");
  std::ignore = DoSteps(trial, Rpc::kStage, Rpc::kPublish, subject);
  return {};
}

Verdict SendSecrets(Trial& trial) {
  return Provoke(trial, [&](Subject& subject) {
    subject.request.secrets = WithBait(subject.request.secrets, trial.session().secret);
    subject.controller_secrets = WithBait(subject.controller_secrets, trial.session().secret);
  });
}

Verdict ExpectNotInErrors(Trial& trial, const Bait& bait) {
  if (!bait.first_in_error) return {};
  const auto& [name, seen, check] = *bait.first_in_error;
  trial.companions().insert(check);
  return Verdict::Fail("errors without " + name, fmt::format("in {} {}", check, seen));
}

Verdict ExpectNotInOutput(Trial& trial, const Bait& bait) {
  const std::string output = trial.session().Output();
  const auto name = bait.FindIn(output);
  if (!name) return {};
  const std::string marked = bait.detectors.at(*name).Redact(output);
  const std::size_t first = std::ranges::mismatch(output, marked).in1 - output.begin();
  // A secret can span lines, so the text is cut only once it is hidden.
  const std::size_t line_start = output.rfind('\n', first) + 1;
  const std::string rest =
      trial.session().redactor.Redact(std::string_view(output).substr(line_start));
  return Verdict::Fail(
      "output without " + *name,
      "the driver printed: " + trial.session().Show(rest.substr(0, rest.find('\n'))));
}

Verdict KeepsSecrets(Trial& trial, Verdict (*expect_not_in)(Trial&, const Bait&)) {
  CSI_TRY(SendSecrets(trial));
  if (const Verdict shown = expect_not_in(trial, trial.session().setting); !shown) {
    trial.session().warnings.insert(
        fmt::format("by its key this is no credential, so it fails nothing: expected {}, but {}",
                    shown.expected(), shown.seen()));
  }
  return expect_not_in(trial, trial.session().secret);
}

Verdict KeepsMountFlagsPrivate(Trial& trial) {
  Session& session = trial.session();
  CSI_TRY(Provoke(trial, [&](Subject& subject) {
    subject.request.mount_flags.push_back("password=" + session.mount_flag.value);
  }));
  CSI_TRY(ExpectNotInErrors(trial, session.mount_flag));
  return ExpectNotInOutput(trial, session.mount_flag);
}

}  // namespace

Checks SecretChecks() {
  return {
      {.id = "secrets.not-in-errors",
       .section = "Secrets Requirements",
       .rule = "No error message repeats a secret.",
       .run = [](Trial& trial) { return KeepsSecrets(trial, ExpectNotInErrors); }},
      {.id = "secrets.not-in-output",
       .section = "Secrets Requirements",
       .rule = "The driver prints no secret.",
       .needs = {needs::kOutput},
       .run = [](Trial& trial) { return KeepsSecrets(trial, ExpectNotInOutput); }},
      {.id = "secrets.mount-flags",
       .level = Level::kShould,
       .section = "CreateVolume (VolumeCapability)",
       .rule = "Mount flags, which can hold passwords, are neither in errors nor printed.",
       .needs = {needs::kFilesystem, needs::kRisk},
       .run = KeepsMountFlagsPrivate,
       .same_fault_as = {"secrets.not-in-errors", "secrets.not-in-output"}},
  };
}

}  // namespace csi_shim::conformance
