// Environment variables, each with its origin: the file and line, or other source, that set it. The
// origin lets a finding say where to change a variable.
#pragma once

#include <string>

#include "common/text.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

// Names are unique.
using Settings = google::protobuf::RepeatedPtrField<facts::Setting>;

// Null if the variable is not set.
const facts::Setting* FindSetting(const Settings& settings, std::string_view name);
// Empty if the variable is not set.
std::string ValueOf(const Settings& settings, std::string_view name);
// Replaces any earlier value and origin.
void Set(Settings& settings, const std::string& name, const std::string& value,
         const std::string& origin);
void Unset(Settings& settings, std::string_view name);
// From "NAME=value" entries.
Settings ParseSettings(const Strings& entries, const std::string& origin);

// "CUDA_HOME (/etc/default/server:3)".
std::string NameAndOrigin(const Settings& settings, std::string_view name);

// Whether the doctor uses the variable. The survey drops all others, so that a token in a service's
// environment cannot reach a report.
bool IsRelevantVariable(const std::string& name);

}  // namespace gpuform::agent
