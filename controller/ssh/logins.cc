#include "controller/ssh/logins.h"

#include <netdb.h>

#include <random>

#include "controller/ssh/host_key.h"
#include "controller/ssh/user_auth.h"

namespace gpuform::controller {
namespace {

// By default sshd starts to refuse connections at 10 unfinished logins (MaxStartups).
constexpr int kLoginsAtOnce = 6;
constexpr int kTries = 6;
constexpr int kMaxJumps = 10;

// Adds the inventory's user and port as options. They are taken literally, with no % tokens.
Status AddSettings(const SshSettings& settings, ConfigFile& options) {
  if (settings.port < 0 || StrContains(settings.user + settings.identity, "{{")) {
    return Invalid("the host's SSH user, port or key needs more Jinja than gpuform knows")
        .Id(FindingId::kSshConfig)
        .Fix("Write the value itself in the inventory.");
  }
  if (!settings.user.empty()) options.push_back(SshOption("user", settings.user));
  if (settings.port != 0) options.push_back(SshOption("port", std::to_string(settings.port)));
  return OkStatus();
}

// Applies the options of an ssh command line that gpuform understands: -o, -F, -J, -i, -l and -p.
// `variable` names their source in errors. -F sets `config`.
Status AddSshArguments(const Strings& words, const char* variable, ConfigFile& options,
                       std::string& config) {
  static const std::map<char, std::string> kKeywords = {
      {'J', "proxyjump"}, {'i', "identityfile"}, {'l', "user"}, {'p', "port"}};
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    const char flag = word.size() > 1 && word[0] == '-' ? word[1] : '\0';
    if (flag != 'o' && flag != 'F' && !kKeywords.contains(flag)) continue;
    // The value is either the rest of this word, or the next word.
    if (word.size() == 2 && ++i == words.size()) break;
    const std::string value = word.size() > 2 ? word.substr(2) : words[i];
    if (flag == 'o') {
      ASSIGN_OR_RETURN(options.emplace_back(), ParseConfigLine(value, variable));
    } else if (flag == 'F') {
      config = value;
    } else {
      options.push_back(SshOption(kKeywords.at(flag), value));
    }
  }
  return OkStatus();
}

// Ansible's users name their jump hosts in these variables.
Status AddAnsibleArguments(const Host& host, ConfigFile& options, std::string& config) {
  for (const char* name :
       {"ansible_ssh_args", "ansible_ssh_common_args", "ansible_ssh_extra_args"}) {
    if (!host.variables.contains(name)) continue;
    const auto words = ConfigWords(host.variables.at(name));
    if (!words.ok()) return Error(words.status()).In(name).Id(FindingId::kSshConfig);
    RETURN_IF_ERROR(AddSshArguments(*words, name, options, config));
  }
  return OkStatus();
}

// Takes the user and port of "[ssh://][user@]host[:port]" as options, and returns the host.
std::string ParseHop(std::string hop, ConfigFile& options) {
  if (hop.starts_with("ssh://")) hop.erase(0, 6);
  if (const size_t at = hop.rfind('@'); at != std::string::npos) {
    options.push_back(SshOption("user", hop.substr(0, at)));
    hop.erase(0, at + 1);
  }
  const size_t colon = hop.rfind(':');
  if (colon != std::string::npos && colon > 0 &&
      (hop.find(':') == colon || hop[colon - 1] == ']')) {
    options.push_back({"port", {hop.substr(colon + 1)}, "", "ProxyJump"});
    hop.resize(colon);
  }
  return hop.starts_with('[') && hop.ends_with(']') ? hop.substr(1, hop.size() - 2) : hop;
}

bool Resolves(const std::string& name) {
  addrinfo* found = nullptr;
  if (getaddrinfo(name.c_str(), nullptr, nullptr, &found) != 0) return false;
  freeaddrinfo(found);
  return true;
}

}  // namespace

class SshLogins::LoginSlot {
 public:
  LoginSlot(SshLogins& logins, const SshTarget& target) : logins_(logins) {
    std::unique_lock lock(logins.mutex_);
    server_ =
        &logins.servers_[target.proxy_pattern.empty() ? target.proxy_jump + " " + target.Where()
                                                      : target.proxy_pattern];
    const int failures = server_->failures;
    logins.slot_freed_.wait(lock, [&] { return server_->logins < kLoginsAtOnce; });
    ++server_->logins;
    if (server_->failures != failures) failure_while_waiting_ = server_->failure;
  }
  LoginSlot(const LoginSlot&) = delete;
  LoginSlot& operator=(const LoginSlot&) = delete;
  ~LoginSlot() {
    const std::lock_guard lock(logins_.mutex_);
    --server_->logins;
    logins_.slot_freed_.notify_all();
  }

  // An error if another login failed to reach this server while this one waited for its slot. So a
  // jump host that is down costs one timeout, and not one for every few hosts.
  const Status& failure_while_waiting() const { return failure_while_waiting_; }
  void RecordUnreachable(const Status& failure) {
    const std::lock_guard lock(logins_.mutex_);
    ++server_->failures;
    server_->failure = failure;
  }

 private:
  SshLogins& logins_;
  Server* server_;
  Status failure_while_waiting_;
};

