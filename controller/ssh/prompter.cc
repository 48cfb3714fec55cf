#include "controller/ssh/prompter.h"

#include <fcntl.h>
#include <termios.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "common/file.h"
#include "common/process.h"

namespace gpuform::controller {
namespace {

constexpr int kMaxSecretAttempts = 3;

const std::map<std::string, std::string>& SecretsFromEnvironment() {
  static const auto kPresets = [] {
    std::map<std::string, std::string> values;
    for (const char* name : {kPassphraseVariable, kPasswordVariable, kSudoVariable}) {
      values[name] = Environment(name);
      unsetenv(name);
    }
    return values;
  }();
  return kPresets;
}

// Turns a terminal's echo off, and on again even if Ctrl-C ends the program. Only one may exist at
// a time.
class NoEcho {
 public:
  explicit NoEcho(int terminal) {
    terminal_ = terminal;
    tcgetattr(terminal, &settings_);
    struct sigaction action{};
    action.sa_handler = Interrupted;
    sigaction(SIGINT, &action, &before_);
    termios quiet = settings_;
    quiet.c_lflag = (quiet.c_lflag & ~ECHO) | ECHONL;
    tcsetattr(terminal, TCSANOW, &quiet);
  }
  NoEcho(const NoEcho&) = delete;
  NoEcho& operator=(const NoEcho&) = delete;
  ~NoEcho() { Restore(); }

 private:
  static void Restore() {
    tcsetattr(terminal_, TCSANOW, &settings_);
    sigaction(SIGINT, &before_, nullptr);
  }
  static void Interrupted(int signal) {
    Restore();
    raise(signal);
  }

  static inline int terminal_ = -1;
  static inline termios settings_{};
  static inline struct sigaction before_{};
};

Fd OpenTerminal() {
  Fd terminal(open("/dev/tty", O_RDWR | O_CLOEXEC));
  if (terminal.valid() || isatty(STDIN_FILENO) == 0) return terminal;
  return Fd(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3));
}

std::optional<std::string> AskProgram(const std::string& name, const std::string& prompt) {
  const auto answer =
      RunOrFail({.arguments = {FindProgram(name, Environment("PATH")).value_or(name), prompt},
                 .environment = InheritedEnvironment(),
                 .deadline = std::chrono::minutes(10),
                 .own_session = false});
  if (!answer.ok()) return std::nullopt;
  return answer->substr(0, answer->find_first_of("\r\n"));
}

std::string PerHostKey(const Prompter::Secret& secret) { return secret.name + "\n" + secret.host; }

}  // namespace

void TakeSecretsFromEnvironment() { SecretsFromEnvironment(); }

std::optional<std::string> Prompter::Ask(const std::string& prompt, bool hidden,
                                         const char* askpass) {
  const Fd terminal = OpenTerminal();
  const std::string askpass_mode = Environment("SSH_ASKPASS_REQUIRE");
  const std::string program =
      askpass == nullptr || askpass_mode == "never" ? "" : Environment(askpass);
  if (!terminal.valid() && program.empty()) return std::nullopt;
  ++activity_;
  std::optional<std::string> answer;
  if (!program.empty() &&
      (!terminal.valid() || askpass_mode == "force" || askpass_mode == "prefer")) {
    answer = AskProgram(program, prompt);
  } else {
    const auto quiet = hidden ? std::make_unique<NoEcho>(terminal.get()) : nullptr;
    WriteAll(terminal.get(), Printable(prompt), "the terminal").IgnoreError();
    std::string line;
    char c = 0;
    while (TEMP_FAILURE_RETRY(read(terminal.get(), &c, 1)) == 1 && c != '\n') line += c;
    if (c == '\n') answer = line;
  }
  ++activity_;
  return answer;
}

Strings Prompter::KnownSecrets(const Secret& secret, const Strings& tried) {
  Strings known = proven_[PerHostKey(secret)];
  const std::string& preset = SecretsFromEnvironment().at(secret.variable);
  if (!preset.empty()) known.push_back(preset);
  known.insert(known.end(), proven_[secret.name].rbegin(), proven_[secret.name].rend());
  std::erase_if(known, [&](const std::string& one) { return Contains(tried, one); });
  return known;
}

std::optional<std::string> Prompter::AskForSecret(const Secret& secret, bool is_retry) {
  return Ask((is_retry ? "That was not accepted. " : "") + secret.prompt, true,
             secret.variable == kSudoVariable ? "SUDO_ASKPASS" : "SSH_ASKPASS");
}

StatusOr<Prompter::Answer> Prompter::TrySecrets(
    const Secret& secret, const std::function<StatusOr<bool>(const std::string&)>& attempt) {
  Strings tried;
  int asked = 0;
  std::unique_lock lock(mutex_);
  while (tried.size() < kMaxSecretAttempts) {
    const Strings known = KnownSecrets(secret, tried);
    // The last try is kept for the user.
    const bool typed = known.empty() || tried.size() + 1 == kMaxSecretAttempts;
    if (typed && (!secret.may_ask || given_up_.contains(secret.name))) break;
    const std::string candidate = typed ? AskForSecret(secret, asked++ > 0).value_or("") : known[0];
    if (candidate.empty()) break;
    // The lock is kept while a typed secret is tried, so that other hosts wait for the result.
    if (!typed) lock.unlock();
    ASSIGN_OR_RETURN(const bool accepted, attempt(candidate));
    if (!typed) lock.lock();
    if (accepted) {
      AddOnce(proven_[secret.name], candidate);
      proven_[PerHostKey(secret)] = {candidate};
      return Answer::kAccepted;
    }
    tried.push_back(candidate);
  }
  const Answer answer = tried.empty() ? Answer::kMissing : Answer::kWrong;
  if (asked > 0) given_up_[secret.name] = answer;
  return tried.empty() && given_up_.contains(secret.name) ? given_up_[secret.name] : answer;
}

bool Prompter::TrustsKey(const std::string& description, bool trusted, bool may_ask,
                         const std::function<void()>& record) {
  const std::lock_guard lock(mutex_);
  if (keys_.contains(description)) return keys_[description];
  trusted |= may_ask && all_keys_.value_or(false);
  if (!trusted && may_ask && !all_keys_) {
    const auto typed =
        Ask(description + "\nTrust it? [yes/no, or all/none for every new host] ", false, nullptr);
    const std::string answer = Lower(Trim(typed.value_or("none")));
    if (answer == "all" || answer == "none") all_keys_ = answer == "all";
    trusted = answer == "yes" || answer == "y" || answer == "all";
  }
  if (trusted) record();
  return keys_[description] = trusted;
}

}  // namespace gpuform::controller
