// What the user asked for, as plain data. cli/*_flags.cc fill it, and their help texts say what
// each field means. A command reads only the fields of its own flags.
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
  // --ssh: reach every host over SSH.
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
  // Moves hosts that are in other records to this controller's.
  bool switch_records = false;
  Strings skip;
  bool skip_failed = false;
  bool roll_back = false;
  // How many entries `history` shows.
  size_t last = 100;
};

struct RepairOptions {
  bool dry_run = false;
  bool restart = false;
  bool driver = false;
  bool without_database = false;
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

struct RecordsOptions {
  // Empty for this controller's state folder.
  std::string folder;
  std::string keep;
};

struct Options {
  bool json = false;
  bool yes = false;

  // Which hosts, and how to reach them. Unset means ./inventory.yaml.
  std::optional<std::string> inventory;
  bool local = false;
  SshOptions ssh;
  // The HOSTS argument, or --limit.
  Strings hosts;
  size_t parallel = 32;

  // For the commands that take a playbook.
  std::string playbook;
  bool locked = false;
  bool replace = false;
  bool check = false;
  bool upgrade = false;
  // A platform, for `lock`.
  std::string fetch;
  // A host, for `plan`.
  std::string explain;

  // For the commands that change hosts.
  bool discard_local = false;
  bool wait = false;
  // In seconds.
  uint32_t package_wait = 600;

  // For `status`.
  bool verify = false;
  bool table = false;
  // For `rollback`: a generation. Unset means the previous one.
  std::optional<uint32_t> to;
  // For `gc`: how many generations.
  uint32_t keep = 2;

  DoctorFlags doctor;
  MatchOptions match;
  RolloutOptions rollout;
  RepairOptions repair;
  DriftOptions drift;
  AdoptOptions adopt;
  BundleOptions bundle;
  ServeOptions serve;
  RecordsOptions records;

  // For `cert`. `enroll` uses the certificate's days.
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
