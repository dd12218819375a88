// From all that the checks have seen to what lies behind it.
#pragma once

#include <string>

#include "doctor/doctor.h"
#include "doctor/survey.h"

namespace csi_shim::doctor {

// Folds each finding that follows from another into that one. They must have their volumes and
// pods.
void FoldIntoCauses(const Survey& survey, Findings& findings);

// What an operator asks about.
struct Topic {
  std::string pod;  // "<namespace>/<name>". One of the two is set.
  std::string pv_name;
};

// From "pod/NAMESPACE/NAME" or "pv/NAME".
Result<Topic> ParseTopic(const std::string& text);

// Keeps the one finding that best explains the topic's trouble, or else gives a verdict.
void NarrowTo(const Topic& topic, const ClusterObjects& objects, Diagnosis& diagnosis);

}  // namespace csi_shim::doctor
