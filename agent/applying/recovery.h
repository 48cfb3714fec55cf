// Returns a node to a consistent state after its agent was killed, or its disk or its power failed.
#pragma once

#include "agent/host/layout.h"
#include "gpuform/v1/report.pb.h"

namespace gpuform::agent {

// Undoes a change that was interrupted, and deletes its temporary files. The outcome is UNCHANGED
// if there was nothing to undo. It takes the node's lock, and writes, only if there is work.
// With `at_boot`, an undo that cannot run so early is left for the next changing command.
v1::Report RecoverNode(const Layout& layout, const std::string& actor, bool at_boot);

// Deletes the boot unit and half-written files. What it cannot delete waits for the next time.
// The caller holds the node's lock, and has seen that there is no journal.
void DeleteLeftovers(const Layout& layout);

}  // namespace gpuform::agent
