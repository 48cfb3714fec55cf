#include "controller/ssh/logins.h"

#include <netdb.h>
#include <sys/resource.h>

#include <random>

#include "controller/ssh/host_key.h"
#include "controller/ssh/user_auth.h"

namespace gpuform::controller {
namespace {

// sshd begins to turn callers away at 10, by default.
constexpr int kLoginsAtOnce = 6;
constexpr int kTries = 6;
constexpr int kMaxJumps = 10;

// The inventory's own settings, which are text and have no tokens.
Status AddSettings(const SshSettings& settings, ConfigFile& options) {
  if (settings.port < 0 || StrContains(settings.user + settings.identity, "{{")) {
    return Invalid("the host's SSH user, port or key needs more Jinja than gpuform knows")
        .Id("ssh.config")
        .Fix("Write the value itself in the inventory.");
  }
  if (!settings.user.empty()) options.push_back(SshOption("user", settings.user));
  if (settings.port != 0) options.push_back(SshOption("port", std::to_string(settings.port)));
  return OkStatus();
}

// Ansible's users name their jump hosts in these variables.
Status AddAnsibleArguments(const Host& host, ConfigFile& options, std::string& config) {
  static const std::map<char, std::string> kKeywords = {
      {'J', "proxyjump"}, {'i', "identityfile"}, {'l', "user"}, {'p', "port"}};
  for (const char* name :
       {"ansible_ssh_args", "ansible_ssh_common_args", "ansible_ssh_extra_args"}) {
    if (!host.variables.contains(name)) continue;
    const auto words = ConfigWords(host.variables.at(name));
    if (!words.ok()) return Error(words.status()).In(name).Id("ssh.config");
    for (size_t i = 0; i < words->size(); ++i) {
      const std::string& word = (*words)[i];
      const char flag = word.size() > 1 && word[0] == '-' ? word[1] : '\0';
      if (flag != 'o' && flag != 'F' && !kKeywords.contains(flag)) continue;
      if (word.size() == 2 && ++i == words->size()) break;
      const std::string value = word.size() > 2 ? word.substr(2) : (*words)[i];
      if (flag == 'o') {
        ASSIGN_OR_RETURN(options.emplace_back(), ParseConfigLine(value, name));
      } else if (flag == 'F') {
        config = value;
      } else {
        options.push_back(SshOption(kKeywords.at(flag), value));
      }
    }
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

class SshLogins::Turn {
 public:
  Turn(SshLogins& logins, const SshTarget& target) : logins_(logins) {
    std::unique_lock lock(logins.mutex_);
    server_ =
        &logins.servers_[target.proxy_pattern.empty() ? target.proxy_jump + " " + target.Where()
                                                      : target.proxy_pattern];
    const int failures = server_->failures;
    logins.turn_ended_.wait(lock, [&] { return server_->logins < kLoginsAtOnce; });
    ++server_->logins;
    if (server_->failures != failures) meanwhile_ = server_->failure;
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    const std::lock_guard lock(logins_.mutex_);
    --server_->logins;
    logins_.turn_ended_.notify_all();
  }

  // So that a jump host that is down costs one time-out, and not one for every few hosts.
  const Status& meanwhile() const { return meanwhile_; }
  void NoteDown(const Status& failure) {
    const std::lock_guard lock(logins_.mutex_);
    ++server_->failures;
    server_->failure = failure;
  }

 private:
  SshLogins& logins_;
  Server* server_;
  Status meanwhile_;
};

SshLogins::SshLogins(std::string config, bool accept_new_keys, Say say)
    : config_(std::move(config)), accept_new_keys_(accept_new_keys), say_(std::move(say)) {
  // Each host takes several descriptors.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = std::max(files.rlim_cur, std::min<rlim_t>(files.rlim_max, 65536));
    setrlimit(RLIMIT_NOFILE, &files);
  }
}

StatusOr<const SshLogins::ConfigFiles*> SshLogins::Files(const std::string& config) {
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
  ASSIGN_OR_RETURN(route.files, Files(config_.empty() ? config : config_));
  const std::string& dialled = host.Dialled();
  ASSIGN_OR_RETURN(route.target, ResolveTarget({dialled}, options, *route.files));
  if (dialled != host.name) {
    // What is set for its name counts too, but for where it is.
    options.insert(options.begin(), SshOption("hostname", route.target.hostname));
    ASSIGN_OR_RETURN(route.target, ResolveTarget({dialled, host.name}, options, *route.files));
  }
  if (SshTarget& target = route.target; !route.identity.empty()) {
    if (std::exchange(target.usual_identities, false)) target.identities.clear();
    std::erase(target.identities, route.identity);
    target.identities.insert(target.identities.begin(), route.identity);
  }
  return route;
}

Host SshLogins::WithAddress(const Host& host) {
  const std::string& dialled = host.Dialled();
  if (Resolves(dialled)) return host;
  Host found = host;
  if (const auto route = RouteTo(host); route.ok()) found.address = route->target.hostname;
  return found;
}

StatusOr<std::shared_ptr<SshSession>> SshLogins::Open(const Host& host) {
  ASSIGN_OR_RETURN(const Route route, RouteTo(host));
  return Follow(route, 0);
}

StatusOr<std::unique_ptr<Carrier>> SshLogins::Jump(const Route& route, int depth) {
  const std::string& hops = route.target.proxy_jump;
  if (depth == kMaxJumps) {
    return Invalid("ProxyJump {} goes in a circle", hops)
        .Id("ssh.config")
        .Fix("Give the jump host itself `ProxyJump none`.");
  }
  const size_t comma = hops.rfind(',');
  ConfigFile options;
  if (comma != std::string::npos) options.push_back(SshOption("proxyjump", hops.substr(0, comma)));
  const std::string name = ParseHop(hops.substr(comma + 1), options);
  Route hop = route;
  ASSIGN_OR_RETURN(hop.target, ResolveTarget({name}, options, *route.files));
  if (!route.identity.empty()) AddOnce(hop.target.identities, route.identity);
  auto session = Follow(hop, depth + 1);
  if (absl::IsInvalidArgument(session.status())) return session.status();
  if (!session.ok()) return Error(session.status()).In("the jump host " + name);
  return SshChannel::Tunnel(*session, route.target.hostname, route.target.port,
                            std::chrono::seconds(route.target.connect_seconds));
}

StatusOr<std::shared_ptr<SshSession>> SshLogins::Follow(const Route& route, int depth) {
  const SshTarget& target = route.target;
  const bool direct = target.proxy_jump.empty() && target.proxy_command.empty();
  for (int tries = 1;; ++tries) {
    const int activity = questions_.activity();
    std::unique_ptr<Carrier> carrier;
    if (!target.proxy_jump.empty()) {
      ASSIGN_OR_RETURN(carrier, Jump(route, depth));
    }
    Turn turn(*this, target);
    RETURN_IF_ERROR(turn.meanwhile());
    if (!carrier) {
      auto opened = OpenCarrier(target);
      if (!opened.ok()) turn.NoteDown(opened.status());
      ASSIGN_OR_RETURN(carrier, std::move(opened));
    }
    auto session = std::make_shared<SshSession>(std::move(carrier), target);
    Status result = MeetHost(*session, accept_new_keys_, questions_, say_);
    if (result.ok()) result = Authenticate(*session, questions_);
    if (result.ok()) return session;
    // A busy sshd hangs up at once, and any does while the user takes long over a question.
    const bool busy = session->turned_away() && (target.proxy_command.empty() ||
                                                 StrContains(MessageOf(result), "kex_exchange"));
    const bool waited = session->closed() && questions_.activity() != activity && tries == 1;
    if ((!busy && !waited) || tries == kTries) {
      if (direct && session->received() == 0 && !busy) turn.NoteDown(result);
      return result;
    }
    const unsigned pause = 50U << tries;
    std::this_thread::sleep_for(std::chrono::milliseconds(pause + std::random_device()() % pause));
  }
}

}  // namespace gpuform::controller
