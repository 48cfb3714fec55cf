// What `gpuform plan --explain` prints: the stack that one host gets, in a playbook's terms.
#pragma once

#include "common/report/reports.h"
#include "gpuform/v1/stack.pb.h"

namespace gpuform::controller {

// Hides the variables and logins that look like secrets.
Json StackJson(const v1::Stack& stack);
// Renders such an object as YAML, for people to read.
std::string AsYaml(const Json& json);

}  // namespace gpuform::controller
