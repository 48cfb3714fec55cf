// The shell scripts that change a host's installation of the agent, for RootShell::Run.
#pragma once

#include "controller/enroll/installation.h"

namespace gpuform::controller {

struct AgentPlan;

// Sets shell variables to the paths of the agent's files. It is one line with no newline, so that
// the caller can add more.
std::string ScriptVariables(const Installation& found);

// Takes the steps of `plan`, except those on certificates. `copy` is the program to install, which
// also reloads systemd where that is safe. If a step fails the script undoes itself, also with no
// connection, and prints log= lines and undone=yes or undone=no.
std::string InstallScript(const Installation& found, const AgentPlan& plan,
                          const std::string& copy);
// After a successful InstallScript, one of these two must follow. The first restores what was
// there, and prints the same lines. The second deletes the backups.
std::string UndoScript(const Installation& found, const AgentPlan& plan, const std::string& copy);
std::string CommitScript(const Installation& found, const AgentPlan& plan, const std::string& copy);

// Removes the agent, but leaves the stack and the node's generations. With no `copy`, systemd is
// not reloaded.
std::string RemovalScript(const Installation& found, const std::string& copy);
// Run it before a new key is made, so that an undo can put the old one back.
std::string BackUpTlsScript(const Installation& found);

}  // namespace gpuform::controller
