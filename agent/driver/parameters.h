// The parameters of the driver's modules.
#pragma once

#include "agent/host/layout.h"
#include "common/status.h"
#include "common/text.h"
#include "gpuform/v1/stack.pb.h"

namespace gpuform::agent {

using ModuleParameters = google::protobuf::RepeatedPtrField<v1::Driver::Parameter>;

// The text of gpuform's file in modprobe.d, which also keeps nouveau out.
std::string ModprobeSettings(const ModuleParameters& parameters);

// The value that the loaded module has. Unset if it is not loaded, or does not show the parameter.
std::optional<std::string> RunningValueOf(const Layout& layout,
                                          const v1::Driver::Parameter& parameter);

// Whether the kernel would read both as one value, as it does 0x10 and 16, or Y and 1.
bool IsSameParameterValue(const std::string& a, const std::string& b);

// A sentence for each parameter that the loaded modules show with another value.
Strings DescribeWrongParameters(const Layout& layout, const ModuleParameters& parameters);

// Refuses a parameter that the modules on the disk do not have, which the kernel would only log.
Status CheckParametersExist(const Layout& layout, const std::string& kernel,
                            const ModuleParameters& parameters);

}  // namespace gpuform::agent
