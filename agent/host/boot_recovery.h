// A systemd unit that exists only while a change runs. If the node goes down meanwhile, the next
// boot undoes the change before any ordinary service starts, daemon or no daemon.
#pragma once

#include "agent/host/layout.h"
#include "common/status.h"

namespace gpuform::agent {

// The agent's subcommand that the unit runs.
inline constexpr char kRecoverCommand[] = "recover";

// Durably installs the unit and a copy of the agent for it to run. Does nothing on a node that was
// not booted by systemd.
Status ArmBootRecovery(const Layout& layout);
// The agent's subcommand that the second unit runs.
inline constexpr char kResumeCommand[] = "resume";

// Durably adds a second unit, for a change whose undo needs the whole system up, as a driver's
// does. It watches the change, and takes it over if its agent dies or the host reboots.
Status ArmResumeUnit(const Layout& layout);
// Starts that unit afresh, and does not wait. The caller holds the node's lock, so a run of it that
// is ended by this can only be waiting.
Status StartResumeUnit(const Layout& layout);

// Removes the units and the program, and gpuform's folders if they are empty. It cannot fail:
// whatever it leaves behind finds no journal at the next boot, and does nothing.
void DisarmBootRecovery(const Layout& layout);
// Whether DisarmBootRecovery would find anything to remove.
bool HasBootRecovery(const Layout& layout);

}  // namespace gpuform::agent
