// What gpuform reads of a container image.
#pragma once

#include "agent/inspect/document.h"

namespace gpuform::agent {

struct ContainerImage {
  // `config` is the object of that name, which Docker and the OCI format spell alike.
  ContainerImage(std::string its_id, const Document& config)
      : id(std::move(its_id)),
        variables(TextsAt(config, "Env")),
        entrypoint(TextsAt(config, "Entrypoint")),
        arguments(TextsAt(config, "Cmd")) {}

  std::string id;
  // NAME=value.
  Strings variables;
  Strings entrypoint;
  Strings arguments;
};

}  // namespace gpuform::agent
