#include "daemon/metrics.h"

#include <malloc.h>
#include <prometheus/exposer.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include "base/text.h"

namespace csi_shim {
namespace {

class GaugeCollector final : public prometheus::Collectable {
 public:
  explicit GaugeCollector(std::function<Gauges()> read) : read_(std::move(read)) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    const Gauges gauges = read_();
    prometheus::Registry registry;
    const auto set = [&](const char* name, const char* help, const prometheus::Labels& labels,
                         std::size_t value) {
      prometheus::BuildGauge().Name(name).Help(help).Register(registry).Add(labels).Set(
          static_cast<double>(value));
    };
    set("csi_shim_queue_depth", "Volumes waiting for a worker or for their backoff.", {},
        gauges.waiting);
    set("csi_shim_volumes_in_progress", "Volumes being worked on.", {}, gauges.running);
    for (const auto& [state, count] : gauges.volumes_by_state) {
      set("csi_shim_volumes", "Volumes on this node.", {{"state", state}}, count);
    }
    set("csi_shim_volumes_in_trouble", "Volumes with a problem or a failed last attempt.", {},
        gauges.troubled_volumes);
    set("csi_shim_registered_drivers", "CSI drivers with a live registration.", {},
        gauges.registered_drivers);
    const auto heap = mallinfo2();
    set("csi_shim_heap_bytes", "Memory in use, without what the allocator keeps for later.", {},
        heap.uordblks + heap.hblkhd);
    if (gauges.reaches_cluster) {
      set("csi_shim_cluster_up", "Whether the API server answers, and allows what the daemon asks.",
          {}, *gauges.reaches_cluster ? 1 : 0);
    }
    for (const auto& [volume, stats] : gauges.usage) {
      const prometheus::Labels labels = {{"driver", volume.driver}, {"volume", volume.handle}};
      if (const auto& bytes = stats.bytes) {
        set("csi_shim_volume_capacity_bytes", "The size of a mounted volume.", labels,
            bytes->total);
        set("csi_shim_volume_used_bytes", "What its files take.", labels, bytes->used);
        set("csi_shim_volume_available_bytes", "What any user can still write to it.", labels,
            bytes->available);
      }
      if (const auto& inodes = stats.inodes) {
        set("csi_shim_volume_inodes", "The inodes of a mounted volume.", labels, inodes->total);
        set("csi_shim_volume_inodes_used", "Those that are taken.", labels, inodes->used);
      }
    }
    return registry.Collect();
  }

 private:
  std::function<Gauges()> read_;
};

}  // namespace

// The web server would take a list, or a bare port for every interface.
Result<std::string> ParseMetricsAddress(const std::string& address) {
  const std::size_t colon = address.rfind(':');
  if (colon == std::string::npos || address.find(',') != std::string::npos ||
      ParseInteger<std::uint16_t>(std::string_view(address).substr(colon + 1)).value_or(0) == 0) {
    return Usage("the metrics address {} is not HOST:PORT", Quoted(address));
  }
  return colon == 0 ? "0.0.0.0" + address : address;
}

Error CannotServeMetrics(const std::string& address) {
  return Usage("cannot serve metrics on {}: the port is taken, or the host is not this machine",
               Quoted(address));
}

struct Metrics::Parts {
  std::shared_ptr<prometheus::Registry> registry = std::make_shared<prometheus::Registry>();
  prometheus::Family<prometheus::Histogram>& steps =
      prometheus::BuildHistogram()
          .Name("csi_shim_operation_duration_seconds")
          .Help("How long each call of a driver took.")
          .Register(*registry);
  std::shared_ptr<prometheus::Collectable> gauges;
  std::optional<prometheus::Exposer> exposer;
};

Metrics::Metrics(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
Metrics::~Metrics() = default;

Result<std::unique_ptr<Metrics>> Metrics::Serve(const std::string& address,
                                                std::function<Gauges()> read_gauges) {
  auto parts = std::make_unique<Parts>();
  parts->gauges = std::make_shared<GaugeCollector>(std::move(read_gauges));
  try {
    parts->exposer.emplace(address);
  } catch (const std::exception&) {
    return CannotServeMetrics(address);
  }
  parts->exposer->RegisterCollectable(parts->registry);
  parts->exposer->RegisterCollectable(parts->gauges);
  return std::unique_ptr<Metrics>(new Metrics(std::move(parts)));
}

void Metrics::CountCall(const std::string& driver, std::string_view name,
                        std::chrono::nanoseconds took, const Error* error) {
  static const prometheus::Histogram::BucketBoundaries seconds = {0.001, 0.005, 0.025, 0.1, 0.5,
                                                                  2.5,   10,    30,    120};
  const prometheus::Labels labels = {
      {"driver", driver},
      {"step", std::string(name)},
      {"result", error == nullptr ? "ok" : std::string(NameOf(error->code))}};
  parts_->steps.Add(labels, seconds).Observe(std::chrono::duration<double>(took).count());
}

}  // namespace csi_shim
