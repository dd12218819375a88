#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/time.h"

namespace csi_shim::conformance {

// Makes a hung driver cost one timeout. What has hung once is not tried again, all later waits are
// short, and a second hang ends the run.
class Patience {
 public:
  explicit Patience(Duration timeout) : timeout_(timeout) {}

  // How long to wait for the next thing.
  Duration limit() const;
  bool IsExhausted() const { return hung_.size() > 1; }
  bool HasBeenTried() const { return !hung_.empty(); }

  // Why `what` is not worth another try, if it is not.
  std::optional<std::string> Objection(std::string_view what) const;

  void NoteAnswer(Duration took) { slowest_ = std::max(slowest_, took); }
  void NoteHang(std::string_view what, std::string_view check);

 private:
  Duration timeout_;
  Duration slowest_{};
  std::map<std::string, std::string, std::less<>> hung_;  // To the check in which it did.
};

}  // namespace csi_shim::conformance
