// Ends a change that did not commit, from its journal alone. Each call is safe to repeat, and may
// be cut short anywhere. The caller holds the node's lock.
#pragma once

#include <functional>

#include "agent/host/layout.h"
#include "agent/state/store.h"
#include "common/text.h"

namespace gpuform::agent {

// Undoes whatever part of the journal was done, then deletes it.
// It starts the services that ran before, and does not wait for them. `after_steps` is called
// between the two, even if a step could not be undone.
Status Undo(Store& store, const Layout& layout, const stored::Journal& journal,
            const std::function<void()>& after_steps = nullptr);

}  // namespace gpuform::agent
