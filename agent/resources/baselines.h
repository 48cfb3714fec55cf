// The parts of a stack that gpuform did not make and cannot mend: existing toolkits, environments
// that are as found, and the units' own files. Each is compared with its baseline, the record of
// what was there when it was verified. Only the apply of a playbook accepts a difference.
#pragma once

#include <optional>
#include <set>

#include "agent/resources/baseline_store.h"
#include "agent/resources/draft.h"

namespace gpuform::agent {

// One such part, and how it differs from its baseline.
struct ForeignPart {
  // A unit is two parts: what it runs, and whether it starts at boot.
  enum class Kind { kToolkit, kEnvironment, kCommand, kBoot };

  bool HasFiles() const { return kind == Kind::kToolkit || kind == Kind::kEnvironment; }
  bool Differs() const { return !difference.empty(); }
  std::string CheckId() const;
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

struct Baselines {
  std::vector<ForeignPart> parts;
};

// Sets `draft.baselines`, and adds a line to the plan for each difference that it accepts. Call it
// after the other resources.
Status PlanBaselines(Draft& draft);
void CheckBaselines(const Draft& draft, Checklist& list);

// Empty for a draft that has not been planned.
const std::vector<ForeignPart>& ForeignPartsOf(const Draft& draft);
// The parts as they are now, compared with `index`.
std::vector<ForeignPart> CompareForeignParts(const Draft& draft,
                                             const StatusOr<baseline::Index>& index);
// Whether a verification has something to add to the baselines, or stamps to save.
bool BaselinesNeedSaving(const Draft& draft);
// Whether the subject of a toolkit's or a service's drift is that of such a part.
bool IsForeignSubject(const std::string& subject);

// The paths below the part's root that gpuform writes, or is about to.
std::set<std::string> OwnPathsIn(const Draft& draft, const ForeignPart& part);
// Has a sandboxed child do the job, as the owner of the files.
StatusOr<baseline::Answer> RunBaselineJob(const baseline::Job& job);

}  // namespace gpuform::agent
