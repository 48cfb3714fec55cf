// Deletes trees, archives and caches, for gc and for an undo. Nothing else in the engine does.
//
// A journal says what is to go. Of a tree whose record it has, only gpuform's own files do: the
// rest is moved to Layout::KeptFiles. The caller holds the node's lock.
#pragma once

#include "agent/host/layout.h"
#include "agent/state/store.h"
#include "common/text.h"

namespace gpuform::agent {

// Ends the name of what is being deleted.
inline constexpr char kDoomedMark[] = ".gpuform-deleting";

// Deletes what the journal names, and then the journal. Safe to repeat. What cannot be deleted is
// left to gc, so that it does not block the node. Returns why, for each.
StatusOr<Strings> Discard(Store& store, const Layout& layout, const stored::Journal& journal);

// Deletes all of `path`, whoever made it.
Status Delete(const std::string& path);

}  // namespace gpuform::agent
