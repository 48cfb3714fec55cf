// The user's side. Results go to standard output, as text or as one JSON object; progress and
// questions go to standard error.
#pragma once

#include <string>

#include "common/report/reports.h"
#include "controller/fleet/fleet.h"

namespace gpuform::controller {

class Console {
 public:
  Console(bool json, bool yes);

  Progress& progress() { return progress_; }

  // Each prints a command's result. Those that return a number return the exit status.
  void Print(const std::string& text, const Json& json) const;
  int Print(const std::vector<HostReport>& reports, View view) const;
  int PrintError(const Status& error) const;

  // Shows the fleet's plans and asks, unless nothing would change. Returns whether to go on; if
  // not, the plans have been declined. With no one asked, a plan that loses local work is given
  // up unless `discard_local` is set. `footer` follows the plans.
  StatusOr<bool> Agree(Fleet& fleet, bool discard_local, const std::string& footer = "") const;
  // InvalidArgument if there is no one to answer.
  StatusOr<bool> Confirm(const std::string& question) const;

 private:
  bool json_;
  bool yes_;
  Progress progress_;
};

}  // namespace gpuform::controller
