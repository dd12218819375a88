#pragma once

#include <set>
#include <string>

#include "doctor/finding.h"
#include "doctor/objects.h"

namespace csi_shim::doctor {

// What the operator tells doctor.
struct Clues {
  Endpoints endpoints;  // Where else a driver may be.
  ClusterObjects objects;
  std::string node_name;        // Empty to work it out from the objects.
  std::string cluster_problem;  // As the root's daemon reports it.
  // How a suggested command begins, so that it sees what this one does.
  std::string program = "csi-shim";
  AbsolutePath root;  // As `program` spells it.
  // What stands before `program` to give it fresh objects.
  std::string feed = std::string(kGetObjects) + " | ";
  std::set<std::pair<Kind, std::string>> muted;  // With a driver's name, or "" for all.
};

}  // namespace csi_shim::doctor
