// The Python packages that gpuform knows by name. All others are judged by their files and their
// metadata. A heavy test holds each row to the newest release on the index.
#pragma once

#include "common/text.h"

namespace gpuform {

struct GpuPackage {
  // Its projects, as shell patterns.
  Strings projects;
  // What a program that uses it imports sooner or later. Each is a shell pattern, and those that a
  // release does not have are passed over.
  Strings modules;
  // It can be asked for its CUDA back end: gpuform_trial/back_ends.py has a function for
  // modules[0].
  bool is_framework = false;
  // It is loaded wherever it is installed, even if only as another package's dependency.
  bool is_always_loaded = true;
};

// `project` is a name as ProjectName returns it. Null if it has no row.
const GpuPackage* FindGpuPackage(const std::string& project);
bool IsAlwaysLoaded(const std::string& project);

// Whether it compiles C or C++ on the host while it runs, against Python.h.
bool CompilesAtRunTime(const std::string& project);
// Whether it is a model server, which cannot answer a request unless such a compiler works.
bool IsModelServer(const std::string& project);
// The folder below site-packages in which it writes while it runs, or "".
std::string FolderWrittenBy(const std::string& project);

}  // namespace gpuform
