// Writes a playbook for people to keep and edit.
#pragma once

#include "controller/adopt/host_groups.h"

namespace gpuform::controller {

// The playbook starts with `about` and the group's findings, as comments. If the group has no
// hosts, the playbook is for all. The same group always gives the same text.
std::string PlaybookText(const std::string& name, const std::string& about, const HostGroup& group);

}  // namespace gpuform::controller
