// A subject's variables, each with the place that sets it.
#pragma once

#include <string>

#include "common/text.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

using Settings = google::protobuf::RepeatedPtrField<facts::Setting>;

// Null where it is not set.
const facts::Setting* FindSetting(const Settings& settings, std::string_view name);
std::string ValueOf(const Settings& settings, std::string_view name);
void Set(Settings& settings, const std::string& name, const std::string& value,
         const std::string& origin);
void Unset(Settings& settings, std::string_view name);
// From "NAME=value" entries.
Settings ParseSettings(const Strings& entries, const std::string& origin);

// "CUDA_HOME (/etc/default/server:3)".
std::string NameAndOrigin(const Settings& settings, std::string_view name);

// Whether the doctor has any use for the variable. No other leaves the survey, so a token in a
// service's environment cannot reach a report.
bool IsRelevantVariable(const std::string& name);

}  // namespace gpuform::agent
