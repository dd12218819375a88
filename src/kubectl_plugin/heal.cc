// Carries out doctor's fixes for one pod, until it or its successor runs.
#include <fmt/chrono.h>

#include <algorithm>
#include <cstdio>
#include <iostream>

#include "base/encoding.h"
#include "base/text.h"
#include "kubectl_plugin/eviction.h"
#include "kubectl_plugin/hold.h"
#include "kubectl_plugin/why.h"

namespace csi_shim::kubectl_plugin {
namespace {

// What one finding asks for.
struct Plan {
  Json report;
  std::vector<Json> evicts;  // Whole pods. None is terminating yet.
  Hold::Journal journal;

  const Json& finding() const { return FaultIn(report); }
  bool NeedsHold() const { return !journal.claim.empty() || !journal.jobs.empty(); }
};

std::string JobOf(const Json& pod) {
  const Json& owner = ControllerOf(pod);
  return TextAt(owner, "kind") == "Job" ? fmt::format("{}/{}", SpaceOf(pod), TextAt(owner, "name"))
                                        : "";
}

bool IsUserOn(const Json& pod, const Hold::Journal& journal) {
  return TextAt(pod, "spec.nodeName") == journal.node && !IsFinished(pod) &&
         ClaimsOf(pod).contains(journal.claim);
}

Words StepsOf(const Plan& plan) {
  const Hold::Journal& journal = plan.journal;
  Words steps;
  if (!ListAt(plan.finding(), "heal.commands").empty()) {
    const std::string interrupts = TextAt(plan.finding(), "interrupts");
    steps.push_back(fmt::format("on {}: {}{}", journal.node, TextAt(plan.finding(), "action"),
                                interrupts.empty() ? "" : "; this interrupts " + interrupts));
  }
  if (!journal.claim.empty())
    steps.push_back("let no new pod be made with the claim " + journal.claim);
  for (const std::string& job : journal.jobs)
    steps.push_back(fmt::format("suspend the Job {}, which stops all of its pods", job));
  for (const Json& pod : plan.evicts) {
    const bool has_scratch =
        std::ranges::any_of(ListAt(pod, "spec.volumes"),
                            [](const Json& volume) { return volume.contains("emptyDir"); });
    steps.push_back(fmt::format(
        "stop {} of the {} {}{}", LabelOf(pod), TextAt(ControllerOf(pod), "kind"),
        TextAt(ControllerOf(pod), "name"), has_scratch ? "; its emptyDir goes with it" : ""));
  }
  if (!journal.claim.empty())
    steps.push_back(fmt::format("wait until {} has unstaged {}", journal.node, journal.pv));
  if (plan.NeedsHold()) steps.emplace_back("let the pods back");
  return steps;
}

class Healer {
 public:
  Healer(const Settings& settings, std::string pod)
      : settings_(settings),
        name_(std::move(pod)),
        id_(Sha256Hex(fmt::format("{}/{}", settings.space, name_)).substr(0, 12)),
        inquiry_(settings, id_),
        hold_(settings.kubectl, id_) {}

  Result<int> Run() {
    if (!settings_.is_dry_run) {
      std::ignore =
          kubectl().Run({"delete", "pods", InSpace(settings_.helper_space), "--wait=false",
                         fmt::format("--selector={}={}", kHealLabel, id_)});
    }
    const auto journal = hold_.FindJournal();
    if (journal && !settings_.is_dry_run) hold_.Adopt(*journal);
    subject_ = journal ? journal->subject : CSI_TRY(GetPod(settings_, name_));
    const Json report = CSI_TRY(journal ? inquiry_.AboutVolume(journal->pv, journal->node)
                                        : inquiry_.AboutPod(subject_));
    for (const Json& pod : inquiry_.view().pods) {
      if (!journal && IsRunning(pod)) bystanders_.insert(UidOf(pod));
    }
    if (journal) {
      CSI_TRY(Resume(*journal));
    } else if (FaultIn(report).is_null()) {
      Say(ReportText(report));
      return Finish("none");
    } else {
      CSI_TRY(Mend(report));
    }
    if (settings_.is_dry_run) return Finish("planned");
    CSI_TRY(WaitFor("the pod to run", [&] { return CheckResult(); }));
    return Finish("done");
  }

