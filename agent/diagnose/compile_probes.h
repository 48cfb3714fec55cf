// Builds the requests that prove a toolkit by compiling with it, and says why such a compile
// failed. The verifier and the doctor both use these, so they ask the same of a toolkit. Pure.
#pragma once

#include "common/catalogue.h"
#include "common/text.h"
#include "gpuform/internal/probe.pb.h"

namespace gpuform::agent {

// How the test kernel is linked.
enum class KernelLinking {
  // With -lcudart -lcuda, as frameworks link what they compile. That needs the driver's link stub.
  kLikeAFramework,
  // With only the runtime that nvcc links by itself, from the toolkit's library folder.
  kRuntimeOnly,
  // The same, but nvcc must find that folder by itself. It looks only in lib64.
  kNvccDefaults,
};

// A probe that builds a small kernel with the nvcc in `root`. `library_folder` is relative to
// `root`. The source also includes `headers`.
probe::Compile KernelCompileRequest(const std::string& root, const std::string& library_folder,
                                    KernelLinking linking, const Strings& headers = {});

// A probe that compiles one header of the toolkit in `root`. Without nvcc, g++ only parses it.
probe::Compile HeaderCompileRequest(const std::string& root, const std::string& include_folder,
                                    bool has_nvcc, const std::string& header);

// A probe that compiles and links a program with an add-on of the toolkit in `root`, whose headers
// must be those of `version`, an X.Y.Z. It links `library`, a file in `library_folder`.
probe::Compile AddOnCompileRequest(const std::string& root, const std::string& include_folder,
                                   const std::string& library_folder, const std::string& library,
                                   const std::string& add_on, const std::string& version);

// A known way for a compile to fail, whatever was being compiled.
struct CompileFault {
  enum class Kind { kNoHostCompiler, kGccTooNew, kGlibcTooNew, kNoTarget };

  Kind kind;
  FindingId finding;
  // Follows the toolkit's name.
  std::string_view summary;
  // Advice that needs no facts about the host. The doctor, which has them, may be more exact.
  std::string_view fix;
};

// Recognises a failed compile by the probe's reason, or by the compiler's own words in `evidence`.
// Null if it is none of the known ways.
const CompileFault* FindCompileFault(v1::Check::Reason reason, std::string_view evidence);

}  // namespace gpuform::agent
