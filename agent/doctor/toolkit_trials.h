// Reads toolkits and compiles with them, each in the environment of the subject that would.
#pragma once

#include <map>

#include "agent/diagnose/faults.h"
#include "agent/doctor/jobs.h"

namespace gpuform::agent {

class ToolkitTrials {
 public:
  explicit ToolkitTrials(const JobRunner& clinic) : clinic_(clinic) {}

  // Judges the toolkit that a subject's compilers pick. If it cannot serve them, it also judges the
  // one that it recommends, so that following the advice brings no new surprise.
  // Returns the one that they pick.
  facts::Toolkit ForSubject(const facts::Subject& subject, const facts::Workload& workload,
                            FindingSet& notes);

  // Judges a toolkit by itself, and lists it in the report. `named`: the user asked about it.
  void ForHost(const std::string& path, const facts::Subject& caller, bool named,
               FindingSet& notes);

  // Of those seen so far.
  const std::vector<Strings>& nvrtcs() const { return nvrtcs_; }

 private:
  std::optional<ToolkitTrial> Read(const std::string& path, const facts::Subject& subject,
                                   const Strings& headers, FindingSet& notes);
  // The host's toolkits, and then those of `paths`. Any that cannot be read is left out.
  std::vector<ToolkitTrial> ReadAll(const facts::Subject& subject, Strings paths,
                                    const Strings& headers);
  // For a /usr/local/cuda that leads nowhere.
  void OfferDefault(const facts::Subject& caller, FindingSet& notes);
  void Compile(const facts::Subject& subject, const Strings& headers, ToolkitTrial& trial);
  std::optional<ToolkitTrial> Recommend(const facts::Subject& subject,
                                        const facts::Workload& workload,
                                        std::vector<ToolkitTrial> candidates,
                                        const Strings& headers);

  const JobRunner& clinic_;
  // By all that decides them.
  std::map<std::string, StatusOr<facts::Answer>> surveys_;
  std::map<std::string, probe::Result> compiles_;
  std::vector<Strings> nvrtcs_;
  // A forward-compatibility driver that some subject loads.
  std::string compat_;
};

}  // namespace gpuform::agent