 private:
  const Kubectl& kubectl() const { return settings_.kubectl; }

  void Say(std::string_view lines) const {
    fmt::print(settings_.wants_json ? stderr : stdout, "{}", lines);
    std::fflush(stdout);
  }

  int Finish(std::string_view result) const {
    if (settings_.wants_json)
      fmt::print("{}\n", kube::Serialize({{"result", result}, {"steps", steps_}}));
    return 0;
  }

  Result<void> WaitFor(std::string_view what, const std::function<Result<bool>()>& is_done) {
    Say(fmt::format("waiting for {}\n", what));
    obstacle_.clear();
    Result<void> waited = Await(what, settings_.timeout, is_done);
    if (waited || !waited.error().hint.empty() || obstacle_.empty()) return waited;
    return waited.error().WithHint("last seen: " + obstacle_);
  }

  Result<Plan> PlanFor(const Json& report) const {
    Plan plan = {report};
    const Json& finding = plan.finding();
    if (At(finding, "heal").is_null()) {
      Say(ReportText(report));
      return Refused("heal does not carry out that fix");
    }
    Hold::Journal& journal = plan.journal;
    journal = {settings_.Suggest({"heal", "pod/" + name_, "-n", settings_.space}),
               TextAt(report, "node"), TextAt(finding, "persistentVolume")};
    for (const char* field :
         {"/metadata/name", "/metadata/namespace", "/metadata/uid", "/metadata/ownerReferences"})
      journal.subject[Json::json_pointer(field)] =
          subject_.value(Json::json_pointer(field), Json());
    for (const std::string& claim : ClaimsOf(subject_))
      journal.subject["spec"]["volumes"].push_back(
          {{"persistentVolumeClaim", {{"claimName", claim.substr(claim.find('/') + 1)}}}});
    for (const Json& pv : inquiry_.view().volumes) {
      if (NameOf(pv) == journal.pv && kube::FlagAt(finding, "heal.restages"))
        journal.claim = ClaimOfVolume(pv);
    }
    std::set<std::string> named;
    for (const Json& pod : ListAt(finding, "heal.evicts")) named.insert(TextAt(pod, "uid"));
    for (const Json& pod : inquiry_.view().pods) {
      const Json& owner = ControllerOf(pod);
      if (IsUserOn(pod, journal) && TextAt(owner, "apiVersion") == "apps/v1")
        journal.controllers.insert(
            fmt::format("{}.apps/{}", TextAt(owner, "kind"), TextAt(owner, "name")));
      if (IsTerminating(pod) || (!named.contains(UidOf(pod)) && !IsUserOn(pod, journal))) continue;
      plan.evicts.push_back(pod);
      if (!JobOf(pod).empty() && std::ranges::count(journal.jobs, JobOf(pod)) == 0)
        journal.jobs.push_back(JobOf(pod));
    }
    CSI_TRY(CheckEvictable(kubectl(), plan.evicts));
    // There is one hold at a time, which covers what is found while it lasts.
    if (is_holding_) journal = {.node = journal.node};
    return plan;
  }

  // Gives whether it has asked. What follows from a plan that was agreed to, and interrupts nobody
  // else, needs no second question.
  Result<bool> Propose(const Words& steps, bool interrupts) {
    const bool asks =
        !settings_.is_confirmed && !settings_.is_dry_run && (steps_.empty() || interrupts);
    for (const std::string& step : steps) {
      steps_.push_back(step);
      Say(fmt::format("  {}. {}\n", steps_.size(), Printable(step)));
    }
    if (!asks) return false;
    fmt::print(stderr, "Go on? [y/N] ");
    std::string answer;
    std::getline(std::cin, answer);
    answer = ToLower(Trim(answer));
    if (answer == "y" || answer == "yes") return true;
    return Refused("that was not confirmed, so it is not done")
        .WithHint("answer yes, or give --yes");
  }

