// What the agent can be asked to do, whichever way the request came. Each call reads the node
// afresh and always returns a report. Safe to call from many threads and processes at once.
#pragma once

#include <string>

#include "agent/doctor/doctor.h"
#include "agent/host/layout.h"
#include "agent/state/change_log.h"
#include "gpuform/v1/agent.pb.h"

namespace gpuform::agent {

class Engine {
 public:
  explicit Engine(Layout layout) : layout_(std::move(layout)) {}

  const Layout& layout() const { return layout_; }

  // Writes nothing.
  v1::Report Plan(const v1::PlanRequest& request) const;
  v1::Report Apply(const v1::ApplyRequest& request, const Caller& caller) const;
  v1::Report Stage(const v1::ApplyRequest& request, const Caller& caller) const;
  // Gives `answer` its one report, and if that is no refusal, holds the node until the caller goes.
  void Reserve(const std::string& id, const Caller& caller,
               const std::function<void(const v1::Report&)>& answer) const;
  v1::Report Attach(const Caller& caller) const { return ChangeLog::Follow(layout_, caller); }
  v1::Report Generations() const;
  // The outcome is UNCHANGED, and nothing is written, if no change was interrupted.
  // At boot an interrupted package manager is left for the next changing command: its scripts may
  // wait for services that wait for this.
  v1::Report Recover(const std::string& actor, bool at_boot) const;
  // Changes nothing if the records are in order.
  v1::Report MendRecords(const std::string& actor) const;
  // These write only the evidence that they gather.
  v1::Report Check(bool anew, bool smoke = false) const;
  v1::Report Prescribe(const v1::PrescribeRequest& request) const;
  // Writes nothing.
  v1::Report Describe(const v1::DescribeRequest& request) const;
  // Writes nothing, and needs no records. An error is bad input.
  StatusOr<v1::Report> Doctor(DoctorOptions options) const;

 private:
  Layout layout_;
};

}  // namespace gpuform::agent
