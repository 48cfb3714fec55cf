// The scripts that change a host's installation, for RootShell::Run.
#pragma once

#include "controller/enroll/installation.h"

namespace gpuform::controller {

struct AgentPlan;

// One line, with no end, that names the agent's files.
std::string ScriptVariables(const Installation& found);

// Carries out `plan`, but for certificates; `copy` is the program to install, which also reloads
// systemd where that is safe. If a step fails the script undoes itself, also with no connection,
// and prints log= lines and undone=yes or undone=no.
std::string InstallScript(const Installation& found, const AgentPlan& plan,
                          const std::string& copy);
// Then one of these two follows. The first prints as above.
std::string UndoScript(const Installation& found, const AgentPlan& plan, const std::string& copy);
std::string CommitScript(const Installation& found, const std::string& copy);

// Leaves the stack, and the node's records of it. With no `copy`, systemd is not reloaded.
std::string RemovalScript(const Installation& found, const std::string& copy);
// Before a new key is made, so that an undo can put the old one back.
std::string KeepTlsScript(const Installation& found);

}  // namespace gpuform::controller