  Result<void> Mend(const Json& report) {
    const Json& finding = FaultIn(report);
    // A volume can have several holders, but its pods are stopped for one trouble only once.
    const int most_tries = kube::FlagAt(finding, "heal.restages") ? 1 : 10;
    if (++tries_[TextAt(finding, "kind") + TextAt(finding, "persistentVolume")] > most_tries)
      return Failed("the trouble keeps coming back: {}", TextAt(finding, "message"));
    const Plan plan = CSI_TRY(PlanFor(report));
    Say(Printable(fmt::format("{}: {}", TextAt(finding, "kind"), TextAt(finding, "message"))) +
        "\n");
    const bool interrupts = !plan.evicts.empty() || !At(finding, "interrupts").is_null();
    // An answer can take any time.
    if (CSI_TRY(Propose(StepsOf(plan), interrupts)) &&
        At(FaultIn(CSI_TRY(inquiry_.AskAgain())), "heal") != At(finding, "heal")) {
      return Retry("the node has changed meanwhile, so that was not done")
          .WithHint("run heal again");
    }
    if (settings_.is_dry_run) return {};
    for (const Json& command : ListAt(finding, "heal.commands"))
      CSI_TRY(inquiry_.CarryOut(report, command.get<Words>()));
    return plan.NeedsHold() ? StopAndHold(plan.journal, plan.evicts) : Stop(plan.evicts, {});
  }

  Result<void> Resume(const Hold::Journal& journal) {
    Say("An earlier heal of this pod did not finish.\n");
    Plan plan = {.journal = journal};
    for (const Json& pod : inquiry_.view().pods) {
      if (IsUserOn(pod, journal) && !IsTerminating(pod)) plan.evicts.push_back(pod);
    }
    CSI_TRY(CheckEvictable(kubectl(), plan.evicts));
    CSI_TRY(Propose(StepsOf(plan), /*interrupts=*/true));
    awaits_successor_ = true;
    return settings_.is_dry_run ? Result<void>() : StopAndHold(journal, plan.evicts);
  }

  Result<void> Stop(const std::vector<Json>& pods, const Words& suspended_jobs) {
    for (const Json& pod : pods) {
      if (!stopped_.insert(UidOf(pod)).second) continue;
      if (IsRelated(pod) && !IsTerminating(pod)) awaits_successor_ = true;
      if (std::ranges::count(suspended_jobs, JobOf(pod)) == 0) CSI_TRY(Evict(kubectl(), pod));
    }
    return {};
  }

  Result<void> StopAndHold(const Hold::Journal& journal, const std::vector<Json>& pods) {
    const auto user =
        std::ranges::find_if(pods, [&](const Json& pod) { return IsUserOn(pod, journal); });
    CSI_TRY(hold_.Place(journal, user == pods.end() ? Json() : *user));
    is_holding_ = true;
    CSI_TRY(Stop(pods, journal.jobs));
    auto released = WaitFor("the volume to be let go", [&] { return CheckReleased(journal); });
    is_holding_ = false;
    if (!hold_.Release())
      return Retry("not everything is put back").WithHint("run " + journal.command);
    return released;
  }

  Result<bool> CheckReleased(const Hold::Journal& journal) {
    const Json report = CSI_TRY(inquiry_.AboutVolume(journal.pv, journal.node));
    std::vector<Json> left;
    std::ranges::copy_if(inquiry_.view().pods, std::back_inserter(left), [&](const Json& pod) {
      return IsUserOn(pod, journal) || stopped_.contains(UidOf(pod));
    });
    // Files that were written to the bare staging directory must be saved before a stage hides
    // them.
    const Json& finding = FaultIn(report);
    if (left.empty() && !IsWorthMending(finding) &&
        (journal.claim.empty() || !report.at("persistentVolumes").contains(journal.pv)))
      return true;
    // Some may have been made before the hold took effect.
    std::erase_if(
        left, [&](const Json& pod) { return IsTerminating(pod) || stopped_.contains(UidOf(pod)); });
    CSI_TRY(CheckEvictable(kubectl(), left));
    CSI_TRY(Stop(left, journal.jobs));
    obstacle_ = TextAt(finding, "message");
    if (IsWorthMending(finding)) CSI_TRY(Mend(report));
    return false;
  }

