// Has a subject's trial run in an isolated child, or recalls it from the cache.
#pragma once

#include "agent/doctor/jobs.h"

namespace gpuform::agent {

// Never fails: a trial that was not run has no steps, and says why. The result holds none of the
// subject's secrets.
facts::Trial TrySubject(const JobRunner& runner, const facts::Subject& subject);

}  // namespace gpuform::agent
