#include "kubectl_plugin/why.h"

#include <algorithm>

#include "base/text.h"

namespace csi_shim::kubectl_plugin {
namespace {

Json Verdict(const std::string& text) { return {{"findings", Json::array()}, {"verdict", text}}; }

// No node knows of a claim that has no volume. Null for one that is bound.
Result<Json> ReportOnClaim(const Settings& settings, const std::string& space,
                           const std::string& name) {
  const Json claim = CSI_TRY(settings.kubectl.Get({"pvc/" + name, InSpace(space)}));
  if (TextAt(claim, "status.phase") == "Bound") return Json();
  std::string message = fmt::format("the claim {}/{} {}", space, name,
                                    claim.is_null() ? "does not exist" : "is not bound");
  const Json events = CSI_TRY(settings.kubectl.Get(
      {"events", InSpace(space), "--field-selector=involvedObject.uid=" + UidOf(claim)}));
  if (const Json& items = ListAt(events, "items"); !claim.is_null() && !items.empty()) {
    // It would be bound once the pod had a node.
    if (TextAt(items.back(), "reason") == "WaitForFirstConsumer") return Json();
    message += ": " + TextAt(items.back(), "message");
  }
  const Json finding = {
      {"kind", "claim-unbound"},
      {"severity", "error"},
      {"message", message},
      {"consequence", "no pod that needs it is scheduled"},
      {"action", claim.is_null() ? "create the claim" : "mend its class or its provisioner"},
      {"fix", ShellLine(Words{"kubectl", "describe", "pvc", InSpace(space)} +
                        (claim.is_null() ? Words() : Words{name}))}};
  return Json{{"findings", Json::array({finding})}};
}

Result<Json> ReportOnUnscheduled(const Settings& settings, const Json& pod) {
  for (const std::string& claim : ClaimsOf(pod)) {
    Json report = CSI_TRY(ReportOnClaim(settings, SpaceOf(pod), claim.substr(claim.find('/') + 1)));
    if (!report.is_null()) return report;
  }
  std::string reason = "the scheduler has not said why";
  for (const Json& condition : ListAt(pod, "status.conditions")) {
    if (TextAt(condition, "type") == "PodScheduled") reason = TextAt(condition, "message");
  }
  return Verdict("The pod has no node, and no claim of it is missing or unbound: " + reason);
}

// Asks about the volume's users, the troubled ones first, and then the nodes that have it attached.
Result<Json> ReportOnVolume(const Settings& settings, Inquiry& inquiry, const std::string& pv_name,
                            Json& asked_about) {
  const Json pv = CSI_TRY(settings.kubectl.Get({"pv/" + pv_name}));
  if (pv.is_null()) return Usage("there is no PersistentVolume {}", Quoted(pv_name));
  const std::string space = TextAt(pv, "spec.claimRef.namespace");
  const Json list = CSI_TRY(settings.kubectl.Get(
      {"pods,volumeattachments", InSpace(space.empty() ? settings.space : space)}));
  std::vector<Json> users;
  for (const Json& item : ListAt(list, "items")) {
    if (ClaimsOf(item).contains(ClaimOfVolume(pv))
            ? !IsFinished(item)
            : TextAt(item, "spec.source.persistentVolumeName") == pv_name)
      users.push_back(item);
  }
  std::ranges::stable_sort(users, {}, [](const Json& user) {
    return std::pair(user.at("kind") != "Pod", IsRunning(user));
  });
  Json first;
  std::set<std::string> nodes;
  for (const Json& user : users) {
    const std::string node = TextAt(user, "spec.nodeName");
    if (!nodes.insert(node).second) continue;
    asked_about = user.at("kind") == "Pod" ? user : Json();
    Json report = CSI_TRY(asked_about.is_null() ? inquiry.AboutVolume(pv_name, node)
                                                : inquiry.AboutPod(user));
    if (!FaultIn(report).is_null()) return report;
    if (first.is_null()) first = std::move(report);
  }
  return first.is_null() ? Verdict("No pod uses it, and it is attached to no node.") : first;
}

Result<Json> ReportOn(const Settings& settings, const std::string& kind, const std::string& name,
                      Json& pod) {
  Inquiry inquiry(settings);
  if (kind == "pv") return ReportOnVolume(settings, inquiry, name, pod);
  if (kind == "pod") {
    pod = CSI_TRY(GetPod(settings, name));
    return inquiry.AboutPod(pod);
  }
  const Json claim = CSI_TRY(settings.kubectl.Get({"pvc/" + name, InSpace(settings.space)}));
  if (claim.is_null())
    return Usage("there is no claim {} in the namespace {}", Quoted(name), settings.space);
  if (TextAt(claim, "status.phase") == "Bound")
    return ReportOnVolume(settings, inquiry, TextAt(claim, "spec.volumeName"), pod);
  const Json report = CSI_TRY(ReportOnClaim(settings, settings.space, name));
  return report.is_null() ? Verdict("It is bound once a pod that needs it has a node.") : report;
}

}  // namespace

Result<Json> Inquiry::AskAgain() {
  const auto& [node, topic, space, pv_name] = question_;
  NodeHelper& helper = helpers_.try_emplace(node, settings_, node, heal_id_).first->second;
  CSI_TRY(helper.Start());
  view_ = CSI_TRY(ClusterView::Fetch(settings_.kubectl, node, space));
  objects_ = view_.ObjectsFor(node, pv_name);
  return helper.Diagnose(objects_, {"--about=" + topic});
}

Result<Json> Inquiry::AboutPod(const Json& pod) {
  const std::string node = TextAt(pod, "spec.nodeName");
  if (node.empty()) return ReportOnUnscheduled(settings_, pod);
  question_ = {node, fmt::format("pod/{}/{}", SpaceOf(pod), NameOf(pod)), SpaceOf(pod)};
  return AskAgain();
}

Result<Json> Inquiry::AboutVolume(const std::string& pv_name, const std::string& node) {
  question_ = {
      .node = node, .topic = "pv/" + (pv_name.empty() ? "-" : pv_name), .pv_name = pv_name};
  return AskAgain();
}

Result<void> Inquiry::CarryOut(const Json& report, const Words& command) {
  const Words words = Words{"--root", TextAt(report, "root"), "--ignore-kubelet"} + command;
  const Reply reply = CSI_TRY(helpers_.at(TextAt(report, "node")).Run(words, objects_));
  // Doctor exits 1 for whatever else it finds on the node.
  if (reply.exit_code == 0 || (reply.exit_code == 1 && command.front() == "doctor")) return {};
  return Failed("on {}: {}", TextAt(report, "node"), Trim(reply.err));
}

const Json& FaultIn(const Json& report) {
  static const Json none;
  const Json& findings = ListAt(report, "findings");
  return findings.empty() || TextAt(findings[0], "severity") == "info" ? none : findings[0];
}

Result<Json> GetPod(const Settings& settings, const std::string& name) {
  Json pod = CSI_TRY(settings.kubectl.Get({"pod/" + name, InSpace(settings.space)}));
  if (pod.is_null())
    return Usage("there is no pod {} in the namespace {}", Quoted(name), settings.space);
  return pod;
}

std::string ReportText(const Json& report) {
  const Json& findings = ListAt(report, "findings");
  if (findings.empty()) return Printable(TextAt(report, "verdict")) + "\n";
  const Json& finding = findings[0];
  const std::string node = TextAt(report, "node");
  const std::string interrupts = TextAt(finding, "interrupts");
  std::string text = fmt::format("{}: {}{}\n", TextAt(finding, "severity"), TextAt(finding, "kind"),
                                 node.empty() ? "" : ", on " + node);
  const auto add = [&](std::string_view label, const std::string& value) {
    if (!value.empty()) text += fmt::format("  {:<8}{}\n", label, Printable(value));
  };
  add("cause", TextAt(finding, "message"));
  add("at", TextAt(finding, "path"));
  add("effect", TextAt(finding, "consequence"));
  add("to do",
      TextAt(finding, "action") + (interrupts.empty() ? "" : "; this interrupts " + interrupts));
  add("fix", TextAt(finding, "fix"));
  return text;
}

Result<int> Why(const Settings& settings, const std::string& kind, const std::string& name) {
  Json pod;
  Json report = CSI_TRY(ReportOn(settings, kind, name, pod));
  const bool has_fault = !FaultIn(report).is_null();
  if (has_fault && !pod.is_null() && !At(FaultIn(report), "heal").is_null())
    report["findings"][0]["fix"] =
        settings.Suggest({"heal", "pod/" + NameOf(pod), "-n", SpaceOf(pod)});
  report.erase("persistentVolumes");
  fmt::print("{}", settings.wants_json ? kube::Serialize(report) + "\n" : ReportText(report));
  return has_fault ? 1 : 0;
}

}  // namespace csi_shim::kubectl_plugin
