// What the doctor reads of a toolkit, whoever installed it. Nothing is run.
#pragma once

#include "agent/inspect/loader_model.h"
#include "agent/inspect/settings.h"

namespace gpuform::agent {

// The usual places that hold a toolkit, or a link that should lead to one.
Strings FindToolkits();

// `environment` decides the host compiler, and where else headers and libraries are found.
StatusOr<facts::Toolkit> SurveyToolkit(const std::string& path, const Settings& environment,
                                       const Strings& headers);

// The loader's settings in an environment.
LoaderModel::Settings LoaderSettingsOf(const Settings& environment,
                                       const std::string& working_directory);

}  // namespace gpuform::agent
