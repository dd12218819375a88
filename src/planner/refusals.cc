#include "base/text.h"
#include "model/identity.h"
#include "planner/rules.h"

namespace csi_shim {

Remedy To(const Facts& facts, std::string operation, std::string subject) {
  return {.operation = std::move(operation), .volume = facts.volume, .subject = std::move(subject)};
}

Remedy ToForce(const Facts& facts, const AbsolutePath& target) {
  return {"umount", "force", facts.volume, target.str()};
}

Error BelongsToAnother(const Facts& facts, const TargetFacts& target, const Error& error) {
  if (!target.damage.empty()) return error.WithHint("unmount that target by force");
  if (target.owner == kManualOwner) {
    return error.WithHint("unmount it first", To(facts, "umount", target.path.str()));
  }
  if (IsManual(target.owner)) {
    return error.WithHint("that agent must unmount it, or else name it as the owner",
                          {.option = "owner"});
  }
  return error.WithHint(fmt::format("owner {} must withdraw it", Quoted(target.owner)));
}

Error OwnedByAnother(const Facts& facts) {
  const TargetFacts& target = facts.target;
  return BelongsToAnother(facts, target,
                          Refused("{} belongs to owner {}", target.path, Quoted(target.owner)));
}

Error ContentInTheWay(const TargetFacts& target) {
  return Refused(
             "{} is not mounted and has content, which a mount would hide and a driver could "
             "delete",
             target.path)
      .WithHint("move that content away first");
}

Error MisplacedRecord(const Facts& facts) {
  return Refused("the record beside {} is that of another volume, {}", facts.staging.path,
                 DisplayName(facts.staging.misplaced.value()))
      .WithHint("correct the file");
}

// Promise 5: a stranger's mount is neither taken for the volume nor handed to the driver.
Error StrangersMount(const AbsolutePath& path) {
  return Refused("the mount at {} is not the one that the driver made, so it is left alone", path)
      .WithHint("when nothing uses it, run: umount " + ShellQuoted(path.str()));
}

std::string DescribeUser(const TargetFacts& user) {
  return user.damage.empty() ? user.path.str()
                             : fmt::format("a target whose record is damaged ({})", user.damage);
}

}  // namespace csi_shim
