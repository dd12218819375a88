// A DaemonSet with no selector aims a pod at every Node whose taints it tolerates. On ours that pod
// never runs, and each rollout counts it as unavailable.
#pragma once

#include "kube/event_recorder.h"
#include "kube/own_node.h"

namespace csi_shim::kube {

// Does nothing unless a DaemonSet has aimed the pod at `node`.
void WarnIfOfDaemonSet(const Json& pod, const OwnNode& node, EventRecorder& events);

// The same for the pods that are bound to no Node. Ours has no capacity, so the scheduler leaves
// them so. A node's own credentials may not list them, and get kForbidden.
Result<void> WarnOfUnboundDaemonSetPods(const OwnNode& node, EventRecorder& events,
                                        const Call& call);

}  // namespace csi_shim::kube
