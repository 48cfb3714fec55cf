// What the doctor reads of a toolkit, whoever installed it. Nothing is run.
#pragma once

#include "agent/inspect/loader_model.h"
#include "agent/inspect/settings.h"

namespace gpuform::agent {

// The folders in the usual places that hold a toolkit, and dangling links that should lead to one.
Strings FindToolkits();

// Describes the toolkit at `path`, and which of `headers` it has. `environment` selects the host
// compiler and further folders of headers and libraries. A dangling link is not an error: the
// result then has only the chain of links.
StatusOr<facts::Toolkit> SurveyToolkit(const std::string& path, const Settings& environment,
                                       const Strings& headers);

// The loader's inputs for a process with those variables and that working directory.
LoaderModel::Settings LoaderSettingsOf(const Settings& environment,
                                       const std::string& working_directory);

}  // namespace gpuform::agent
