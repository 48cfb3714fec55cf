// CUDA's forward-compatibility libraries, and the note in which their libcuda states where it
// works.
#pragma once

#include <optional>
#include <string_view>

#include "gpuform/v1/stack.pb.h"

namespace gpuform {

// Their key in NVIDIA's manifests, which is also their Artifact.component.
inline constexpr char kCompatComponent[] = "cuda_compat";
// The folder of their tree that holds the libraries. The doctor knows such a copy by this name.
inline constexpr char kCompatFolder[] = "compat";
inline constexpr char kCompatNoteSection[] = ".note.cuda.fwd_compatibility";

// Reads the contents of that section. Unset if it is malformed, or not of the known format 1.
std::optional<v1::CompatNote> ParseCompatNote(std::string_view section);

}  // namespace gpuform
