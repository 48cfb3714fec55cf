// A part of the stack that gpuform did not make, and only compares with its baseline.
#pragma once

#include <optional>
#include <string>

#include "common/catalogue.h"
#include "common/status.h"
#include "common/text.h"
#include "gpuform/internal/baseline.pb.h"

namespace gpuform::agent {

// One such part, and how it differs from its baseline.
struct ForeignPart {
  // A unit is two parts: what it runs, and whether it starts at boot.
  enum class Kind { kToolkit, kEnvironment, kCommand, kBoot };

  bool HasFiles() const { return kind == Kind::kToolkit || kind == Kind::kEnvironment; }
  bool Differs() const { return !difference.empty(); }
  CheckId Check() const;
  // Of its check and its drift. It is not that of anything which a repair can mend.
  std::string Subject() const;

  Kind kind;
  // cuda-X.Y, an environment's path, or a unit.
  std::string name;
  // The part as it is now. Its files are not listed, and its root is empty if that is gone.
  baseline::Item now;
  // False for a unit that cannot be read.
  bool is_readable = true;
  bool is_masked = false;
  // Another check fails for it, and says more: a component is missing, or a package is not pinned.
  bool fails_otherwise = false;
  // Where users find its files.
  std::string path;

  // Unset if it has no baseline yet.
  std::optional<baseline::Item> recorded;
  // Why it could not be compared.
  Status error;
  // A sentence. Empty if it is as it was.
  std::string difference;
  // Absolute.
  Strings changed_paths;
  baseline::FileStates states;
  // `states` is worth saving.
  bool restamped = false;
};

}  // namespace gpuform::agent
