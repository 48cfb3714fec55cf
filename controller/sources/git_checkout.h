// Checks out one commit of a repository, with the controller's git and the user's logins for it.
#pragma once

#include "controller/playbook/python_spec.h"

namespace gpuform::controller {

// Whether `text` is a commit's full hash.
bool IsCommit(std::string_view text);

// Makes `folder` a checkout of `revision`, or of the default branch, with its submodules. Returns
// the commit. No error shows the login in `repository.location`.
StatusOr<std::string> CheckOut(const PythonRequirement& repository, const std::string& revision,
                               const std::string& folder);

}  // namespace gpuform::controller
