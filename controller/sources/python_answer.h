// Answers one environment for every platform: its wheels, their CUDA, and their installer.
#pragma once

#include <set>

#include "controller/sources/source.h"

namespace gpuform::controller {

using Platforms = std::set<std::string>;

// `old` is its last answer, or null; if that `fits`, it is only completed. A platform that is not
// `needed` is put off if it would cost much. With none needed, the first that resolves is.
StatusOr<lock::Python> AnswerPython(const PythonSpec& spec, const lock::Python* old, bool fits,
                                    const Platforms& needed, Sources& sources);

}  // namespace gpuform::controller
