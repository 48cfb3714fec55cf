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

  // Says what the request would change. Writes nothing.
  v1::Report Plan(const v1::PlanRequest& request) const;
  // Makes the change that Plan has shown, completely or not at all: see agent/applying/apply.h.
  v1::Report Apply(const v1::ApplyRequest& request, const Caller& caller) const;
  // Builds the change's trees ahead of time, and changes nothing live.
  v1::Report Stage(const v1::ApplyRequest& request, const Caller& caller) const;
  // Reserves the node for a rollout, and calls `answer` once with the result. Unless that is
  // a refusal, it then holds the reservation, and returns only when the caller has gone.
  void Reserve(const v1::ReserveRequest& request, const Caller& caller,
               const std::function<void(const v1::Report&)>& answer) const;
  // Follows the progress of a change that another caller began, and returns its report.
  v1::Report Attach(const Caller& caller) const { return ChangeLog::Follow(layout_, caller); }
  // Lists the generations to which the node can roll back.
  v1::Report Generations() const;
  // Undoes an interrupted change. The outcome is UNCHANGED if there is none. At boot an interrupted
  // package manager is left for the next changing command: its scripts may wait for services that
  // wait for this call.
  v1::Report Recover(const std::string& actor, bool at_boot) const;
  // Restores lost or damaged records from their spare copy. Changes nothing if they are in order.
  v1::Report MendRecords(const std::string& actor) const;
  // The node's status. With `anew` it hashes every file and reuses no evidence, and with `smoke` it
  // sends the smoke requests again. For `since_reservation`, see v1::StatusRequest. Writes only the
  // evidence that it gathers.
  v1::Report Check(bool anew, bool smoke = false, const std::string& since_reservation = "") const;
  // Works out a repair: see agent/repairing/repair_proposal.h. Writes only evidence, as Check does.
  v1::Report Prescribe(const v1::PrescribeRequest& request) const;
  // Describes the node as a stack, for `gpuform adopt`. Writes nothing.
  v1::Report Describe(const v1::DescribeRequest& request) const;
  // Runs the doctor. Writes nothing, and needs no records. An error means bad input.
  StatusOr<v1::Report> Doctor(DoctorOptions options) const;

 private:
  Layout layout_;
};

}  // namespace gpuform::agent
