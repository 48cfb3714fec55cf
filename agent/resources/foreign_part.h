// A part of the stack that gpuform did not make, and only compares with its baseline.
#pragma once

#include <optional>
#include <string>

#include "common/catalogue.h"
#include "common/status.h"
#include "common/text.h"
#include "gpuform/internal/baseline.pb.h"

namespace gpuform::agent {

// One such part, and how it differs from its baseline. baselines.h fills it in.
struct ForeignPart {
  // A unit makes two parts: the command that it runs, and whether it starts at boot.
  enum class Kind { kToolkit, kEnvironment, kCommand, kBoot };

  bool HasFiles() const { return kind == Kind::kToolkit || kind == Kind::kEnvironment; }
  bool Differs() const { return !difference.empty(); }
  CheckId Check() const;
  // The subject of its check and of its drift. It differs from the subject of anything that a
  // repair can fix, so that the two can be told apart.
  std::string Subject() const;

  Kind kind;
  // cuda-X.Y, an environment's path, or a unit.
  std::string name;
  // The part as it is now. Its files are not listed, and its root is empty if that is gone.
  baseline::Item now;
  // False for a unit that cannot be read, and for a folder that is gone.
  bool is_readable = true;
  bool is_masked = false;
  // Another check fails for it and says more, such as that a component is missing. Its own check is
  // then left out.
  bool fails_otherwise = false;
  // Where users find its files.
  std::string path;

  // Unset if it has no baseline yet.
  std::optional<baseline::Item> recorded;
  // Why it could not be compared.
  Status error;
  // How it differs from its baseline, as a sentence. Empty if it does not.
  std::string difference;
  // The absolute paths of the files that differ.
  Strings changed_paths;
  // The result of the comparison for each file of the baseline's list.
  baseline::FileStates states;
  // Whether `states` differs from the saved states, and so is worth saving.
  bool restamped = false;
};

}  // namespace gpuform::agent
