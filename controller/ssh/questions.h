// Asks the user what logins need, one question at a time, and remembers the answers for the other
// hosts. It uses the terminal, never a pipe. Safe to use from many threads.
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

class Questions {
 public:
  struct Secret {
    // Hosts share the answers for one name.
    std::string name;
    std::string host;
    std::string prompt;
    // One of the three above.
    std::string variable;
    bool may_ask = true;
  };
  enum class Answer { kAccepted, kWrong, kMissing };

  // Gives `attempt` candidates until it returns true. A typed one is tried on one host before the
  // others get it, so that a slip does not lock an account.
  StatusOr<Answer> Try(const Secret& secret,
                       const std::function<StatusOr<bool>(const std::string&)>& attempt);

  // Whether the user trusts a new host key. `record` runs once for each that is trusted.
  bool TrustsKey(const std::string& description, bool trusted, bool may_ask,
                 const std::function<void()>& record);

  // Rises when a question is asked and when it is answered.
  int activity() const { return activity_; }

 private:
  std::optional<std::string> Ask(const std::string& prompt, bool hidden, const char* askpass);

  // Held for as long as a question is open.
  std::mutex mutex_;
  // Secrets that have worked, by name and by name and host.
  std::map<std::string, Strings> proven_;
  std::map<std::string, Answer> given_up_;
  std::map<std::string, bool> keys_;
  std::optional<bool> all_keys_;
  std::atomic<int> activity_ = 0;
};

}  // namespace gpuform::controller
