// Writes a playbook for people to keep and edit.
#pragma once

#include "controller/adopt/look_alikes.h"

namespace gpuform::controller {

// `about` opens it as a comment, and the group's findings follow. With no hosts it is for all. The
// same group gives the same text.
std::string PlaybookText(const std::string& name, const std::string& about,
                         const LookAlikes& group);

}  // namespace gpuform::controller
