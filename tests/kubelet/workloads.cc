#include "kubelet/workloads.h"

#include <algorithm>
#include <iostream>

#include "base/text.h"
#include "os/descriptor_io.h"
#include "os/resolve_path.h"

namespace csi_shim::test {
namespace {

constexpr const char* kWorkload = R"(apiVersion: {api}
kind: {kind}
metadata: {{name: {name}}}
spec:
  {selector}
  template:
    metadata: {{labels: {{app: {name}}}}}
    spec:
      hostNetwork: true
      dnsPolicy: Default
      restartPolicy: {restart}
      volumes: [{{name: data, persistentVolumeClaim: {{claimName: {name}}}}}]
      containers:
        - name: app
          image: localhost/app:1
          env: [{{name: UID, valueFrom: {{fieldRef: {{fieldPath: metadata.uid}}}}}}]
          command: [sh, -c, 'trap exit TERM; while :; do echo $UID >>/data/log; sleep 0.5; done']
          volumeMounts: [{{{mount} name: data, mountPath: /data}}]
)";

}  // namespace

void Workloads::SetUp() {
  RealKubelet::SetUp();
  if (IsSkipped() || HasFatalFailure()) return;
  AddCsiDriver("attachRequired: false");
  // No controller of ours would take off the taint that a new Node has.
  cluster().Patch(NodePath(host()), R"({"spec": {"taints": null}})");
  cluster().StartController("deployment,replicaset,statefulset,daemonset,job,disruption");
  scheduler_.emplace(Words{ControlPlane::Asset("kube-scheduler"), "--leader-elect=false",
                           "--secure-port=0", "--kubeconfig=" + cluster().AdminKubeconfig().str()});
}

void Workloads::TearDown() {
  if (scheduler_ && HasFailure()) std::cerr << Shell("kubectl get pods,events -A").out;
  RealKubelet::TearDown();
}

Words Workloads::Owners(const Words& in_ci) {
  return std::getenv("EVERY_OWNER") == nullptr
             ? in_ci
             : Words{"Deployment", "StatefulSet", "DaemonSet", "Job"};
}

void Workloads::AddVolume(const std::string& name, Storage storage) {
  cluster().AddVolume(name);
  cluster().Patch("/api/v1/namespaces/default/persistentvolumeclaims/" + name,
                  R"({"metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}})");
  if (storage == Storage::kDirectory) return;
  const std::string files = driver().DirectoryOf(name).str();
  Words mount = {"bindfs", files};
  if (storage == Storage::kExt4) {
    sandbox().AwaitTurnAtLoopNumbers();
    MustRun({"mkfs.ext4", "-q", "-d", files, files + ".disk", "16M"});
    mount = {"mount", "-o", "loop,sync", files + ".disk"};
  }
  driver().Always(Rpc::kStage, InsteadOfActing([mount](const DriverCall& call) {
                    if (LayersAt(Must(ResolvePath(call.staging_path))) == 0)
                      MustRun(mount + Words{call.staging_path});
                  }),
                  name);
}

void Workloads::Create(const std::string& kind, const std::string& name, const std::string& mount) {
  const bool is_job = kind == "Job";
  const std::string api = is_job ? "batch/v1" : "apps/v1";
  cluster().Create(
      fmt::format("/apis/{}/namespaces/default/{}s", api, ToLower(kind)),
      fmt::format(kWorkload, fmt::arg("api", api), fmt::arg("kind", kind), fmt::arg("name", name),
                  fmt::arg("mount", mount), fmt::arg("restart", is_job ? "Never" : "Always"),
                  fmt::arg("selector",
                           is_job ? "backoffLimit: 0"
                                  : fmt::format("selector: {{matchLabels: {{app: {}}}}}", name))));
}

Json Workloads::Start(const std::string& kind, const std::string& name, const std::string& mount) {
  Create(kind, name, mount);
  return AwaitWriter(name);
}

std::vector<Json> Workloads::PodsOf(const std::string& name) {
  return cluster().Get("/api/v1/namespaces/default/pods?labelSelector=app%3D" + name).at("items");
}

Json Workloads::AwaitWriter(const std::string& name, const Json& earlier) {
  const auto read = [&](const std::string& file) {
    const auto text = ReadFile((host().StagingOf(name) / file).str(), 1 << 20);
    return text ? *text : "";
  };
  Json writer;
  std::string log;
  const auto writes = [&](const Json& pod) {
    const std::string uid = kube::TextAt(writer = pod, "metadata.uid");
    return uid != kube::TextAt(earlier, "metadata.uid") &&
           kube::TextAt(pod, "status.phase") == "Running" &&
           log.find(uid, logs_[name].size()) != std::string::npos;
  };
  if (!Eventually(
          [&] {
            log = read(Exists(host().StagingOf(name) / "sub") ? "sub/log" : "log");
            return std::ranges::any_of(PodsOf(name), writes);
          },
          std::chrono::minutes(3))) {
    throw std::runtime_error("no pod writes to " + name);
  }
  EXPECT_EQ(read(std::string(kCanary)), name);
  EXPECT_THAT(log, testing::StartsWith(logs_[name]));
  logs_[name] = log;
  return writer;
}

Json Workloads::AwaitCause(const Json& pod) {
  ProgramResult why;
  if (!Eventually([&] { return (why = Plugin("why --json " + Named(pod))).exit_code != 0; }) ||
      why.exit_code != 1)
    throw std::runtime_error("why finds no cause: " + why.out + why.err);
  return JsonOf(why).at("findings").at(0);
}

void Workloads::Cure(const Json& pod, const std::string& kind) {
  const Json cause = AwaitCause(pod);
  EXPECT_EQ(cause.at("kind"), kind) << cause;
  const ProgramResult cured =
      Shell(fmt::format("{{ {}; }} <<<$'y\\ny'", kube::TextAt(cause, "fix")));
  EXPECT_THAT(cured, Exits(0)) << cause;
  ExpectNothingLeft();
}

void Workloads::ExpectNothingLeft() {
  for (const char* list :
       {"/api/v1/namespaces/kube-system/pods",
        "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies",
        "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings"}) {
    EXPECT_THAT(cluster().Get(list).at("items"), IsEmpty()) << list;
  }
  EXPECT_THAT(cluster().Get("/apis/apps/v1/replicasets").dump(), Not(HasSubstr("csi-shim/woken")));
  const Json jobs = cluster().Get("/apis/batch/v1/jobs");
  for (const Json& job : jobs.at("items")) EXPECT_FALSE(kube::FlagAt(job, "spec.suspend"));
}

}  // namespace csi_shim::test
