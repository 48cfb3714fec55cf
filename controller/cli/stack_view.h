// The stack that one host gets, in a playbook's terms.
#pragma once

#include "common/report/reports.h"
#include "gpuform/v1/stack.pb.h"

namespace gpuform::controller {

Json StackJson(const v1::Stack& stack);
// The same, for reading.
std::string AsYaml(const Json& json);

}  // namespace gpuform::controller
