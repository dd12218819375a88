// A correct driver with one quirk: a fault, or a legal way to be different.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/path.h"

namespace grpc {
class Status;
}

namespace csi_shim::test {

class Exchange;

// Stands between every call and the built-in driver.
using Behaviour = std::function<grpc::Status(Exchange&)>;

struct Quirk {
  enum class Needs { kNothing, kRoot, kLoopDevices, kOwnProcess };

  std::string name;
  std::string check;  // The one that it must fail. Empty for a legal variety.
  Behaviour behaviour;
  Needs needs = Needs::kNothing;
};

// The fault that the program has before it serves any call.
inline constexpr std::string_view kTripsOverOldSocket = "TripsOverOldSocket";

std::vector<Quirk> Faults();
std::vector<Quirk> Varieties();
// Mistakes that public drivers have made and fixed. All are on loop devices, in a process of their
// own.
std::vector<Quirk> PublicBugs();
// Also finds those that hang or crash, which are in neither list.
Quirk QuirkNamed(std::string_view name);

// Serves <directory>/csi.sock, with its volumes in <directory>/state, until it is destroyed.
class FaultyDriver {
 public:
  FaultyDriver(const AbsolutePath& directory, Behaviour behaviour);
  ~FaultyDriver();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace csi_shim::test
