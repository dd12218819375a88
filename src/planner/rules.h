// What the planner's files share. Within each of their functions, the first rule that applies wins.
#pragma once

#include "planner/planner.h"

namespace csi_shim {

using Next = Result<Decision>;

// admission.cc: what a forward request must pass before anything is recorded or sent for it.
Result<void> CheckAdmission(const Facts& facts, const Goal& goal);
Result<void> CheckNode(const Facts& facts);
// forward.cc: attach, stage and publish.
Next PlanForward(const Facts& facts, const Goal& goal);
// teardown.cc: unpublish, unstage and detach.
Next PlanReverse(const Facts& facts, const Goal& goal);
// failures.cc: the repeat of a call that the seal may have made fail. kDone if there is none.
Next PlanRepeat(const Facts& facts, const Goal& goal);
Next PlanAfterForwardFailure(const Facts& facts);

// refusals.cc: those that several rules give.
Remedy To(const Facts& facts, std::string operation, std::string subject = "");
Remedy ToForce(const Facts& facts, const AbsolutePath& target);
// `error`, with how `target` is given up.
Error BelongsToAnother(const Facts& facts, const TargetFacts& target, const Error& error);
Error OwnedByAnother(const Facts& facts);
Error ContentInTheWay(const TargetFacts& target);
Error MisplacedRecord(const Facts& facts);
Error StrangersMount(const AbsolutePath& path);
std::string DescribeUser(const TargetFacts& user);

}  // namespace csi_shim
