#pragma once

#include <optional>

#include "kube/rig/cluster.h"

namespace csi_shim::test {

// A cluster takes seconds to start, so each of these tests tells a longer story.
class ClusterTest : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_CONTROL_PLANE();
    cluster_.emplace(sandbox_);
  }

  void TearDown() override {
    if (!cluster_) return;
    EXPECT_THAT(cluster_->Breaches(), IsEmpty());
  }

  Sandbox& sandbox() { return sandbox_; }
  Cluster& cluster() { return cluster_.value(); }

  // `spec` is the members of that map.
  void AddCsiDriver(const std::string& spec) {
    cluster().Create("/apis/storage.k8s.io/v1/csidrivers",
                     fmt::format("{{metadata: {{name: {}}}, spec: {{{}}}}}", kClusterDriver, spec));
  }

  [[nodiscard]] bool PodGoes(const std::string& name) {
    return Eventually([&] { return !cluster().Has(PodPath(name)); });
  }

  [[nodiscard]] static bool IsGivenBack(const ClusterHost& host, const std::string& volume) {
    return Eventually([&] { return !Exists(host.StagingOf(volume).Parent()); });
  }

  [[nodiscard]] static bool Logs(ClusterHost& host, std::string_view text) {
    return Eventually([&] { return host.daemon().err().find(text) != std::string::npos; });
  }

 private:
  Sandbox sandbox_;
  std::optional<Cluster> cluster_;
};

}  // namespace csi_shim::test
