#pragma once

#include <functional>

#include "support/command.h"

namespace csi_shim::test {

// Runs a program and kills it at its `nth` moment, counted from 1. A moment follows each system
// call of its main thread that creates, overwrites, renames or removes a file. Another comes just
// before such a call whenever `outside_events` has grown. False if the program ended first.
bool KillAtMoment(const Words& words, int nth, const std::function<std::size_t()>& outside_events);

}  // namespace csi_shim::test