  // Not while all that it asks for is under way.
  bool IsWorthMending(const Json& finding) const {
    return !ListAt(finding, "heal.commands").empty() ||
           std::ranges::any_of(ListAt(finding, "heal.evicts"), [&](const Json& pod) {
             return !stopped_.contains(TextAt(pod, "uid"));
           });
  }

  // Whether it is the subject, or may be its successor.
  bool IsRelated(const Json& pod) const {
    const auto claims = ClaimsOf(subject_);
    if (claims.empty())
      return ControllerOf(pod) == ControllerOf(subject_) &&
             (!ControllerOf(pod).is_null() || UidOf(pod) == UidOf(subject_));
    return std::ranges::any_of(ClaimsOf(pod),
                               [&](const auto& claim) { return claims.contains(claim); });
  }

  Result<bool> CheckResult() {
    const Json list = CSI_TRY(kubectl().Get({"pods", InSpace(SpaceOf(subject_))}));
    std::vector<Json> pods;
    std::ranges::copy_if(ListAt(list, "items"), std::back_inserter(pods), [&](const Json& pod) {
      const bool is_ours = UidOf(pod) == UidOf(subject_) || stopped_.contains(UidOf(pod));
      const bool is_history =
          IsFinished(pod) && TextAt(pod, "metadata.creationTimestamp") < started_;
      return IsRelated(pod) && !is_history && (is_ours || !bystanders_.contains(UidOf(pod)));
    });
    if (pods.empty()) {
      // A controller needs a moment to follow a pod that has just gone, if it means to.
      if (awaits_successor_ || ++looks_at_none_ < kLooksAtNone) return false;
      Say("The pod is gone, and no other is waiting for its volumes.\n");
      return true;
    }
    const auto has_started = [&](const Json& pod) {
      return (IsRunning(pod) || IsFinished(pod)) && !stopped_.contains(UidOf(pod));
    };
    const auto late = std::ranges::find_if_not(pods, has_started);
    const Json& pod = late == pods.end() ? pods.front() : *late;
    const Json report = CSI_TRY(inquiry_.AboutPod(pod));
    const Json& finding = FaultIn(report);
    obstacle_ = finding.is_null() ? TextAt(report, "verdict") : TextAt(finding, "message");
    // While the pod is on its way, kubelet's last error stands until its next try.
    const bool is_beyond_us = !finding.is_null() && At(finding, "heal").is_null();
    const bool is_error = TextAt(finding, "severity") == "error";
    if (IsWorthMending(finding) || (is_beyond_us && is_error && late == pods.end()))
      CSI_TRY(Mend(report));
    if (late != pods.end() || (!finding.is_null() && !is_beyond_us)) return false;
    Say(fmt::format("{}: {}", LabelOf(pod), ReportText(report)));
    return true;
  }

  static constexpr int kLooksAtNone = 10;

  const Settings& settings_;
  std::string name_;
  std::string id_;
  std::string started_ = fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr)));
  Inquiry inquiry_;
  Hold hold_;
  Json subject_;
  Words steps_;                       // All that were shown.
  std::set<std::string> bystanders_;  // The uids of pods that ran when we began.
  std::set<std::string> stopped_;
  std::map<std::string, int> tries_;  // By finding.
  std::string obstacle_;
  bool is_holding_ = false;
  bool awaits_successor_ = false;
  int looks_at_none_ = 0;
};

}  // namespace

Result<int> Heal(const Settings& settings, const std::string& pod) {
  return Healer(settings, pod).Run();
}

}  // namespace csi_shim::kubectl_plugin
