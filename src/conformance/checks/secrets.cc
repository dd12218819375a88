// Sensitive values do not come back. These run last, so they also cover all the earlier calls.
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
             !trial.session().faulted.contains(fmt::format("{}.{}", group, InfoOf(rpc).step));
    };
    Subject malformed = unknown;
    malformed.omitted_field = "volume_id";
    if (is_safe("arguments")) trial.Send(rpc, malformed);
    if (is_safe("unknown-volume") && trial.abilities().creates) trial.Send(rpc, unknown);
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

Verdict ExpectNotInErrors(const Bait& bait, std::string_view what) {
  if (bait.first_in_error.empty()) return {};
  return Verdict::Fail(fmt::format("errors without {}", what), bait.first_in_error);
}

Verdict ExpectNotInOutput(Session& session, const Bait& bait, std::string_view what) {
  const std::string output = CSI_TRY(session.process->Output());
  const std::string marked = bait.detector.Redact(output);
  if (marked == output) return {};
  const std::size_t first = std::ranges::mismatch(output, marked).in1 - output.begin();
  // A secret can span lines, so the text is cut only once it is hidden.
  const std::size_t line_start = output.rfind('\n', first) + 1;
  const std::string rest = session.redactor.Redact(std::string_view(output).substr(line_start));
  return Verdict::Fail(fmt::format("output without {}", what),
                       "the driver printed: " + session.Show(rest.substr(0, rest.find('\n'))));
}

Verdict KeepsSecretsOutOfErrors(Trial& trial) {
  CSI_TRY(SendSecrets(trial));
  return ExpectNotInErrors(trial.session().secret, "secrets");
}

Verdict KeepsSecretsOutOfOutput(Trial& trial) {
  CSI_TRY(SendSecrets(trial));
  return ExpectNotInOutput(trial.session(), trial.session().secret, "secrets");
}

Verdict KeepsMountFlagsPrivate(Trial& trial) {
  Session& session = trial.session();
  CSI_TRY(Provoke(trial, [&](Subject& subject) {
    subject.request.mount_flags.push_back("password=" + session.mount_flag.value);
  }));
  CSI_TRY(ExpectNotInErrors(session.mount_flag, "mount flags"));
  return session.process ? ExpectNotInOutput(session, session.mount_flag, "mount flags")
                         : Verdict();
}

}  // namespace

Checks SecretChecks() {
  return {
      {.id = "secrets.not-in-errors",
       .section = "Secrets Requirements",
       .rule = "No error message repeats a secret.",
       .run = KeepsSecretsOutOfErrors},
      {.id = "secrets.not-in-output",
       .section = "Secrets Requirements",
       .rule = "The driver prints no secret.",
       .needs = {needs::kDriverCommand},
       .run = KeepsSecretsOutOfOutput},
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
