// How long an operation may take, and how to stop it.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <stop_token>
#include <string_view>

namespace csi_shim {

// Giving up on a driver call undoes nothing: the volume stays in use, and repeating the operation
// or its reverse finishes from there.
struct Call {
  // The limit for each driver call, and for the wait on the volume's lock.
  std::chrono::milliseconds timeout = std::chrono::minutes(2);
  // A limit for the operation as a whole.
  std::optional<std::chrono::steady_clock::time_point> deadline;
  std::stop_token stop;
  // Told, on the calling thread, what the operation is about to wait for.
  std::function<void(std::string_view)> on_progress;
};

}  // namespace csi_shim
