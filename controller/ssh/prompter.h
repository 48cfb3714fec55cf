// Prompts for passwords, passphrases and new host keys, one at a time, and remembers the answers
// for the other hosts. It uses the terminal or an askpass program, never a pipe. Safe to use from
// many threads.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "common/status.h"
#include "common/text.h"

namespace gpuform::controller {

inline constexpr char kPassphraseVariable[] = "GPUFORM_SSH_PASSPHRASE";
inline constexpr char kPasswordVariable[] = "GPUFORM_SSH_PASSWORD";
inline constexpr char kSudoVariable[] = "GPUFORM_SUDO_PASSWORD";

// Moves those three out of the environment, so that no child inherits them. Call it before any
// thread is started.
void TakeSecretsFromEnvironment();

class Prompter {
 public:
  struct Secret {
    // Identifies the secret. An answer that worked for a name is tried on other hosts too.
    std::string name;
    std::string host;
    std::string prompt;
    // The environment variable that may hold it: one of the three above.
    std::string variable;
    bool may_ask = true;
  };
  enum class Answer { kAccepted, kWrong, kMissing };

  // Calls `attempt` with known and then typed secrets, until it returns true. A typed secret is
  // tried on one host before the others get it, so that a typing mistake does not lock an account.
  StatusOr<Answer> TrySecrets(const Secret& secret,
                              const std::function<StatusOr<bool>(const std::string&)>& attempt);

  // Whether a new host key is accepted: because it is `trusted` already, or by asking. `record`
  // runs once for each key that is accepted.
  bool TrustsKey(const std::string& description, bool trusted, bool may_ask,
                 const std::function<void()>& record);

  // A counter that rises when a prompt opens and when it closes.
  int activity() const { return activity_; }

 private:
  std::optional<std::string> Ask(const std::string& prompt, bool hidden, const char* askpass);

  // Secrets to try without asking, best first, except those in `tried`. The mutex must be held.
  Strings KnownSecrets(const Secret& secret, const Strings& tried);
  std::optional<std::string> AskForSecret(const Secret& secret, bool is_retry);

  // Held for as long as a prompt is open.
  std::mutex mutex_;
  // Secrets that have worked, by name and by name and host.
  std::map<std::string, Strings> proven_;
  // Secrets that the user failed to give, and is not asked for again.
  std::map<std::string, Answer> given_up_;
  std::map<std::string, bool> keys_;
  // Set once the user has answered "all" or "none".
  std::optional<bool> all_keys_;
  std::atomic<int> activity_ = 0;
};

}  // namespace gpuform::controller
