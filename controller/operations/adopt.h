// The reading half of `gpuform adopt`: has agents describe the stacks that exist. Changes no host.
#pragma once

#include "controller/operations/options.h"
#include "controller/operations/user_interface.h"

namespace gpuform::controller {

struct FoundStacks {
  // Each has a `stack`, or findings that say why it could not be read.
  std::vector<HostReport> reports;
  // Says where the stacks came from, for a comment at the top of each playbook.
  std::string about;
};

StatusOr<FoundStacks> DescribeHosts(const Options& options, UserInterface& user);

// Unpacks a container image, and has a local agent describe it. Nothing in the image is run.
StatusOr<FoundStacks> DescribeImage(const AdoptOptions& given, UserInterface& user);

}  // namespace gpuform::controller
