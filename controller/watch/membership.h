// Keeps this process on the Roster from a thread of its own, so that no slow task makes it look
// dead, and tells the operator who does what. Safe to use from many threads.
#pragma once

#include <condition_variable>
#include <thread>

#include "controller/watch/roster.h"

namespace gpuform::controller {

class Membership {
 public:
  using Say = std::function<void(const std::string&)>;

  // A database that is only out of reach is no error: this process joins once it answers.
  static StatusOr<std::unique_ptr<Membership>> Join(const std::string& url,
                                                    const Roster::Member& self,
                                                    const Strings& hosts, Say say);
  // Leaves the roster.
  ~Membership();

  void SetHosts(const Strings& hosts) { roster_.SetHosts(hosts); }
  void SetUnheard(const Strings& hosts) { roster_.SetUnheard(hosts); }
  Duties duties() const;

 private:
  Membership(const std::string& url, const Roster::Member& self, Say say);
  Status Beat();
  void Run(const std::stop_token& stop);

  Roster roster_;
  const bool has_webhook_;
  const Say say_;
  // What the operator was last told of the other processes.
  std::string told_;
  std::jthread thread_;
};

}  // namespace gpuform::controller
