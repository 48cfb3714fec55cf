// Has sandboxed children do the doctor's work. A job only reads files, and answers with facts. A
// probe runs a vendor's program or library.
#pragma once

#include "agent/doctor/doctor.h"
#include "agent/host/sandbox.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

// The child's side: does the job or the probe that `request` holds.
probe::Result RunJobOrProbe(const probe::Request& request);

// A sandbox with the subject's user. `paths` are as for JobRunner::RunJob.
probe::Sandbox SandboxFor(const facts::Subject& subject, const Strings& paths);

// The parent's side. Safe to use from several threads once `machine` is set.
struct JobRunner {
  // A job with the request and the machine filled in.
  facts::Job NewJob(facts::Job::Kind kind, const facts::Subject& subject) const;
  // Fails if the child gives no answer. `paths` are what the job is about: when the subject's user
  // is root, their owner decides whom the child runs as.
  StatusOr<facts::Answer> RunJob(const facts::Job& job, const Strings& paths) const;
  StatusOr<facts::Answer> RunJobIn(const probe::Sandbox& sandbox, const facts::Job& job) const;
  // Runs a probe as the subject would, with those of its variables that compilers and loaders read.
  probe::Result RunProbeAs(probe::Request request, const facts::Subject& subject,
                           Strings paths) const;
  // False in a diagnosis that only reads, and for another root or a container.
  bool MayRunProbes(const facts::Subject& subject) const;
  // The request's timeout if it has one, else `default_seconds`.
  uint32_t DeadlineSeconds(uint32_t default_seconds) const;

  const DoctorOptions& options;
  SandboxFunction run_in_sandbox = RunInSandbox;
  facts::Machine machine;
};

}  // namespace gpuform::agent
