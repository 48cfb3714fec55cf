// The command line, parsed. Each command reads only its own fields.
#pragma once

#include <optional>
#include <string>

#include "common/doctor_flags.h"
#include "controller/transport/authority.h"

namespace gpuform {

struct Options {
  bool json = false;
  bool yes = false;

  // Unset means ./inventory.yaml.
  std::optional<std::string> inventory;
  bool local = false;
  // The HOSTS argument, or --limit.
  Strings hosts;
  size_t parallel = 32;

  std::string playbook;
  bool locked = false;
  bool replace = false;
  bool check = false;
  bool upgrade = false;
  std::string fetch;

  std::string explain;

  bool wait = false;
  uint32_t package_wait = 600;
  bool verify = false;
  std::optional<uint32_t> to;
  uint32_t keep = 2;
  DoctorFlags doctor;

  Strings names;
  CertificateOrder certificate = {.role = kNodeRole};
  std::string out = "certs";
};

}  // namespace gpuform
