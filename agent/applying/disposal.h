// Deletes trees, archives and caches, for gc and for an undo. Nothing else in the engine does.
//
// A journal says what to delete. Of a tree whose record it has, only gpuform's own files are
// deleted, and the rest is moved to Layout::KeptFiles. The caller holds the node's lock.
#pragma once

#include "agent/host/layout.h"
#include "agent/state/store.h"
#include "common/text.h"

namespace gpuform::agent {

// Ends the name of a folder while it is being deleted.
inline constexpr char kDeletingSuffix[] = ".gpuform-deleting";

// Deletes what the journal names, and then the journal. Safe to repeat. What cannot be deleted is
// left to gc, so that it does not block the node. Returns the reason for each such path.
StatusOr<Strings> DeleteJournalPaths(Store& store, const Layout& layout,
                                     const stored::Journal& journal);

// Deletes all of `path`, whoever made it. What cannot be deleted is renamed with kDeletingSuffix,
// so that half of a toolkit or a cache is never taken for the whole.
Status DeleteOrMarkPath(const std::string& path);

}  // namespace gpuform::agent
