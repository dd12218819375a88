#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "csi_shim/status.h"

namespace csi_shim {

// What is read afresh for each scrape.
struct Gauges {
  std::size_t waiting = 0;
  std::size_t running = 0;
  std::map<std::string, std::size_t> volumes_by_state;
  std::size_t troubled_volumes = 0;
  std::size_t registered_drivers = 0;
  std::optional<bool> reaches_cluster;  // Unset outside one.
  std::vector<std::pair<VolumeId, VolumeStats>> usage;
};

// From HOST:PORT, where no host means every interface.
Result<std::string> ParseMetricsAddress(const std::string& address);
Error CannotServeMetrics(const std::string& address);

// Serves /metrics in Prometheus' format. Thread-safe.
class Metrics {
 public:
  // `address` is from ParseMetricsAddress.
  static Result<std::unique_ptr<Metrics>> Serve(const std::string& address,
                                                std::function<Gauges()> read_gauges);
  // Takes about two seconds.
  ~Metrics();

  void CountCall(const std::string& driver, std::string_view name, std::chrono::nanoseconds took,
                 const Error* error);

 private:
  struct Parts;
  explicit Metrics(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace csi_shim
