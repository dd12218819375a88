#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"

namespace csi_shim::conformance {

// How a check, or a part of one, ended. The default is a pass. It works with CSI_TRY.
class [[nodiscard]] Verdict {
 public:
  enum class Kind {
    kPass,
    kFail,
    kSkip,
    kUnfinished,  // No fault of the driver's in this check, yet the check could not be made.
    kTroubled,    // The same, by a trouble of our own, which costs only this check.
  };

  Verdict() = default;
  // An Error is the runner's own. kRetry tells of the driver or the user, and any other of us.
  // NOLINTNEXTLINE(google-explicit-constructor)
  Verdict(const Error& error)
      : kind_(error.code == ErrorCode::kRetry ? Kind::kUnfinished : Kind::kTroubled),
        seen_(Describe(error)) {}

  // The two read as "expected <expected>, but <seen>". `code` is the driver's status, if that is
  // what was wrong.
  static Verdict Fail(std::string expected, std::string seen, int code = 0) {
    return {Kind::kFail, std::move(expected), std::move(seen), code};
  }
  static Verdict Skip(std::string reason) { return {Kind::kSkip, "", std::move(reason), 0}; }

  // The check never came to what it is about, since a step went wrong that `check` is about. If
  // that one has failed in the same way, this one is blocked.
  Verdict PreventedBy(std::string_view check) const {
    Verdict verdict = SameFaultAs(check);
    verdict.obstacle_ = check;
    return verdict;
  }

  // If that check has failed too, the report says that this may be the same fault. It still counts.
  Verdict SameFaultAs(std::string_view check) const {
    Verdict verdict = *this;
    verdict.suspects_.emplace_back(check);
    return verdict;
  }

  // Lost data and a crash break a `must`, whichever check has met them.
  Verdict Grave() const {
    Verdict verdict = *this;
    verdict.is_grave_ = true;
    return verdict;
  }

  // The failure is what that check is about, and this one has only come across it.
  Verdict BelongsTo(std::string_view check) const {
    Verdict verdict = *this;
    verdict.owner_ = check;
    return verdict;
  }

  // Says at which point it happened, as in "after a restart".
  Verdict When(std::string_view circumstance) const {
    Verdict verdict = *this;
    if (kind_ == Kind::kFail) verdict.seen_ = fmt::format("{} {}", circumstance, seen_);
    return verdict;
  }

  explicit operator bool() const { return kind_ == Kind::kPass; }
  void operator*() const {}
  const Verdict& error() const { return *this; }

  Kind kind() const { return kind_; }
  const std::string& expected() const { return expected_; }
  const std::string& seen() const { return seen_; }  // Or the reason for a skip.
  int code() const { return code_; }
  bool is_grave() const { return is_grave_; }
  const std::string& owner() const { return owner_; }
  const std::string& obstacle() const { return obstacle_; }
  const std::vector<std::string>& suspects() const { return suspects_; }

 private:
  Verdict(Kind kind, std::string expected, std::string seen, int code)
      : kind_(kind), expected_(std::move(expected)), seen_(std::move(seen)), code_(code) {}

  Kind kind_ = Kind::kPass;
  std::string expected_;
  std::string seen_;
  int code_ = 0;
  bool is_grave_ = false;
  std::string owner_;
  std::string obstacle_;
  std::vector<std::string> suspects_;
};

}  // namespace csi_shim::conformance
