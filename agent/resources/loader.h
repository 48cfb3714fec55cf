// The libraries that load host-wide: one file in ld.so.conf.d, and a folder of links for single
// sonames. Registering a whole toolkit for one soname would also expose its libcudart, and some
// libraries refuse to start when they can load two.
#pragma once

#include "agent/resources/draft.h"

namespace gpuform::agent {

// Adds the loader's goals, and fills in `registered`.
Status PlanLoader(Draft& draft);

// Decides whether ldconfig must run, and lists the sonames that will change hands.
// The steps must be known.
Status PlanLoaderCache(Draft& draft);

// The sonames whose file will differ once the steps are made and ldconfig has run.
std::vector<v1::Handover> PredictHandovers(const Draft& draft);

// A library can only be loaded host-wide after the switch, so there are no staged checks.
void CheckLoader(const Draft& draft, Checklist& list);

}  // namespace gpuform::agent
