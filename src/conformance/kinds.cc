#include "conformance/kinds.h"

#include <utility>

#include "conformance/steps.h"

namespace csi_shim::conformance {
Kinds::Kinds(Session& session, std::function<void(Trial&)> finish)
    : session_(session),
      finish_(std::move(finish)),
      kinds_{session.kind},
      is_pinned_(session.options.volume || session.options.volume_options.block ||
                 session.options.volume_options.fs_type) {}

std::string Kinds::NameOf(const VolumeKind& kind) const {
  return kind.block || !kind.fs_type.empty() || default_fs_type_.empty() ? kind.Name()
                                                                         : default_fs_type_;
}

Kinds::Tried Kinds::Try(const VolumeKind& kind) {
  Trial trial(session_, "kinds");
  trial.kind() = kind;
  Subject subject = NewSubject(trial, kind.block ? "block" : "mount" + kind.fs_type);
  Tried tried = {BringUp(trial, subject)};
  const auto mount = DiskFilesystemAt(trial, subject);
  if (mount && *mount && !kind.block) tried.fs_type = (*mount)->fs_type;
  finish_(trial);
  return tried;
}

bool Kinds::AskForSomethingElse() {
  if (std::exchange(has_asked_, true) || session_.options.volume ||
      !IsRefusal(Try(kinds_.front()).verdict))
    return false;
  for (const VolumeKind& kind : {kinds_.front(), VolumeKind{.block = true}}) {
    for (const bool with_names : {true, false}) {
      session_.takes_claim_names = with_names;
      if (Try(kind).verdict) {
        kinds_ = {kind};
        return true;
      }
    }
    if (is_pinned_) break;
  }
  session_.takes_claim_names = true;
  return false;
}

void Kinds::AddTheOthers() {
  if (std::exchange(has_added_, true) || is_pinned_ || session_.options.is_quick ||
      kinds_.front().block)
    return;
  default_fs_type_ = Try(kinds_.front()).fs_type;
  // Whatever is wrong with a raw block volume that does not come up is for block.device to say.
  if (Try({.block = true}).verdict) kinds_.push_back({.block = true});
  for (const std::string fs_type : {"ext4", "xfs", "btrfs"}) {
    if (fs_type == default_fs_type_) continue;
    const Tried tried = Try({.fs_type = fs_type});
    // Many a driver takes any name, and then ignores it.
    if (tried.fs_type == fs_type) {
      kinds_.push_back({.fs_type = fs_type});
    } else if (!tried.verdict && !IsRefusal(tried.verdict) && !default_fs_type_.empty()) {
      session_.warnings.insert(fmt::format(
          "{0} is neither refused nor mounted, so it is not checked; try --fs-type {0}: {1}",
          fs_type, tried.verdict.seen()));
    }
  }
}

}  // namespace csi_shim::conformance
