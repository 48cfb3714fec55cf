// The gate's decisions: given the doctor's findings before and after a change, which errors the
// change is blamed for. Pure. gate.h gathers the inputs.
#pragma once

#include <string>
#include <vector>

#include "common/findings.h"

namespace gpuform::agent {

// A link that a change points elsewhere. The doctor names a file behind it by one path before the
// change, and by another afterwards.
struct MovedLink {
  // Empty for an entry of the loader's cache, which acts as a link but has no path.
  std::string path;
  // Where it finally leads. Empty if there is nothing.
  std::string old_target;
  std::string new_target;
  bool is_environment = false;
};

// What the rules need to know about a change.
struct ChangeFacts {
  // It only records the stack that the node has already.
  bool changes_nothing = false;
  // It applies the doctor's remedies to a node that has no playbook.
  bool applies_remedies = false;
  // It puts a playbook's active stack back.
  bool restores_playbook = false;
  // The units of the new stack, and any other services that the change restarts.
  Strings managed_units;
  // The units and the environments' paths that the new stack promises will work.
  Strings guaranteed;
  // The units that run now, and that the change stops.
  Strings interrupted_units;
  std::vector<MovedLink> moved_links;
};

// Where an error that the doctor finds after a change comes from.
enum class ErrorOrigin {
  // The change brought it about, or spread it to another service.
  kNew,
  kOld,
  // Errors of its kind come and go by themselves.
  kTransient,
  // A fault that the change remedies was hiding it.
  kUncovered,
};

// The errors of `after` that the gate must judge. That a managed service is down is not among them:
// the transaction starts it, and checks it then.
std::vector<v1::Finding> ErrorsToJudge(const v1::Report& after, const ChangeFacts& change);

// `before` is the doctor's report on the node without the change.
ErrorOrigin OriginOf(const v1::Finding& error, const v1::Report& before, const ChangeFacts& change);

// Whether `error` is only reported, as Finding.preexisting, and does not stop the change. Even an
// old error stops it if it is in something that the change guarantees.
bool IsToleratedAsPreexisting(const v1::Finding& error, const v1::Report& before,
                              const ChangeFacts& change);

// The errors and warnings of `diagnosis` that may explain why a service has failed, without those
// that are in `known` already.
std::vector<v1::Finding> FurtherCauses(const v1::Report& diagnosis,
                                       const std::vector<v1::Finding>& known);

// Whether another driver could make the error come or go.
bool DependsOnDriver(const v1::Finding& error);

}  // namespace gpuform::agent
