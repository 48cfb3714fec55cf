// Works out where and how to log in, by the rules of ssh_config(5).
#pragma once

#include <string>
#include <vector>

#include "controller/ssh/config_file.h"

namespace gpuform::controller {

// The settings for one login, after all of ssh's configuration has been applied.
struct SshTarget {
  // "gpu01.example.com", or "port 2222 of gpu01.example.com".
  std::string Where() const;

  std::string hostname;
  std::string user;
  int port = 0;

  Strings identities;
  // True if no key was named, so that `identities` are ssh's default files.
  bool default_identities = false;
  Strings certificates;
  bool identities_only = false;
  // The socket of ssh-agent. Empty for none.
  std::string agent_socket;
  // PubkeyAuthentication and PasswordAuthentication.
  bool keys = true;
  bool passwords = true;
  // BatchMode: the user may not be prompted.
  bool batch = false;

  // At most one of these two is set.
  std::string proxy_jump;
  std::string proxy_command;
  // The ProxyCommand before its tokens are expanded, which identifies the proxy across hosts.
  std::string proxy_pattern;

  // New keys are written to the first of these files.
  Strings user_known_hosts;
  Strings global_known_hosts;
  std::string revoked_keys;
  std::string host_key_alias;
  // StrictHostKeyChecking: "yes", "ask" or "accept-new". ssh's "no" becomes "accept-new".
  std::string strictness;
  bool hash_known_hosts = false;

  int connect_seconds = 0;
  // 0 means that an idle connection is never tested.
  int alive_seconds = 0;
  int alive_count = 0;
};

// `names[0]` is what one would give to ssh; `Host` lines may match the others too. `options` beat
// the files, as on ssh's command line.
StatusOr<SshTarget> ResolveTarget(const Strings& names, const ConfigFile& options,
                                  const std::vector<ConfigFile>& files);

// An option with one value, taken as it is.
ConfigLine SshOption(const std::string& keyword, const std::string& value);

}  // namespace gpuform::controller