SshLogins::SshLogins(std::string config, bool accept_new_keys, Say say)
    : config_(std::move(config)), accept_new_keys_(accept_new_keys), say_(std::move(say)) {}

StatusOr<const SshLogins::ConfigFiles*> SshLogins::LoadConfigOnce(const std::string& config) {
  const std::lock_guard lock(mutex_);
  if (!files_.contains(config)) files_.emplace(config, LoadSshConfig(config));
  const auto& files = files_.at(config);
  if (!files.ok()) return files.status();
  return &*files;
}

StatusOr<SshLogins::Route> SshLogins::RouteTo(const Host& host) {
  ConfigFile options;
  std::string config;
  RETURN_IF_ERROR(host.CheckSshVariables());
  RETURN_IF_ERROR(AddSettings(host.ssh, options));
  RETURN_IF_ERROR(AddAnsibleArguments(host, options, config));
  Route route = {.identity = ExpandHome(host.ssh.identity)};
  ASSIGN_OR_RETURN(route.files, LoadConfigOnce(config_.empty() ? config : config_));
  const std::string& address = host.ConnectAddress();
  ASSIGN_OR_RETURN(route.target, ResolveTarget({address}, options, *route.files));
  if (address != host.name) {
    // `Host` blocks for the inventory's name apply too, but may not change the address.
    options.insert(options.begin(), SshOption("hostname", route.target.hostname));
    ASSIGN_OR_RETURN(route.target, ResolveTarget({address, host.name}, options, *route.files));
  }
  if (SshTarget& target = route.target; !route.identity.empty()) {
    if (std::exchange(target.default_identities, false)) target.identities.clear();
    std::erase(target.identities, route.identity);
    target.identities.insert(target.identities.begin(), route.identity);
  }
  return route;
}

Host SshLogins::WithAddress(const Host& host) {
  const std::string& address = host.ConnectAddress();
  if (Resolves(address)) return host;
  Host found = host;
  if (const auto route = RouteTo(host); route.ok()) found.address = route->target.hostname;
  return found;
}

StatusOr<std::shared_ptr<SshSession>> SshLogins::Open(const Host& host) {
  ASSIGN_OR_RETURN(const Route route, RouteTo(host));
  return Connect(route, 0);
}

StatusOr<std::unique_ptr<SshTransport>> SshLogins::OpenTunnel(const Route& route, int depth) {
  const std::string& hops = route.target.proxy_jump;
  if (depth == kMaxJumps) {
    return Invalid("ProxyJump {} goes in a circle", hops)
        .Id(FindingId::kSshConfig)
        .Fix("Give the jump host itself `ProxyJump none`.");
  }
  const size_t comma = hops.rfind(',');
  ConfigFile options;
  if (comma != std::string::npos) options.push_back(SshOption("proxyjump", hops.substr(0, comma)));
  const std::string name = ParseHop(hops.substr(comma + 1), options);
  Route hop = route;
  ASSIGN_OR_RETURN(hop.target, ResolveTarget({name}, options, *route.files));
  if (!route.identity.empty()) AddOnce(hop.target.identities, route.identity);
  auto session = Connect(hop, depth + 1);
  if (absl::IsInvalidArgument(session.status())) return session.status();
  if (!session.ok()) return Error(session.status()).In("the jump host " + name);
  return SshChannel::Tunnel(*session, route.target.hostname, route.target.port,
                            std::chrono::seconds(route.target.connect_seconds));
}

StatusOr<std::shared_ptr<SshSession>> SshLogins::Connect(const Route& route, int depth) {
  const SshTarget& target = route.target;
  const bool direct = target.proxy_jump.empty() && target.proxy_command.empty();
  for (int tries = 1;; ++tries) {
    const int activity = prompter_.activity();
    std::unique_ptr<SshTransport> transport;
    if (!target.proxy_jump.empty()) {
      ASSIGN_OR_RETURN(transport, OpenTunnel(route, depth));
    }
    LoginSlot slot(*this, target);
    RETURN_IF_ERROR(slot.failure_while_waiting());
    if (!transport) {
      auto opened = OpenTransport(target);
      if (!opened.ok()) slot.RecordUnreachable(opened.status());
      ASSIGN_OR_RETURN(transport, std::move(opened));
    }
    auto session = std::make_shared<SshSession>(std::move(transport), target);
    Status result = HandshakeAndVerifyHost(*session, accept_new_keys_, prompter_, say_);
    if (result.ok()) result = Authenticate(*session, prompter_);
    if (result.ok()) return session;
    // Two failures are worth another try: a busy sshd hangs up before its banner, and any sshd
    // hangs up if the user takes long over a prompt.
    const bool busy = session->was_refused_as_busy();
    const bool closed_during_prompt =
        session->closed() && prompter_.activity() != activity && tries == 1;
    if ((!busy && !closed_during_prompt) || tries == kTries) {
      if (direct && session->received() == 0 && !busy) slot.RecordUnreachable(result);
      return result;
    }
    const unsigned pause = 50U << tries;
    std::this_thread::sleep_for(std::chrono::milliseconds(pause + std::random_device()() % pause));
  }
}

}  // namespace gpuform::controller
