// The command line, parsed. Each command reads only its own fields.
#pragma once

#include <optional>
#include <string>

#include "common/doctor_flags.h"
#include "controller/playbook/python_spec.h"
#include "controller/transport/authority.h"

namespace gpuform::controller {

struct MatchOptions {
  std::string wheel;
  std::string with;
  std::string cuda;
  std::string python = "3.12";
  std::string glibc = kOldestGlibc;
  // Empty for the controller's own.
  std::string platform;
  std::string index;
  Strings extra_indexes;
  Strings find_links;
  bool no_index = false;
  size_t limit = 12;
  bool all = false;
};

struct SshOptions {
  bool only = false;
  bool accept_new_keys = false;
  // In place of ~/.ssh/config and /etc/ssh/ssh_config.
  std::string config;
};

struct RolloutOptions {
  // Unset means the one that is unfinished.
  std::optional<uint32_t> id;
  // In place of the playbook's: a number or a share.
  std::string max_unavailable;
  bool no_drain = false;
  Strings skip;
  bool skip_failed = false;
  bool roll_back = false;
  // How many entries `history` shows.
  size_t last = 100;
};

struct RepairOptions {
  bool dry_run = false;
  bool restart = false;
};

struct DriftOptions {
  bool deep = false;
  bool watch = false;
  // These are for `hold`.
  std::string duration;
  std::string reason;
  bool release = false;
};

struct AdoptOptions {
  std::string output = "adopted.yaml";
  std::string image;
  std::string tag;
  // Empty for the image's only one, or else the controller's own.
  std::string platform;
};

struct BundleOptions {
  std::string output;
  Strings platforms;
  std::string load;
  std::string into = ".";
};

struct ServeOptions {
  std::string listen = "127.0.0.1:7448";
  std::string certificate_file;
  std::string key_file;
  std::string token_file;
  std::string webhook_file;
  size_t keep_events = 1000000;
  // In seconds. Their flags set the defaults.
  int64_t keep = 0;
  int64_t alert_wait = 0;
  int64_t alert_interval = 0;
  int64_t silent_after = 0;
  int64_t heartbeat = 0;
  int64_t reconnect = 0;
};

struct Options {
  bool json = false;
  bool yes = false;

  // Unset means ./inventory.yaml.
  std::optional<std::string> inventory;
  bool local = false;
  SshOptions ssh;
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

  bool discard_local = false;
  bool wait = false;
  uint32_t package_wait = 600;
  bool verify = false;
  std::optional<uint32_t> to;
  uint32_t keep = 2;
  DoctorFlags doctor;
  MatchOptions match;
  RolloutOptions rollout;
  RepairOptions repair;
  DriftOptions drift;
  AdoptOptions adopt;
  BundleOptions bundle;
  ServeOptions serve;

  Strings names;
  CertificateOrder certificate = {.role = kNodeRole};
  std::string out = "certs";
  // For `enroll`: the program to install, if not the one beside gpuform.
  std::string agent;
  // For `enroll`: also hosts that obey another authority.
  bool take_over = false;
  // For `cert revoke`: empty means every role.
  std::string revoked_role;
};

}  // namespace gpuform::controller
