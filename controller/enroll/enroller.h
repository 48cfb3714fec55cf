// Installs, upgrades, mends and removes hosts' agents over SSH. Safe to use from many threads.
#pragma once

#include "controller/enroll/agent_plan.h"
#include "controller/enroll/visit.h"
#include "controller/transport/trust.h"

namespace gpuform::controller {

struct Enrollment {
  AgentNeeds needs;
  Status error;
  // Unspecified while the steps are only planned, and if the host's fate is not known.
  v1::Report::Outcome outcome = v1::Report::OUTCOME_UNSPECIFIED;
  // What the agent said over mutual TLS, and when its certificate ends.
  std::string version;
  std::time_t expires = 0;
};

class Enroller {
 public:
  struct Watcher {
    std::function<void(const std::string&)> doing = [](const std::string&) {};
    AgentCopies::Sent sent;
  };

  // `trust` may be null but for enrolling. `logins` and `copies` must outlive this. Only with
  // `may_take_over` is a host of another authority enrolled.
  Enroller(SshLogins& logins, AgentCopies& copies, Authority authority,
           std::shared_ptr<Trust> trust, int days, bool may_take_over = false)
      : logins_(logins),
        copies_(copies),
        authority_(std::move(authority)),
        trust_(std::move(trust)),
        days_(days),
        may_take_over_(may_take_over) {}

  Enrollment Examine(const Host& host, Purpose purpose) const;
  // Examines anew. If a new agent does not work, the host gets its old one back.
  Enrollment Mend(const Host& host, Purpose purpose, const Watcher& watcher) const;

 private:
  struct Case;
  StatusOr<Case> Open(const Host& host, Purpose purpose) const;
  Status Certify(Case& one) const;
  Status Install(Case& one, const Watcher& watcher, Enrollment& result) const;
  Status Prove(Case& one, Enrollment& result) const;

  SshLogins& logins_;
  AgentCopies& copies_;
  const Authority authority_;
  const std::shared_ptr<Trust> trust_;
  const int days_;
  const bool may_take_over_;
};

}  // namespace gpuform::controller
