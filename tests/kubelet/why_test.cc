// What `why` and `doctor` say of troubles that heal has no part in, and of none.
#include <csignal>

#include "base/text.h"
#include "doctor/objects.h"
#include "fakes/faulty_filesystem.h"
#include "kubelet/workloads.h"
#include "support/checkout.h"

namespace csi_shim::test {
namespace {

class Why : public Workloads {
 protected:
  // `spec` and `container` are members of those maps, each with a comma after it.
  Json AddBarePod(const std::string& name, const std::string& spec, const std::string& container) {
    return cluster().Create(
        "/api/v1/namespaces/default/pods",
        fmt::format("{{metadata: {{name: {}}}, spec: {{{} hostNetwork: true, dnsPolicy: Default, "
                    "containers: [{{{} name: app, image: 'localhost/app:1'}}]}}}}",
                    name, spec, container));
  }

  [[nodiscard]] bool Says(const std::string& words, int code, const std::string& text) {
    ProgramResult result;
    const bool does =
        Eventually([&] { return testing::Value(result = Plugin(words), ExitsSaying(code, text)); });
    EXPECT_TRUE(does) << result.out << result.err;
    return does;
  }
};

TEST_F(Why, TellsAVolumesTroubleFromAnyOther) {
  AddVolume("a");
  driver().Always(Rpc::kStage, Fail(Code::kInvalidArgument, "wrong fs type"));
  Create("StatefulSet", "a");
  AddBarePod("crashes", "", "command: [sh, -c, exit 1],");
  AddBarePod("unbound", "volumes: [{name: data, persistentVolumeClaim: {claimName: none}}],", "");
  AddBarePod("nowhere", "nodeSelector: {a: b},", "");
  ASSERT_TRUE(Says("why a-0", 1, "wrong fs type"));
  EXPECT_THAT(Plugin("heal pod/a-0 --yes"), ExitsSaying(3, "mount-refused"));
  EXPECT_THAT(Plugin("doctor"), ExitsSaying(1, "default/a-0"));
  EXPECT_TRUE(Says("why pod crashes", 0, "not a volume's"));
  EXPECT_THAT(Plugin("why pod/unbound"), ExitsSaying(1, "default/none does not exist"));
  EXPECT_TRUE(Says("why pod/nowhere", 0, "selector"));
  EXPECT_THAT(Plugin("why pod/typo"), ExitsSaying(2, "no pod"));
  EXPECT_THAT(Plugin("why deployment/a"), ExitsSaying(2, "pod/NAME"));

  // The driver is down, and its pod says why.
  driver().ClearScripts();
  driver().Stop();
  AddBarePod("plugin",
             fmt::format("volumes: [{{name: a, hostPath: {{path: {}}}}}],",
                         host().layout().Registrations()),
             "command: [sh, -c, 'echo no credentials; exit 1'],");
  ASSERT_TRUE(Says("why a-0", 1, "its pod default/plugin fails"));
  const Json pod = PodsOf("a").at(0);
  EXPECT_TRUE(Eventually(
      [&] { return Shell(kube::TextAt(AwaitCause(pod), "fix")).out == "no credentials\n"; }));
  ExpectNothingLeft();
}

TEST_F(Why, SaysAtOnceWhatKeepsItFromTheNodeAndLeavesNoPod) {
  AddBarePod("a", "", "env: [{name: PASSWORD, value: hunter2}],");
  AwaitRunning("a");
  EXPECT_THAT(Plugin("why pod/a --image localhost/missing:1"), ExitsSaying(3, "CSI_SHIM_IMAGE"));
  ASSERT_THAT(Shell("kubectl label namespace default pod-security.kubernetes.io/enforce=baseline"),
              Exits(0));
  EXPECT_TRUE(Says("why pod/a --helper-namespace default", 3, "must be privileged"));

  const std::string as_operator =
      "why pod/a --kubeconfig " + cluster().IssueKubeconfig("operator", "/CN=operator").str();
  EXPECT_THAT(Plugin(as_operator), ExitsSaying(3, "kubectl-plugin-rbac.yaml"));
  ASSERT_THAT(Shell(fmt::format("kubectl apply -f {} && kubectl create clusterrolebinding operator "
                                "--clusterrole csi-shim-operator --user operator",
                                InCheckout("packaging/kubernetes/kubectl-plugin-rbac.yaml"))),
              Exits(0));
  EXPECT_TRUE(Says(as_operator, 0, "volumes are well"));

  // A kubectl that keeps what the node is given, and then hangs.
  const AbsolutePath given = sandbox() / "given";
  WriteText(sandbox() / "spy/kubectl",
            fmt::format("#!/bin/sh\n[ $1 != exec ] || {{ cat >{0}.new; mv {0}.new {0}; exec sleep "
                        "600; }}\nexec {1} \"$@\"\n",
                        given, ControlPlane::Asset("kubectl")));
  MustRun({"chmod", "+x", (sandbox() / "spy/kubectl").str()});
  Background why(
      {"sh", "-c", "PATH=$0:$PATH exec kubectl-csi_shim why pod/a", (sandbox() / "spy").str()},
      ShellEnvironment());
  ASSERT_TRUE(Eventually([&] { return Exists(given); }));
  EXPECT_THAT(ReadText(given), AllOf(HasSubstr(R"("name":"a")"), Not(HasSubstr("hunter2"))));
  EXPECT_THAT(why.Stop(SIGINT), ExitsSaying(4, "interrupted"));
  ExpectNothingLeft();
}

TEST_F(Why, FindsWhatKubeletHasNoRecordOf) {
  // An agent's copy of the mount is detached by kubelet's rmdir, and its open file lives on.
  AddVolume("a", Storage::kExt4);
  Start("StatefulSet", "a");
  EXPECT_THAT(Plugin("df").out, testing::ContainsRegex("default/a .*% .* a-0"));
  AddBarePod(
      "agent",
      fmt::format("volumes: [{{name: host, hostPath: {{path: {}}}}}],", host().layout().root()),
      fmt::format("volumeMounts: [{{name: host, mountPath: /host}}], command: [sh, -c, 'exec "
                  "3</host/{}/log; exec pause'],",
                  host().StagingOf("a").RelativeTo(host().layout().root())));
  AwaitRunning("agent");
  ASSERT_THAT(Shell("kubectl scale statefulset/a --replicas=0"), Exits(0));
  ASSERT_TRUE(IsGivenBack(host(), "a"));
  const Json held = AwaitCause(cluster().Get(PodPath("agent")));
  EXPECT_THAT(kube::TextAt(held, "message"), HasSubstr("mounted nowhere"));
  EXPECT_THAT(Shell(kube::TextAt(held, "fix")), Exits(0)) << held;
  ASSERT_TRUE(PodGoes("agent"));
  EXPECT_THAT(sandbox().LoopDevices(), IsEmpty());

  // A local volume, which is no driver's.
  MakeDirectory(sandbox() / "local");
  FaultyFilesystem local(sandbox() / "local");
  cluster().Create(
      "/api/v1/persistentvolumes",
      fmt::format("{{metadata: {{name: local}}, spec: {{accessModes: [ReadWriteOnce], capacity: "
                  "{{storage: 1Gi}}, "
                  "local: {{path: {}}}, claimRef: {{namespace: default, name: local, uid: '{}'}}, "
                  "nodeAffinity: {{required: "
                  "{{nodeSelectorTerms: [{{matchExpressions: [{{key: kubernetes.io/os, operator: "
                  "Exists}}]}}]}}}}}}}}",
                  sandbox() / "local",
                  kube::TextAt(cluster().Create("/api/v1/namespaces/default/persistentvolumeclaims",
                                                "{metadata: {name: local}, spec: {volumeName: "
                                                "local, accessModes: [ReadWriteOnce], "
                                                "resources: {requests: {storage: 1Gi}}}}"),
                               "metadata.uid")));
  cluster().Patch("/api/v1/namespaces/default/persistentvolumeclaims/local/status",
                  R"({"status": {"phase": "Bound", "capacity": {"storage": "1Gi"}}})");
  const Json pod = CreatePod("local", "local");
  AwaitRunning("local");
  EXPECT_THAT(Plugin("why pod/local"), Exits(0));
  local.Die();
  EXPECT_EQ(AwaitCause(pod).at("kind"), "mount-broken");
}

TEST_F(Why, WaitsAfterARebootAndNamesAKubeletThatIsDown) {
  AddVolume("a");
  const Json pod = Start("StatefulSet", "a");
  AddBarePod("other", "", "");
  const auto faults = [&] {
    const std::string doctor = ShellQuoted(BuiltProgram("csi-shim")) +
                               " doctor --json --objects - --root " + host().layout().root().str();
    std::vector<Found> findings = FindingsOf(
        RunToEnd(OnNode(Words{"env"} + ShellEnvironment() +
                        Words{"sh", "-c", fmt::format("{} | {}", doctor::kGetObjects, doctor)})));
    std::erase_if(findings, [](const Found& found) { return found.severity == "info"; });
    return findings;
  };
  StopKubelet();
  EXPECT_THAT(faults(), ElementsAre(Is("error", "kubelet-down", host().layout().root())));

  const Barrier stage;
  driver().Always(Rpc::kStage, WaitAt(stage));
  CutPower();
  // A real reboot takes longer than ours.
  MustRun({"touch", "--date=-1 minute",
           (host().layout().Pods() / kube::TextAt(pod, "metadata.uid")).str()});
  Boot();
  stage.AwaitArrivals();
  EXPECT_THAT(faults(), IsEmpty());
  EXPECT_THAT(Plugin("why pod/a-0"), ExitsSaying(0, "the node started"));
  stage.Open();
  AwaitWriter("a");
  EXPECT_THAT(Plugin("doctor"), ExitsSaying(0, "1 of 1 nodes answered, with 0 findings"));

  StopKubelet();
  cluster().Delete(PodPath("a-0"));
  EXPECT_THAT(faults(), Contains(Is("error", "mount-held", host().TargetOf(pod, "a"),
                                    "deleted from the cluster")));
  cluster().Patch(NodePath(host()) + "/status",
                  R"({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})");
  EXPECT_THAT(Plugin("doctor"),
              ExitsSaying(1, "unknown  the kubelet of node-1 has stopped reporting"));
}

TEST_F(Why, TheDaemonSetServesFindings) {
  AddVolume("a");
  Start("StatefulSet", "a");
  ASSERT_THAT(Shell(fmt::format("sed 's/--every=1m/--every=1s/' {} | kubectl apply -f -",
                                InCheckout("packaging/kubernetes/doctor-daemonset.yaml"))),
              Exits(0));
  std::string metrics;
  const auto serves = [&](const std::string& pattern) {
    return Eventually([&] {
      metrics = RunToEnd({"busybox", "wget", "-qO-", "http://127.0.0.1:9818/metrics"}).out;
      return testing::Value(metrics, testing::ContainsRegex(pattern));
    });
  };
  EXPECT_TRUE(serves(R"(findings\{severity="error"\} 0)")) << metrics;
  WriteText(RecordBeside(host().StagingOf("a")), "");
  EXPECT_TRUE(serves(R"(kind="record-unreadable".*workload_pod="a-0")")) << metrics;
}

// Two nodes' answers are enough for this, so kubectl is a script.
TEST(AllNodes, FindsAVolumeThatIsMountedOnTwo) {
  const Sandbox sandbox;
  WriteText(sandbox / "kubectl", R"(#!/bin/sh
    pv() { echo '{"kind": "PersistentVolume", "metadata": {"name": "'$1'"}, "spec": {"accessModes": ["'$2'"]}}'; }
    case $* in
      *' nodes') echo '{"items": [{"metadata": {"name": "a"}}, {"metadata": {"name": "b"}}]}' ;;
      get*' node/'*) echo '{}' ;;
      get*' pod/'*) echo '{"status": {"phase": "Running", "containerStatuses": [{}]}}' ;;
      *persistentvolumes*) echo "{\"items\": [$(pv disk ReadWriteOnce), $(pv share ReadWriteMany)]}" ;;
      exec*) echo '{"findings": [], "persistentVolumes": {"disk": true, "share": true}}' ;;
    esac)");
  MustRun({"chmod", "+x", (sandbox / "kubectl").str()});
  const ProgramResult result =
      RunToEnd({BuiltProgram("kubectl-csi_shim"), "doctor"}, {"PATH=" + sandbox.path().str()});
  EXPECT_THAT(result, ExitsSaying(1, "a,b   disk    -    mounted-twice"));
  EXPECT_THAT(result.out, Not(HasSubstr("share")));
}

}  // namespace
}  // namespace csi_shim::test
