// The user's terminal. Results go to standard output, as text or as one JSON object. Progress and
// questions go to standard error.
#pragma once

#include <string>

#include "common/report/reports.h"
#include "controller/operations/user_interface.h"

namespace gpuform::controller {

class Console final : public UserInterface {
 public:
  // With `yes`, every question is answered so without being asked.
  Console(bool json, bool yes);

  // Each prints a command's result. Those that return a number return the exit status.
  void Print(const std::string& text, const Json& json) const;
  int Print(const std::vector<HostReport>& reports, View view) const;
  int PrintError(const Status& error) const;

  Progress& progress() override { return progress_; }
  StatusOr<bool> Confirm(const std::string& question) override;
  bool ShowsPlans() const override { return !json_ || !yes_; }
  void ShowPlans(const std::vector<HostReport>& plans, const std::string& footer) override;
  void ShowDiagnoses(const std::vector<HostReport>& diagnoses, bool with_changes) override;
  void ShowAgentPlans(const std::vector<HostReport>& plans) override;

 private:
  // Under --json this goes to standard error, so that standard output has only the result.
  void ShowBeforeQuestion(const std::string& text) const;
  bool UsesColorBeforeQuestion() const;

  bool json_;
  bool yes_;
  Progress progress_;
};

}  // namespace gpuform::controller
