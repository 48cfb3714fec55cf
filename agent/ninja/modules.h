// The modules that FlashInfer, torch and tvm-ffi build with ninja: each a folder with a
// build.ninja.
//
// ninja judges an output by its command's hash and by times. Both fail it when a stack changes: a
// new tree changes the commands, equal headers are newer on another host, and different ones are
// older after a rollback. So a module is first recorded, with a digest of each input, and then
// adopted by the stack that is to use it, which keeps the outputs whose inputs are the same.
#pragma once

#include <sys/stat.h>

#include <map>

#include "common/status.h"
#include "common/text.h"

namespace gpuform::agent {

// The files in a module's folder.
inline constexpr char kNinjaBuildFile[] = "/build.ninja";
inline constexpr char kNinjaLogFile[] = "/.ninja_log";
inline constexpr char kNinjaDepsFile[] = "/.ninja_deps";
inline constexpr char kNinjaRecordFile[] = "/.ninja_inputs";

// The folders of the modules among the compilers' output in `cache`, relative to it. A user's own
// build is not among them. It yields only names, so root may call it.
Strings FindNinjaModules(const std::string& cache);

// Deletes what a module's framework would build again. It deletes through no link, so root may
// call it.
Status DiscardNinjaModule(const std::string& cache, const std::string& module);

// Where a path of a module's ninja files leads.
std::string PathInModule(const std::string& module, const std::string& path);

// In nanoseconds since 1970, as ninja's logs have it.
uint64_t ModificationTime(const struct stat& info);

// Hashes each file once, since the modules of a cache share most of their headers.
class InputDigests {
 public:
  // Empty if the file cannot be read.
  const std::string& Of(const std::string& path);

 private:
  std::map<std::string, std::string> digests_;
};

}  // namespace gpuform::agent
