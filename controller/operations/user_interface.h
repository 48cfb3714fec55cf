// What an operation needs of its user while it runs: to show what it is about to do, and to ask.
// Its result is returned, not shown. cli/console.h implements this for a terminal.
#pragma once

#include "common/protocol.h"
#include "common/status.h"
#include "common/text.h"
#include "controller/progress/progress.h"

namespace gpuform::controller {

class UserInterface {
 public:
  virtual ~UserInterface() = default;

  // Bars and passing remarks. Safe to use from many threads, unlike the rest.
  virtual Progress& progress() = 0;

  // Returns the user's yes or no. InvalidArgument if there is no one to answer.
  virtual StatusOr<bool> Confirm(const std::string& question) = 0;

  // False if nobody would read what precedes a question, as under --json --yes. The three
  // functions below then show nothing.
  virtual bool ShowsPlans() const = 0;
  // `footer` follows the plans, and may be empty.
  virtual void ShowPlans(const std::vector<HostReport>& plans, const std::string& footer) = 0;
  // With `with_changes`, the changes that the diagnoses list are shown as plans after them.
  virtual void ShowDiagnoses(const std::vector<HostReport>& diagnoses, bool with_changes) = 0;
  virtual void ShowAgentPlans(const std::vector<HostReport>& plans) = 0;

  StatusOr<bool> ConfirmChanging(size_t hosts) {
    return Confirm(Format("Change {}?", Count(hosts, "host")));
  }
};

}  // namespace gpuform::controller
