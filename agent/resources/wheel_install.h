// Installs wheels into a new virtual environment. Files that an earlier tree has are linked, and
// the rest are hashed as they are unpacked, so that no byte is read twice. No wheel's code runs.
#pragma once

#include "agent/resources/bytecode_build.h"
#include "agent/resources/shared_files.h"
#include "common/zip_archive.h"

namespace gpuform::agent {

// Installs the wheels of `environment` into its tree, and adds them and their files to `facts`.
// Where wheels differ at one path, that of the environment's own CUDA wins, and else the last by
// name.
Status InstallWheels(const Layout& layout, const EnvironmentState& environment,
                     const SharedFiles& shared, BytecodeBuilder& bytecode,
                     const ProgressCallback& progress, BuildFacts& facts);

// Waits for a blob that is on its way, and opens it once it has matched its hash.
StatusOr<ZipArchive> OpenWheelBlob(const Layout& layout, const v1::Wheel& wheel);

}  // namespace gpuform::agent
