// The doctor's work in sandboxed children.
#pragma once

#include "agent/diagnose/finding_set.h"
#include "agent/doctor/doctor.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

// The child's side: runs a job, or any other probe.
probe::Result RunJobOrProbe(const probe::Request& request);

// The parent's side. Safe to use from several threads once `machine` is set.
struct JobRunner {
  // A job with the request and the machine filled in.
  facts::Job NewJob(facts::Job::Kind kind, const facts::Subject& subject) const;
  // `paths` are what it is about, and decide whom the child becomes when the subject is root.
  StatusOr<facts::Answer> Ask(const facts::Job& job, const Strings& paths) const;
  // Runs a probe as the subject would, with those of its variables that compilers and loaders read.
  probe::Result Probe(probe::Request request, const facts::Subject& subject, Strings paths) const;
  bool MayRun(const facts::Subject& subject) const;
  uint32_t Deadline(uint32_t usual) const;

  const DoctorOptions& consultation;
  facts::Machine machine;
};

// Runs a kernel on every idle GPU. `nvrtcs` are the NVRTCs at hand, each as files to load in order.
void TryGpus(const JobRunner& clinic, const std::vector<Strings>& nvrtcs, FindingSet& notes);

}  // namespace gpuform::agent
